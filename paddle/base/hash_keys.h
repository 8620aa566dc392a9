// Turns text into table keys. Stored models depend on the result: docs/formats.md defines it.
#pragma once

#include <cstdint>
#include <string_view>
#include <vector>

namespace sparsefluid {

// The same text gives unrelated keys in different namespaces, so columns can share a table.
class KeyHasher {
 public:
  explicit KeyHasher(std::string_view name_space);
  int64_t operator()(std::string_view text) const;

 private:
  uint64_t seed_;
};

std::vector<int64_t> HashKeys(std::string_view name_space,
                              const std::vector<std::string_view>& values);

}  // namespace sparsefluid
