#include "paddle/table/tiers/record_layout.h"

#include <algorithm>
#include <cstring>

#define XXH_INLINE_ALL
#include <xxhash.h>

namespace sparsefluid {

RecordLayout::RecordLayout(std::vector<Field> fields) : fields_(std::move(fields)) {
  for (Field& field : fields_) {
    field.offset = RoundUp(bytes_, sizeof(float));
    bytes_ = field.offset + std::ssize(field.blank);
  }
  bytes_ = RoundUp(bytes_, sizeof(int64_t));
}

void RecordLayout::Convert(const RecordLayout& old, const std::byte* from, std::byte* to) const {
  for (const Field& field : fields_) {
    const auto kept = std::ranges::find(old.fields_, field.identity, &Field::identity);
    std::memcpy(to + field.offset,
                kept != old.fields_.end() ? from + kept->offset : field.blank.data(),
                field.blank.size());
  }
}

void RecordLayout::Seal(std::byte* record) const {
  const uint64_t checksum = ChecksumOf(record);
  std::memcpy(record, &checksum, sizeof checksum);
}

bool RecordLayout::IsIntact(const std::byte* record) const {
  const uint64_t checksum = ChecksumOf(record);
  return std::memcmp(record, &checksum, sizeof checksum) == 0;
}

uint64_t RecordLayout::ChecksumOf(const std::byte* record) const {
  return XXH3_64bits(record + kKeyOffset, bytes_ - kKeyOffset);
}

}  // namespace sparsefluid
