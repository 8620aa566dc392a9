#include "paddle/io/finite_rows.h"

#include <algorithm>
#include <cmath>

#include "paddle/base/halves.h"
#include "paddle/base/text.h"

namespace sparsefluid {
namespace {

template <class Stored>
bool IsRangeFinite(const HostArray& numbers, int64_t begin, int64_t count) {
  const Stored* const first = reinterpret_cast<const Stored*>(numbers.memory.get()) + begin;
  // Counting a fixed number vectorizes, and searching does not.
  constexpr int kAtOnce = 64;
  int64_t done = 0;
  for (; done + kAtOnce <= count; done += kAtOnce) {
    int bad = 0;
    for (int i = 0; i < kAtOnce; ++i) bad += std::isfinite(Decoded(first[done + i])) ? 0 : 1;
    if (bad > 0) return false;
  }
  return std::all_of(first + done, first + count,
                     [](Stored x) { return std::isfinite(Decoded(x)); });
}

// Returns null for integers.
auto FiniteTestFor(const std::string& dtype) {
  return dtype == "float32"   ? IsRangeFinite<float>
         : dtype == "float64" ? IsRangeFinite<double>
         : dtype == "float16" ? IsRangeFinite<Float16>
         : dtype == "uint16"  ? IsRangeFinite<BFloat16>
                              : nullptr;
}

}  // namespace

bool IsFinite(const HostArray& numbers) {
  const auto is_finite = FiniteTestFor(numbers.dtype);
  return is_finite == nullptr || is_finite(numbers, 0, numbers.dims.numel());
}

void NonFiniteRows::Assign(Span<const int64_t> keys, const HostArray& rows) {
  const auto is_finite = FiniteTestFor(rows.dtype);
  const int64_t width = rows.dims.row_size();
  Remove(keys);
  if (is_finite == nullptr || is_finite(rows, 0, keys.size * width)) return;
  for (int64_t i = 0; i < keys.size; ++i) {
    if (!is_finite(rows, i * width, width)) keys_.insert(keys[i]);
  }
}

void NonFiniteRows::Remove(Span<const int64_t> keys) {
  for (int64_t i = 0; !keys_.empty() && i < keys.size; ++i) keys_.erase(keys[i]);
}

std::string NonFiniteRows::Describe(const std::string& table) const {
  if (keys_.empty()) return "";
  return Str("\"", table, "\" has NaN or an infinity in ", keys_.size(),
             " of its rows, such as that of key ", *keys_.begin());
}

}  // namespace sparsefluid
