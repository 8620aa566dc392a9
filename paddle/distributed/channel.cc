#include "paddle/distributed/channel.h"

#include <numeric>

#include "paddle/platform/gpu.h"

namespace sparsefluid {
namespace {

int64_t Total(const Counts& counts) {
  return std::accumulate(counts.begin(), counts.end(), int64_t{0});
}

}  // namespace

void Channel::AllToAll(Place place, const std::byte* send, const Counts& send_bytes,
                       std::byte* receive, const Counts& receive_bytes) {
  const int64_t outgoing = Total(send_bytes);
  ++traffic_.collectives;
  traffic_.bytes_sent += outgoing - send_bytes[communicator_->rank()];
  if (!NeedsStaging(place)) {
    return communicator_->AllToAll(send, send_bytes.data(), receive, receive_bytes.data());
  }
  const int64_t incoming = Total(receive_bytes);
  std::byte* const staged = Pinned(outgoing + incoming);
  CopyBytes(CPUPlace(), staged, place, send, outgoing);
  communicator_->AllToAll(staged, send_bytes.data(), staged + outgoing, receive_bytes.data());
  CopyBytes(place, receive, CPUPlace(), staged + outgoing, incoming);
}

Counts Channel::AllToAll(const Counts& numbers) {
  const int ranks = communicator_->size();
  const Counts bytes(ranks, std::ssize(numbers) / ranks * int64_t{sizeof(int64_t)});
  Counts received(numbers.size());
  AllToAll(CPUPlace(), reinterpret_cast<const std::byte*>(numbers.data()), bytes,
           reinterpret_cast<std::byte*>(received.data()), bytes);
  return received;
}

std::vector<std::string> Channel::AllGather(std::string_view mine) {
  const Counts own_size(communicator_->size(), std::ssize(mine));
  const Counts sizes = AllToAll(own_size);
  std::string copies;
  for (size_t i = 0; i < sizes.size(); ++i) copies += mine;
  std::string all(Total(sizes), '\0');
  AllToAll(CPUPlace(), reinterpret_cast<const std::byte*>(copies.data()), own_size,
           reinterpret_cast<std::byte*>(all.data()), sizes);
  std::vector<std::string> parts;
  for (int64_t at = 0; const int64_t size : sizes) {
    parts.push_back(all.substr(at, size));
    at += size;
  }
  return parts;
}

template <class Use>
void Channel::InPlace(const Tensor& values, Use use) {
  ++traffic_.collectives;
  if (!NeedsStaging(values.place())) return use(values.raw());
  std::byte* const staged = Pinned(values.bytes());
  CopyBytes(CPUPlace(), staged, values.place(), values.raw(), values.bytes());
  use(staged);
  CopyBytes(values.place(), values.raw(), CPUPlace(), staged, values.bytes());
}

void Channel::AllReduce(const Tensor& numbers) {
  traffic_.bytes_reduced += numbers.bytes();
  InPlace(numbers,
          [&](std::byte* at) { communicator_->AllReduce(at, numbers.numel(), numbers.dtype()); });
}

void Channel::BroadcastFromFirst(const Tensor& values) {
  InPlace(values, [&](std::byte* at) { communicator_->Broadcast({at, values.bytes()}, 0); });
}

// A communicator that takes device memory knows nothing of our queue, so this also waits for that.
bool Channel::NeedsStaging(Place place) const {
  if (place.is_cpu()) return false;
  gpu::Wait();
  return !communicator_->takes_device_memory();
}

std::byte* Channel::Pinned(int64_t bytes) {
  if (bytes > pinned_bytes_) {
    pinned_bytes_ = 0;
    pinned_.reset();
    pinned_ = gpu::AllocatePinned(bytes + bytes / 4);
    pinned_bytes_ = bytes + bytes / 4;
  }
  return pinned_.get();
}

}  // namespace sparsefluid
