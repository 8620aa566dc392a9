// The cold store of a tiered table: records that are appended to segments of one file. A record's
// address is its offset there. A segment is used again once all of its records are released.
#pragma once

#include <memory>
#include <string>
#include <vector>

#include "paddle/table/tiers/record_layout.h"
#include "paddle/table/tiers/spill_file.h"

namespace sparsefluid {

// Not synchronized, but const calls may run at once. Records are on the host, in the present
// layout.
class SpillLog {
 public:
  SpillLog(const std::string& folder, int64_t segment_bytes, RecordLayout layout);

  const RecordLayout& layout() const { return *layout_; }
  // Earlier records stay as they are, and are converted as they are read.
  void SetLayout(RecordLayout layout);

  // Seals the records, and returns their addresses. If it throws, it has stored none.
  std::vector<int64_t> Append(RawRows records);
  void Read(Span<const int64_t> addresses, RawRows records) const;
  // Both at once, which is quicker, since only one thread can write.
  std::vector<int64_t> AppendAndRead(RawRows outgoing, Span<const int64_t> addresses,
                                     RawRows incoming);
  void ReadAhead(Span<const int64_t> addresses) const;
  void Release(int64_t address) noexcept;
  void Clear() noexcept;

  // If too much of the file is released records: all the addresses in the segment with the fewest
  // others. The caller appends those others again, and releases them.
  std::vector<int64_t> SegmentToCompact() const;

  const SpillFile& file() const { return *file_; }
  int64_t bytes() const { return bytes_; }  // Of the segments in use.

 private:
  struct Segment {
    std::shared_ptr<const RecordLayout> layout;  // Null if it is free.
    int64_t records = 0;
    int64_t live = 0;
  };
  static constexpr int64_t kNone = -1;

  void Write(ConstRawRows sealed, std::vector<int64_t>& addresses);
  void Read(Span<const int64_t> addresses, RawRows records, FunctionRef<void()> meanwhile) const;
  const RecordLayout& LayoutAt(int64_t address) const;
  Segment& SegmentWithRoom();
  void Close() noexcept;
  void Free(int64_t number) noexcept;

  std::shared_ptr<SpillFile> file_;
  int64_t segment_bytes_;
  std::shared_ptr<const RecordLayout> layout_;
  std::vector<Segment> segments_;
  int64_t open_ = kNone;  // The segment that is being filled.
  int64_t bytes_ = 0, live_bytes_ = 0;
};

}  // namespace sparsefluid
