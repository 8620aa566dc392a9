#include "paddle/io/finite_rows.h"

#include <algorithm>
#include <cmath>

#include "paddle/base/halves.h"
#include "paddle/base/text.h"

namespace sparsefluid {
namespace {

template <class Stored>
bool IsRowFinite(const HostArray& rows, int64_t row) {
  const int64_t width = rows.dims.row_size();
  const Stored* const first = reinterpret_cast<const Stored*>(rows.memory.get()) + row * width;
  return std::all_of(first, first + width, [](Stored x) { return std::isfinite(Decoded(x)); });
}

}  // namespace

void NonFiniteRows::Assign(Span<const int64_t> keys, const HostArray& rows) {
  const auto is_finite = rows.dtype == "float32"   ? IsRowFinite<float>
                         : rows.dtype == "float64" ? IsRowFinite<double>
                         : rows.dtype == "float16" ? IsRowFinite<Float16>
                         : rows.dtype == "uint16"  ? IsRowFinite<BFloat16>
                                                   : nullptr;
  Remove(keys);
  for (int64_t i = 0; is_finite != nullptr && i < keys.size; ++i) {
    if (!is_finite(rows, i)) keys_.insert(keys[i]);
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
