#include "paddle/table/spec.h"

#include <algorithm>
#include <bit>
#include <cctype>
#include <charconv>
#include <cmath>

#include "paddle/table/admission_filter.h"

namespace sparsefluid {
namespace {

constexpr int64_t kMaxWidth = 1 << 24;

void RequireBetween(const char* name, int64_t value, int64_t low, int64_t high) {
  Require(low <= value && value <= high, name, " must be from ", low, " to ", high, ", not ",
          value);
}

}  // namespace

const TableSpec& Checked(const TableSpec& spec) {
  Require(IsFloat(spec.dtype), "a table holds float32 or float64, not ", spec.dtype);
  Require(spec.half == Half::kNone || spec.dtype == DType::kFloat32, "only a float32 table can ",
          "store its rows as ", spec.half);
  RequireBetween("a table's width", spec.width, 1, kMaxWidth);
  if (const auto& normal = spec.normal) {
    Require(
        std::isfinite(normal->mean) && std::isfinite(normal->deviation) && normal->deviation >= 0,
        "cannot draw with mean ", normal->mean, " and standard deviation ", normal->deviation);
  }
  const TablePolicy& policy = spec.policy;
  RequireBetween("min_count", policy.min_count, 1, kernels::AdmissionBucket::kMaxCount);
  RequireBetween("max_waiting", policy.max_waiting, AdmissionFilter::kLeastKeys,
                 AdmissionFilter::kMostKeys);
  Require(std::has_single_bit(static_cast<uint64_t>(policy.max_waiting)),
          "max_waiting must be a power of two, not ", policy.max_waiting);
  Require(policy.ttl_steps >= 0, "ttl_steps cannot be ", policy.ttl_steps);
  Require(policy.max_keys >= 0, "max_keys cannot be ", policy.max_keys);
  Require(spec.tiering.memory_limit >= 0, "memory_limit cannot be ", spec.tiering.memory_limit);
  Require(spec.tiering.is_limited() || spec.tiering.spill_dir.empty(),
          "a spill_dir has no effect without a memory_limit");
  return spec;
}

std::string ToString(Half half) {
  if (half == Half::kNone) return "";
  return half == Half::kFloat16 ? "float16" : "bfloat16";
}

Half HalfNamed(std::string_view name) {
  for (const Half half : {Half::kNone, Half::kFloat16, Half::kBFloat16}) {
    if (name == ToString(half)) return half;
  }
  Fail("rows can be stored as float16 or bfloat16, not as \"", name, "\"");
}

std::string ToString(EvictionRule rule) { return rule == EvictionRule::kLru ? "lru" : "lfu"; }

EvictionRule EvictionRuleNamed(std::string_view name) {
  Require(name == "lru" || name == "lfu", R"(eviction must be "lru" or "lfu", not ")", name, "\"");
  return name == "lru" ? EvictionRule::kLru : EvictionRule::kLfu;
}

int64_t BytesNamed(std::string_view text) {
  const std::string_view rest = text.substr(std::min(text.find_first_not_of(' '), text.size()));
  double number = 0;
  const char* const end = rest.data() + rest.size();
  std::string unit(std::from_chars(rest.data(), end, number).ptr, end);
  std::erase(unit, ' ');
  for (char& c : unit) c = static_cast<char>(std::tolower(static_cast<unsigned char>(c)));
  if (unit.ends_with('b')) unit.pop_back();

  double bytes = unit.empty() ? number : 0;
  int power = 0;
  for (const std::string prefix : {"k", "m", "g", "t"}) {
    ++power;
    if (unit == prefix) bytes = number * std::pow(1000, power);
    if (unit == prefix + "i") bytes = number * std::pow(1024, power);
  }
  Require(1 <= bytes && bytes < 0x1p62,
          R"(a memory limit must be a size such as "8GB" or "512MiB")", ", not \"", text, "\"");
  return std::llround(bytes);
}

}  // namespace sparsefluid
