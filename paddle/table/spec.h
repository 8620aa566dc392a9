// What is fixed when a table is made.
#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "paddle/base/dtype.h"
#include "paddle/base/halves.h"
#include "paddle/base/random.h"

namespace sparsefluid {

// By default, a table takes every key and keeps it.
struct TablePolicy {
  int64_t min_count = 1;          // The sightings after which a key gets its row.
  int64_t max_waiting = 1 << 22;  // The keys whose sightings can be counted at once.
  int64_t ttl_steps = 0;          // The steps after which an unused key goes; 0 for never.
  int64_t max_keys = 0;           // Beyond it, the least recently used go; 0 for no limit.

  bool counts() const { return min_count > 1; }
  bool evicts() const { return ttl_steps > 0 || max_keys > 0; }
};

struct TableSpec {
  DType dtype = DType::kFloat32;  // Of what is read and written, and of the optimizer's state.
  int64_t width = 0;
  Uniform initializer = {-0.01, 0.01};  // For rows that no lookup draws. Also seeds the rounding.
  TablePolicy policy;
  Half half = Half::kNone;  // A float32 table may store its rows in 16 bits.
  // If set, it draws every new row, in place of `initializer` and of any lookup's own.
  std::optional<PortableNormal> normal;

  int64_t wide_row_bytes() const { return width * SizeOf(dtype); }
  // Optimizer state has a number for each weight, or if it is named so, for each row.
  int64_t state_width(std::string_view name) const { return name.starts_with("row_") ? 1 : width; }
  int64_t state_bytes(std::string_view name) const { return state_width(name) * SizeOf(dtype); }
  int64_t row_bytes() const { return half == Half::kNone ? wide_row_bytes() : width * 2; }
};

// Returns `spec`, or throws if no table can have it.
const TableSpec& Checked(const TableSpec& spec);

// "float16", "bfloat16", or empty for neither.
std::string ToString(Half half);
Half HalfNamed(std::string_view name);

}  // namespace sparsefluid
