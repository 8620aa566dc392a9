// Which persistable variables the ranks of a job divide among them. Each rank holds all the others.
#pragma once

#include <cstdint>
#include <map>
#include <string>

namespace sparsefluid {

struct Division {
  int64_t height = 0;  // Of the whole, which is cut by id range. With 0, it is cut by partition.
  bool tallies_uses = false;  // Whether its policy must know how often and when a key is used.

  bool operator==(const Division&) const = default;
};

using Sharding = std::map<std::string, Division>;

}  // namespace sparsefluid
