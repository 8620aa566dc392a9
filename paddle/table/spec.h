// What is fixed when a table is made, and what it counts.
#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "paddle/base/dtype.h"
#include "paddle/base/halves.h"
#include "paddle/base/random.h"
#include "paddle/table/row_format.h"

namespace sparsefluid {

// By default, a table takes every key and keeps it.
struct TablePolicy {
  int64_t min_count = 1;          // The occurrences after which a key gets its row.
  int64_t max_waiting = 1 << 22;  // The keys whose occurrences can be counted at once.
  int64_t ttl_steps = 0;          // The steps after which an unused key goes; 0 for never.
  int64_t max_keys = 0;           // Beyond it, the least recently used go; 0 for no limit.

  bool counts() const { return min_count > 1; }
  bool evicts() const { return ttl_steps > 0 || max_keys > 0; }
  // Whether the owner of a key in a job must be told how often, and when, each rank uses it.
  bool needs_use_counts() const { return counts() || max_keys > 0; }
};

// Optimizer state has one number for each weight, or one for each row. Saved files give only its
// name, so the name decides.
inline bool IsRowwiseState(std::string_view name) { return name.starts_with("row_"); }

struct TableSpec {
  DType dtype = DType::kFloat32;  // Of what is read and written, and of the optimizer's state.
  int64_t width = 0;
  Uniform initializer = {-0.01, 0.01};  // For rows that no lookup draws. Also seeds the rounding.
  TablePolicy policy;
  Half half = Half::kNone;  // A float32 table may store its rows in 16 bits.
  // If set, it draws every new row, in place of `initializer` and of any lookup's own.
  std::optional<PortableNormal> normal;

  RowFormat format() const { return {dtype, width, half}; }
  int64_t decoded_row_bytes() const { return width * SizeOf(dtype); }
  int64_t state_width(std::string_view name) const { return IsRowwiseState(name) ? 1 : width; }
  int64_t state_bytes(std::string_view name) const { return state_width(name) * SizeOf(dtype); }
};

struct TableCounters {
  // The low bits of a time count uses within a step, and the rest count finished steps.
  static constexpr int kUseBits = 28;

  int64_t time = 0;
  int64_t refused = 0;  // Occurrences of keys that read as zeros, being below `min_count`.
  int64_t evicted = 0;
  int64_t erased = 0;

  int64_t steps() const { return time >> kUseBits; }
};

// Returns `spec`, or throws if no table can have it.
const TableSpec& Checked(const TableSpec& spec);

// "float16", "bfloat16", or empty for neither.
std::string ToString(Half half);
Half HalfNamed(std::string_view name);

}  // namespace sparsefluid
