// What is fixed when a table is made, and what it counts.
#pragma once

#include <compare>
#include <optional>
#include <string>
#include <string_view>

#include "paddle/base/dtype.h"
#include "paddle/base/halves.h"
#include "paddle/base/random.h"
#include "paddle/table/row_format.h"

namespace sparsefluid {

// Which keys go first beyond `max_keys`: the least recently used, or the least frequently.
enum class EvictionRule { kLru, kLfu };

// By default, a table takes every key and keeps it.
struct TablePolicy {
  int64_t min_count = 1;          // The occurrences after which a key gets its row.
  int64_t max_waiting = 1 << 22;  // The keys whose occurrences can be counted at once.
  int64_t ttl_steps = 0;          // The steps after which an unused key goes; 0 for never.
  int64_t max_keys = 0;           // Beyond it, keys go by `eviction`; 0 for no limit.
  EvictionRule eviction = EvictionRule::kLru;

  bool counts() const { return min_count > 1; }
  // What the table keeps for each key.
  bool keeps_counts() const { return eviction == EvictionRule::kLfu; }
  bool keeps_times() const { return ttl_steps > 0 || max_keys > 0 || keeps_counts(); }
  // Whether the owner of a key in a job must be told how often, and when, each rank uses it.
  bool needs_use_counts() const { return counts() || max_keys > 0 || keeps_counts(); }
};

// Where a table's rows may be. It changes no result, and is not saved.
struct Tiering {
  int64_t memory_limit = 0;  // In bytes, on the table's place; 0 for none.
  // Without it, rows beyond the limit go from a GPU to the host, and from the host to TMPDIR.
  std::string spill_dir;

  bool is_limited() const { return memory_limit > 0; }
};

// Optimizer state has one number for each weight, or one for each row. Saved files give only its
// name, so the name decides.
inline bool IsRowwiseState(std::string_view name) { return name.starts_with("row_"); }

struct NormalRows : PortableNormal {
  bool truncated = false;  // As TruncatedNormal is.
};

struct TableSpec {
  DType dtype = DType::kFloat32;  // Of what is read and written, and of the optimizer's state.
  int64_t width = 0;
  Uniform initializer = {-0.01, 0.01};  // For rows that no lookup draws. Also seeds the rounding.
  TablePolicy policy;
  Half half = Half::kNone;  // A float32 table may store its rows in 16 bits.
  // If set, it draws every new row, in place of `initializer` and of any lookup's own.
  std::optional<NormalRows> normal;
  Tiering tiering = {};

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

  // For eviction by frequency, which eviction.h explains.
  int64_t generation = 0;
  int64_t generation_start = 0;  // A time.
  int64_t generation_uses = 0;

  int64_t steps() const { return time >> kUseBits; }
  // What all ranks of a job have in common.
  TableCounters WithoutTallies() const {
    return {time, 0, 0, 0, generation, generation_start, generation_uses};
  }
};

// A key's place in the order of eviction: the lowest goes first.
struct Standing {
  int64_t count;  // INT64_MAX where it plays no part.
  int64_t last_use;

  auto operator<=>(const Standing&) const = default;  // NOLINT(modernize-use-nullptr)
};

// Returns `spec`, or throws if no table can have it.
const TableSpec& Checked(const TableSpec& spec);

// "float16", "bfloat16", or empty for neither.
std::string ToString(Half half);
Half HalfNamed(std::string_view name);

// "lru" or "lfu".
std::string ToString(EvictionRule rule);
EvictionRule EvictionRuleNamed(std::string_view name);

// For text such as "8GB", "1.5 GiB" or "4096", in either case. Throws if it is no positive size.
int64_t BytesNamed(std::string_view text);

}  // namespace sparsefluid
