// What the ops that the sharding pass adds have in common.
#pragma once

#include <bit>

#include "paddle/distributed/process_group.h"
#include "paddle/distributed/shards.h"
#include "paddle/operators/op.h"
#include "paddle/tensor/index_lists.h"

namespace sparsefluid::operators {

// Sets an output whose rows are in one sequence for each rank.
inline void SetByRank(Argument& output, const Tensor& rows, const Counts& counts) {
  output.held = LoDTensor(rows, LoD::FromLengths({counts}));
}

// Sorting by it groups ids by their owners: for a fixed table the id, or else its partition's hash.
class OwnerOrder {
 public:
  explicit OwnerOrder(int64_t height) : by_hash_(height == 0), ends_(ShardEnds(height)) {
    if (!by_hash_) return;
    ends_.back() = 0;  // It would overflow, and the last end is never read.
    for (int64_t& end : ends_) end <<= kHashBits - kPartitionBits;
  }

  int bits() const { return by_hash_ ? kHashBits : std::bit_width<uint64_t>(ends_.back()); }
  Tensor Of(const Tensor& ids) const {
    return by_hash_ ? IndexLists(ids.place()).HashPrefixes(ids, kHashBits) : ids;
  }

  struct Groups {
    Tensor positions;  // By owner, and within each in their own order.
    Tensor ids;        // At those positions, as their owners know them.
    Counts counts;
  };
  Groups Group(const KernelContext& c, const Tensor& ids) const {
    const IndexLists lists(c.place());
    Groups groups{lists.New(ids.numel()), lists.New(ids.numel()), Counts(ends_.size())};
    c.row_kernels().GroupBySection(Items(Of(ids)), SpanOf(ends_), groups.positions.data<int64_t>(),
                                   groups.ids.data<int64_t>(), groups.counts.data());
    if (by_hash_) groups.ids = lists.Take(ids, groups.positions);
    return groups;
  }

 private:
  static constexpr int kHashBits = 63;

  bool by_hash_;
  Counts ends_;
};

}  // namespace sparsefluid::operators
