// A Communicator for memory on any place, which counts what passes through it.
#pragma once

#include <memory>
#include <string>
#include <vector>

#include "paddle/distributed/communicator.h"
#include "paddle/tensor/tensor.h"

namespace sparsefluid {

struct Traffic {
  int64_t collectives = 0;
  int64_t bytes_sent = 0;     // To other ranks, in all-to-alls.
  int64_t bytes_reduced = 0;  // The sizes of all-reduces.
};

using Counts = std::vector<int64_t>;

// CUDA memory goes through pinned host memory, unless the communicator takes it as it is.
class Channel {
 public:
  explicit Channel(std::unique_ptr<Communicator> communicator)
      : communicator_(std::move(communicator)) {}

  Communicator* operator->() const { return communicator_.get(); }
  const Traffic& traffic() const { return traffic_; }

  // As Communicator's, with both buffers on `place`, which must be the current one.
  void AllToAll(Place place, const std::byte* send, const Counts& send_bytes, std::byte* receive,
                const Counts& receive_bytes);
  // Sends equally many numbers to each rank. Returns those received, in rank order.
  Counts AllToAll(const Counts& numbers);
  std::vector<std::string> AllGather(std::string_view mine);

  // These two write to the tensor.
  void AllReduce(const Tensor& numbers);
  void BroadcastFromFirst(const Tensor& values);

 private:
  // Calls use(address) with the bytes where the communicator can reach them.
  template <class Use>
  void InPlace(const Tensor& values, Use use);
  bool NeedsStaging(Place place) const;
  std::byte* Pinned(int64_t bytes);

  std::unique_ptr<Communicator> communicator_;
  std::shared_ptr<std::byte> pinned_;
  int64_t pinned_bytes_ = 0;
  Traffic traffic_;
};

}  // namespace sparsefluid
