// How a spilled key lies in a record: a checksum, the key, and then its row and optimizer state.
#pragma once

#include <string>
#include <vector>

#include "paddle/base/stamp.h"
#include "paddle/base/views.h"

namespace sparsefluid {

class RecordLayout {
 public:
  static constexpr int64_t kKeyOffset = 8, kHeadBytes = 16;

  struct Field {
    std::string column;
    std::vector<std::byte> blank;    // Its value for a key that was spilled before it was added.
    uint64_t identity = NewStamp();  // A column that is dropped and added again is another.
    int64_t offset = 0;
  };

  explicit RecordLayout(std::vector<Field> fields);

  const std::vector<Field>& fields() const { return fields_; }
  int64_t bytes() const { return bytes_; }

  // Rewrites a record of another layout in this one.
  void Convert(const RecordLayout& old, const std::byte* from, std::byte* to) const;

  void Seal(std::byte* record) const;
  bool IsIntact(const std::byte* record) const;

 private:
  uint64_t ChecksumOf(const std::byte* record) const;

  std::vector<Field> fields_;
  int64_t bytes_ = kKeyOffset;
};

}  // namespace sparsefluid
