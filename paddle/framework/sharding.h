// Which persistable variables are sharded over the ranks of a job. All others are replicated.
#pragma once

#include <cstdint>
#include <map>
#include <string>

namespace sparsefluid {

struct ShardSpec {
  // Of a fixed table, in which each rank owns a range of rows. It is 0 for a growing table, in
  // which each owns the keys of a range of partitions.
  int64_t height = 0;
  bool tallies_uses = false;  // From TablePolicy::needs_use_counts().

  bool operator==(const ShardSpec&) const = default;
};

using Sharding = std::map<std::string, ShardSpec>;

}  // namespace sparsefluid
