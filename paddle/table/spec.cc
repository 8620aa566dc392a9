#include "paddle/table/spec.h"

#include <bit>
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

}  // namespace sparsefluid
