#include "paddle/distributed/transfers.h"

#include <map>
#include <utility>

#include "paddle/distributed/process_group.h"
#include "paddle/kernels/backend.h"

namespace sparsefluid {
namespace {

// Many copies between a buffer and its pieces, which CUDA makes in one launch.
class Copies {
 public:
  void Add(std::byte* to, const std::byte* from, int64_t bytes) {
    if (bytes > 0) list_.push_back({{from, 1, bytes}, {to, 1, bytes}, bytes});
  }
  void Make(Place place) const { kernels::BackendFor(place).rows->CopyColumns(SpanOf(list_)); }

 private:
  std::vector<kernels::ColumnCopy> list_;
};

int64_t RowBytes(const Tensor& rows) { return rows.dims().row_size() * SizeOf(rows.dtype()); }

// In a message, and in the counts that announce it, lists follow each other within each rank.
std::vector<Received> Receive(Channel& channel, Place place,
                              const std::vector<std::vector<Tensor>>& lists, const Counts& counts,
                              const std::byte* sent, const Counts& sent_bytes) {
  const Counts coming = channel.AllToAll(counts);
  std::vector<Received> deliveries(lists.size());
  Counts bytes(sent_bytes.size());
  int64_t all_bytes = 0;
  for (size_t i = 0; i < lists.size(); ++i) {
    const Tensor& like = lists[i][0];
    int64_t rows = 0;
    for (size_t rank = 0; rank < bytes.size(); ++rank) {
      rows += deliveries[i].counts.emplace_back(coming[rank * lists.size() + i]);
      bytes[rank] += deliveries[i].counts.back() * RowBytes(like);
    }
    deliveries[i].rows = Tensor(place, like.dtype(), like.dims().With(0, rows));
    all_bytes += deliveries[i].rows.bytes();
  }
  const Scratch<std::byte> message(place, all_bytes);
  channel.AllToAll(place, sent, sent_bytes, message.data(), bytes);

  Copies unpacking;
  Counts filled(lists.size());
  const std::byte* next = message.data();
  for (size_t at = 0; at < coming.size(); ++at) {
    const Tensor& rows = deliveries[at % lists.size()].rows;
    const int64_t size = coming[at] * RowBytes(rows);
    unpacking.Add(rows.raw() + filled[at % lists.size()], next, size);
    filled[at % lists.size()] += size;
    next += size;
  }
  unpacking.Make(place);
  return deliveries;
}

}  // namespace

std::vector<Received> Exchange(Place place, const std::vector<std::vector<Tensor>>& lists) {
  ProcessGroup& process_group = ProcessGroup::Current();
  std::string intent = "an exchange of rows, with bytes";
  int64_t all_bytes = 0;
  for (const std::vector<Tensor>& list : lists) {
    intent += Str(" ", RowBytes(list[0]));
    for (const Tensor& rows : list) all_bytes += rows.bytes();
  }

  const Scratch<std::byte> message(place, all_bytes);
  Copies packing;
  Counts counts;
  Counts bytes(process_group.size());
  std::byte* next = message.data();
  for (int rank = 0; rank < process_group.size(); ++rank) {
    for (const std::vector<Tensor>& list : lists) {
      const Tensor& rows = list[rank];
      packing.Add(next, rows.raw(), rows.bytes());
      counts.push_back(rows.dims()[0]);
      bytes[rank] += rows.bytes();
      next += rows.bytes();
    }
  }
  packing.Make(place);

  std::vector<Received> deliveries;
  process_group.Together(intent, [&](Channel& channel) {
    deliveries = Receive(channel, place, lists, counts, message.data(), bytes);
  });
  return deliveries;
}

std::vector<Tensor> SumOverRanks(Place place, const std::vector<Tensor>& terms) {
  std::string intent = "a sum over ranks, of sizes";
  std::map<DType, int64_t> sizes;
  for (const Tensor& term : terms) {
    intent += Str(" ", term.numel());
    sizes[term.dtype()] += term.numel();
  }
  std::map<DType, Tensor> buckets;
  for (auto& [dtype, size] : sizes) buckets[dtype] = Tensor(place, dtype, {std::exchange(size, 0)});

  Copies packing;
  std::vector<Tensor> sums;
  for (const Tensor& term : terms) {
    int64_t& filled = sizes[term.dtype()];
    const Tensor part = buckets[term.dtype()].SliceRows(filled, filled + term.numel());
    filled += term.numel();
    packing.Add(part.raw(), term.raw(), term.bytes());
    sums.push_back(part.Reshaped(term.dims()));
  }
  packing.Make(place);
  ProcessGroup::Current().Together(intent, [&](Channel& channel) {
    for (const auto& [dtype, bucket] : buckets) channel.AllReduce(bucket);
  });
  return sums;
}

}  // namespace sparsefluid
