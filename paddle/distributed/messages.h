// One message for each rank, all sent in one all-to-all. A message has numbers, which are on the
// host and say what it holds, and then contents, which stay on the place. That must be the current
// one. On a GPU, contents come in multiples of four bytes.
#pragma once

#include <vector>

#include "paddle/distributed/process_group.h"
#include "paddle/kernels/row_kernels.h"

namespace sparsefluid {

// Many copies between a buffer and its pieces, which CUDA makes in one launch.
class Copies {
 public:
  void Add(std::byte* to, const std::byte* from, int64_t bytes);
  void Make(Place place);

 private:
  std::vector<kernels::ColumnCopy> list_;
};

// Numbers and contents are each read in the order in which they were written.
class Inbox {
 public:
  // For messages that were left in flight, once they have come.
  void Open();
  bool HasMoreFrom(int rank) const;
  int64_t Read(int rank);
  // `to` is filled by the next Finish.
  void Unpack(int rank, std::byte* to, int64_t bytes);
  void Finish() { copies_.Make(place_); }

 private:
  friend class Outbox;
  struct Message {
    Counts numbers;
    size_t read = 0;
    std::vector<Span<const std::byte>> contents;  // What is left, from last to first.
  };

  Place place_;
  int rank_ = 0;
  std::vector<Message> messages_;
  std::shared_ptr<std::byte> received_;  // A rank's own contents are read where Pack found them.
  Copies copies_;
};

class Outbox {
 public:
  Outbox(const ProcessGroup& group, Place place);

  void Write(int rank, std::initializer_list<int64_t> numbers);
  // The memory must last until Seal, and if it is for this rank, until it has been unpacked. Null
  // stands for zeros that no rank will unpack.
  void Pack(int rank, const std::byte* contents, int64_t bytes);
  // Each rank in turn gets its count of the rows.
  void PackByRank(const Tensor& rows, const Counts& counts);

  // Returns the headers that announce the messages.
  Headers Seal();
  // Requires Seal, and the headers that announce the messages to come.
  Inbox Send(Channel& channel, const Headers& theirs,
             Completion completion = Completion::kNow) const;

 private:
  struct Message {
    Counts numbers;
    std::vector<Span<const std::byte>> contents;
    int64_t content_bytes = 0;
  };

  Place place_;
  int rank_;
  std::vector<Message> messages_;
  std::shared_ptr<std::byte> sealed_;  // The messages for the others.
  Counts sealed_bytes_;
};

// All of one collective.
Inbox Deliver(ProcessGroup& group, std::string_view intent, Outbox& outbox);

}  // namespace sparsefluid
