#include "paddle/table/tiers/spill_log.h"

#include <algorithm>
#include <utility>

#include "paddle/base/error.h"
#include "paddle/platform/memory/allocator.h"
#include "paddle/platform/parallel.h"

namespace sparsefluid {
namespace {

constexpr double kMostBytesPerLiveByte = 1.75;
constexpr int64_t kLongestRead = 128 << 10;

// Neighbouring records are read in one call.
void AddOrJoin(std::vector<SpillFile::Extent>& extents, const SpillFile::Extent& next) {
  SpillFile::Extent* const last = extents.empty() ? nullptr : &extents.back();
  if (last != nullptr && last->offset + last->bytes == next.offset &&
      last->target + last->bytes == next.target && last->bytes + next.bytes <= kLongestRead) {
    last->bytes += next.bytes;
  } else {
    extents.push_back(next);
  }
}

}  // namespace

SpillLog::SpillLog(const std::string& folder, int64_t segment_bytes, RecordLayout layout)
    : file_(std::make_shared<SpillFile>(folder)), segment_bytes_(segment_bytes) {
  SetLayout(std::move(layout));
}

void SpillLog::SetLayout(RecordLayout layout) {
  Require(layout.bytes() <= segment_bytes_, "a table with a memory_limit cannot keep ",
          layout.fields().size(), " kinds of optimizer state");
  layout_ = std::make_shared<const RecordLayout>(std::move(layout));
  Close();
}

std::vector<int64_t> SpillLog::Append(RawRows records) { return AppendAndRead(records, {}, {}); }

void SpillLog::Read(Span<const int64_t> addresses, RawRows records) const {
  Read(addresses, records, [] {});
}

std::vector<int64_t> SpillLog::AppendAndRead(RawRows outgoing, Span<const int64_t> addresses,
                                             RawRows incoming) {
  ParallelFor(outgoing.rows, PieceFor(outgoing.width), [&](int64_t begin, int64_t end) {
    for (int64_t i = begin; i < end; ++i) layout_->Seal(outgoing.row(i));
  });
  std::vector<int64_t> written;
  written.reserve(outgoing.rows);
  try {
    Read(addresses, incoming, [&] { Write(outgoing, written); });
  } catch (...) {
    for (const int64_t address : written) Release(address);
    throw;
  }
  return written;
}

void SpillLog::Write(ConstRawRows sealed, std::vector<int64_t>& addresses) {
  for (int64_t done = 0; done < sealed.rows; done = std::ssize(addresses)) {
    Segment& segment = SegmentWithRoom();
    const int64_t first = open_ * segment_bytes_ + segment.records * sealed.width;
    const int64_t count =
        std::min(sealed.rows - done, segment_bytes_ / sealed.width - segment.records);
    file_->Write(first, {sealed.row(done), count * sealed.width});
    segment.records += count;
    segment.live += count;
    bytes_ += count * sealed.width;
    live_bytes_ += count * sealed.width;
    for (int64_t i = 0; i < count; ++i) addresses.push_back(first + i * sealed.width);
  }
}

void SpillLog::Read(Span<const int64_t> addresses, RawRows records,
                    FunctionRef<void()> meanwhile) const {
  std::vector<const RecordLayout*> layouts(addresses.size);
  int64_t outdated_bytes = 0;
  for (int64_t i = 0; i < addresses.size; ++i) {
    layouts[i] = &LayoutAt(addresses[i]);
    if (layouts[i] != layout_.get()) outdated_bytes += layouts[i]->bytes();
  }
  const Scratch<std::byte> outdated(CPUPlace(), outdated_bytes);
  std::byte* spare = outdated.data();
  std::vector<std::byte*> targets(addresses.size);
  std::vector<SpillFile::Extent> extents;
  extents.reserve(addresses.size);
  for (int64_t i = 0; i < addresses.size; ++i) {
    const int64_t bytes = layouts[i]->bytes();
    targets[i] = layouts[i] == layout_.get() ? records.row(i) : std::exchange(spare, spare + bytes);
    AddOrJoin(extents, {addresses[i], bytes, targets[i]});
  }
  file_->Read(SpanOf(extents), meanwhile);

  ParallelFor(addresses.size, PieceFor(records.width), [&](int64_t begin, int64_t end) {
    for (int64_t i = begin; i < end; ++i) {
      if (!layouts[i]->IsIntact(targets[i])) file_->FailToRead("a row has been damaged");
      if (layouts[i] != layout_.get()) layout_->Convert(*layouts[i], targets[i], records.row(i));
    }
  });
}

void SpillLog::ReadAhead(Span<const int64_t> addresses) const {
  std::vector<SpillFile::Extent> extents;
  extents.reserve(addresses.size);
  for (const int64_t address : addresses) extents.push_back({address, LayoutAt(address).bytes()});
  file_->ReadAhead(std::move(extents));
}

void SpillLog::Release(int64_t address) noexcept {
  const int64_t number = address / segment_bytes_;
  live_bytes_ -= segments_[number].layout->bytes();
  if (--segments_[number].live == 0 && number != open_) Free(number);
}

void SpillLog::Clear() noexcept {
  file_->Discard({0, std::ssize(segments_) * segment_bytes_});
  segments_.clear();
  open_ = kNone;
  bytes_ = live_bytes_ = 0;
}

std::vector<int64_t> SpillLog::SegmentToCompact() const {
  const auto beyond_one = static_cast<double>(bytes_ - segment_bytes_);
  if (beyond_one <= kMostBytesPerLiveByte * static_cast<double>(live_bytes_)) return {};
  int64_t sparsest = kNone;
  for (int64_t number = 0; number < std::ssize(segments_); ++number) {
    const Segment& segment = segments_[number];
    if (!segment.layout || number == open_) continue;
    if (sparsest == kNone ||
        segment.live * segments_[sparsest].records < segments_[sparsest].live * segment.records) {
      sparsest = number;
    }
  }
  std::vector<int64_t> addresses(segments_[sparsest].records);
  for (int64_t i = 0; i < std::ssize(addresses); ++i) {
    addresses[i] = sparsest * segment_bytes_ + i * segments_[sparsest].layout->bytes();
  }
  return addresses;
}

const RecordLayout& SpillLog::LayoutAt(int64_t address) const {
  return *segments_[address / segment_bytes_].layout;
}

SpillLog::Segment& SpillLog::SegmentWithRoom() {
  if (open_ != kNone && segments_[open_].records < segment_bytes_ / layout_->bytes()) {
    return segments_[open_];
  }
  Close();
  const auto is_free = [](const Segment& segment) { return !segment.layout; };
  const int64_t number = std::ranges::find_if(segments_, is_free) - segments_.begin();
  if (number == std::ssize(segments_)) segments_.emplace_back();
  open_ = number;
  return segments_[open_] = {layout_};
}

void SpillLog::Close() noexcept {
  const int64_t number = std::exchange(open_, kNone);
  if (number != kNone && segments_[number].live == 0) Free(number);
}

void SpillLog::Free(int64_t number) noexcept {
  const Segment freed = std::exchange(segments_[number], {});
  bytes_ -= freed.records * freed.layout->bytes();
  file_->Discard({number * segment_bytes_, segment_bytes_});
}

}  // namespace sparsefluid
