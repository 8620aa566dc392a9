#include "paddle/operators/common/joined_batch.h"
#include "paddle/operators/distributed/by_rank.h"
#include "paddle/operators/embedding/lookup.h"

namespace sparsefluid::operators {
namespace {

void Infer(InferContext& c) {
  const std::vector<Argument>& lists = c.Inputs("Ids");
  Require(c.OutputCount("Positions") == std::ssize(lists), "each list of ids needs its Positions");
  Require(c.Has("Offsets") == c.Wants("Sightings") && c.Has("Offsets") == c.Wants("LastSeen"),
          "Offsets, Sightings and LastSeen go together");
  for (int64_t i = 0; i < std::ssize(lists); ++i) {
    VarMeta positions = lists[i].meta;
    positions.dtype = DType::kInt64;
    c.SetOutput("Positions", positions, i);
  }
  for (const char* slot : {"Keys", "Sightings", "LastSeen"}) {
    c.SetOutput(slot, {.dtype = DType::kInt64, .dims = {kUnknown}, .lod_level = 1});
  }
}

struct RouteIdsKernel final : OpKernel {
  void Compute(KernelContext& c) const override {
    const Query query = QueryOf(c, Absent::kError);
    const int64_t height = c.Attr<int64_t>("height");
    std::vector<Tensor> parts;
    for (const Argument& list : query.ids) {
      parts.push_back(c.Ids(list).Reshaped({list.meta.dims.numel()}));
    }
    const Tensor ids = JoinedIds(c, parts);
    if (height > 0) {
      c.CheckIds(query.ids, Items(ids), query.padding, Items(ids).data, IdCheck::kRowOf, c.In("W"),
                 height);
    }

    // Once sorted, the copies of an id are one run, and the runs are in the order of their owners.
    const IndexLists lists(c.place());
    const OwnerOrder owners(height);
    const Tensor order = Sorted(c, owners, ids, query.padding);
    const Tensor sorted = lists.Take(ids, order);
    const Tensor starts =
        lists.Where(kernels::DiffersFromPrevious{Items(sorted).data}, 0, sorted.numel());
    const OwnerOrder::Groups keys = owners.Group(c, lists.Take(sorted, starts));
    SetByRank(c.Out("Keys"), keys.ids, keys.counts);

    const Tensor positions = lists.New(ids.numel());
    if (order.numel() < ids.numel()) c.row_kernels().Fill(positions.raw_rows(), kernels::kNoSlot);
    lists->ForEach(kernels::NumberRuns{Items(order).data, Items(starts), positions.data<int64_t>()},
                   order.numel(), sizeof(int64_t));
    for (int64_t first = 0; Argument & output : c.Outputs("Positions")) {
      c.Set(output, positions.SliceRows(first, first + output.meta.dims.numel()));
      first += output.meta.dims.numel();
    }
    if (c.Has("Offsets")) CountUses(c, order, starts, keys.counts);
  }

  // The positions that do not hold padding.
  static Tensor Sorted(const KernelContext& c, const OwnerOrder& owners, const Tensor& ids,
                       kernels::Padding padding) {
    const IndexLists lists(c.place());
    if (!padding.enabled) return lists.Order(owners.Of(ids), owners.bits());
    Tensor kept = lists.New(ids.numel());
    kept =
        kept.SliceRows(0, c.row_kernels().SkipPadding(Items(ids), padding, kept.data<int64_t>()));
    return lists.Take(kept, lists.Order(owners.Of(lists.Take(ids, kept)), owners.bits()));
  }

  static void CountUses(const KernelContext& c, const Tensor& order, const Tensor& starts,
                        const Counts& counts) {
    const IndexLists lists(c.place());
    const Tensor occurrences = lists.New(starts.numel());
    const Tensor last_seen = lists.New(starts.numel());
    lists->ForEach(kernels::CountRuns{Items(order), Items(starts), OwnOffset(c),
                                      occurrences.data<int64_t>(), last_seen.data<int64_t>()},
                   starts.numel(), sizeof(int64_t));
    SetByRank(c.Out("Sightings"), occurrences, counts);
    SetByRank(c.Out("LastSeen"), last_seen, counts);
  }
};

}  // namespace

void RegisterRouteIds(OpRegistry& ops) {
  OpSchema& schema =
      ops.Add("route_ids", "Finds the distinct ids of some lookups in a sharded table.")
          .Input("W", "This rank's part of the table.",
                 {.form = Form::kDenseOrTable, .rank = 2, .shape_only = true})
          .Input("Ids", "Each lookup's ids.", {.elements = Elements::kIds, .list = true})
          .Output("Keys", "A sequence for each owner. A fixed table's count from its first row.")
          .Output("Positions", "Of each id among Keys; -1 for padding.", {.list = true})
          .Output("Sightings", "How often each key occurs.", {.optional = true})
          .Output("LastSeen", "Its last position in the joined batch.", {.optional = true})
          .Attr("height", int64_t{0}, "Of the whole table; 0 for a growing one.")
          .Infer(Infer)
          .NoGrad()
          .Internal()
          .KernelForAnyType<RouteIdsKernel>();
  AddPaddingAttrs(AddOffsets(schema));
}

}  // namespace sparsefluid::operators
