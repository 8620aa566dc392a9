#include "paddle/distributed/messages.h"

#include <algorithm>
#include <numeric>
#include <utility>

#include "paddle/kernels/backend.h"

namespace sparsefluid {
namespace {

constexpr int64_t kNumberBytes = sizeof(int64_t);

}  // namespace

void Copies::Add(std::byte* to, const std::byte* from, int64_t bytes) {
  if (bytes > 0) list_.push_back({{from, 1, bytes}, {to, 1, bytes}, bytes});
}

void Copies::Make(Place place) {
  if (!list_.empty()) kernels::BackendFor(place).rows->CopyColumns(SpanOf(list_));
  list_.clear();
}

bool Inbox::HasMoreFrom(int rank) const {
  return messages_[rank].read < messages_[rank].numbers.size();
}

int64_t Inbox::Read(int rank) { return messages_[rank].numbers.at(messages_[rank].read++); }

void Inbox::Unpack(int rank, std::byte* to, int64_t bytes) {
  std::vector<Span<const std::byte>>& pieces = messages_[rank].contents;
  for (const std::byte* const end = to + bytes; to < end;) {
    Require(!pieces.empty(), "the message from rank ", rank, " is shorter than it says");
    Span<const std::byte>& piece = pieces.back();
    const int64_t taken = std::min(piece.size, end - to);
    copies_.Add(to, piece.data, taken);
    to += taken;
    piece = piece.Slice(taken, piece.size);
    if (piece.size == 0) pieces.pop_back();
  }
}

// All the numbers come to the host in one copy.
void Inbox::Open() {
  int64_t count = 0;
  for (int rank = 0; rank < std::ssize(messages_); ++rank) {
    if (rank != rank_) count += std::ssize(messages_[rank].numbers);
  }
  if (count == 0) return;
  const Tensor placed(place_, DType::kInt64, {count});
  std::byte* to = placed.raw();
  for (int rank = 0; rank < std::ssize(messages_); ++rank) {
    if (rank == rank_) continue;
    const int64_t bytes = std::ssize(messages_[rank].numbers) * kNumberBytes;
    Unpack(rank, std::exchange(to, to + bytes), bytes);
  }
  Finish();
  const Counts numbers = placed.ToVector<int64_t>();
  auto next = numbers.begin();
  for (int rank = 0; rank < std::ssize(messages_); ++rank) {
    if (rank == rank_) continue;
    for (int64_t& number : messages_[rank].numbers) number = *next++;
  }
}

Outbox::Outbox(const ProcessGroup& group, Place place)
    : place_(place), rank_(group.rank()), messages_(group.size()) {}

void Outbox::Write(int rank, std::initializer_list<int64_t> numbers) {
  messages_[rank].numbers.insert(messages_[rank].numbers.end(), numbers);
}

void Outbox::Pack(int rank, const std::byte* contents, int64_t bytes) {
  messages_[rank].contents.push_back({contents, bytes});
  messages_[rank].content_bytes += bytes;
}

void Outbox::PackByRank(const Tensor& rows, const Counts& counts) {
  const int64_t row_bytes = rows.dims().row_size() * SizeOf(rows.dtype());
  const std::byte* next = rows.raw();
  for (int rank = 0; rank < std::ssize(counts); ++rank) {
    Pack(rank, next, counts[rank] * row_bytes);
    next += counts[rank] * row_bytes;
  }
}

Headers Outbox::Seal() {
  Headers headers;
  Counts numbers;
  int64_t all_bytes = 0;
  for (const Message& message : messages_) {
    headers.push_back({.is_on_gpu = !place_.is_cpu(),
                       .numbers = std::ssize(message.numbers),
                       .bytes = message.content_bytes});
    numbers.insert(numbers.end(), message.numbers.begin(), message.numbers.end());
    sealed_bytes_.push_back(headers.back().numbers * kNumberBytes + message.content_bytes);
    all_bytes += sealed_bytes_.back();
  }
  for (Header& header : headers) header.sends_any = all_bytes > 0;
  if (all_bytes == 0) return headers;

  sealed_ = Allocate(place_, all_bytes - std::exchange(sealed_bytes_[rank_], 0));
  Tensor placed = Tensor::FromVector(numbers);
  placed.MoveTo(place_);
  Copies packing;
  std::byte* next = sealed_.get();
  const auto append = [&](Span<const std::byte> piece) {
    piece.data != nullptr ? packing.Add(next, piece.data, piece.size)
                          : SetBytes(place_, next, 0, piece.size);
    next += piece.size;
  };
  const std::byte* its_numbers = placed.raw();
  for (int rank = 0; rank < std::ssize(messages_); ++rank) {
    const int64_t bytes = headers[rank].numbers * kNumberBytes;
    if (rank != rank_) {
      append({its_numbers, bytes});
      std::ranges::for_each(messages_[rank].contents, append);
    }
    its_numbers += bytes;
  }
  packing.Make(place_);
  return headers;
}

Inbox Outbox::Send(Channel& channel, const Headers& theirs, Completion completion) const {
  Inbox inbox;
  inbox.place_ = place_;
  inbox.rank_ = rank_;
  inbox.messages_.resize(theirs.size());
  if (std::ranges::none_of(theirs, &Header::sends_any)) return inbox;

  Counts bytes(theirs.size());
  for (int rank = 0; rank < std::ssize(theirs); ++rank) {
    if (rank != rank_) bytes[rank] = theirs[rank].numbers * kNumberBytes + theirs[rank].bytes;
  }
  inbox.received_ = Allocate(place_, std::reduce(bytes.begin(), bytes.end()));
  const std::byte* next = inbox.received_.get();
  for (int rank = 0; rank < std::ssize(theirs); next += bytes[rank++]) {
    inbox.messages_[rank] = {Counts(theirs[rank].numbers), 0, {{next, bytes[rank]}}};
  }
  const Message& own = messages_[rank_];
  inbox.messages_[rank_] = {own.numbers, 0, {own.contents.rbegin(), own.contents.rend()}};

  const std::shared_ptr<std::byte> sent = sealed_ ? sealed_ : Allocate(place_, 0);
  if (completion == Completion::kLater) {
    channel.StartAllToAll(place_, sent, sealed_bytes_, inbox.received_, bytes);
    return inbox;
  }
  channel.AllToAll(place_, sent.get(), sealed_bytes_, inbox.received_.get(), bytes);
  inbox.Open();
  return inbox;
}

Inbox Deliver(ProcessGroup& group, std::string_view intent, Outbox& outbox) {
  Inbox inbox;
  group.Together(intent, outbox.Seal(), [&](Channel& channel, const Headers& theirs) {
    inbox = outbox.Send(channel, theirs);
  });
  return inbox;
}

}  // namespace sparsefluid
