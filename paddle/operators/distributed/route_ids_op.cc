#include "paddle/distributed/process_group.h"
#include "paddle/distributed/route.h"
#include "paddle/operators/embedding/lookup.h"
#include "paddle/tensor/index_lists.h"

namespace sparsefluid::operators {
namespace {

void InferRouteIds(InferContext& c) {
  const std::vector<Argument>& lists = c.Inputs("Ids");
  Require(c.OutputCount("Positions") == std::ssize(lists), "each list of ids needs its Positions");
  Require(c.Wants("Occurrences") == c.Wants("LastSeen"), "Occurrences and LastSeen go together");
  for (int64_t i = 0; i < std::ssize(lists); ++i) {
    VarMeta positions = lists[i].meta;
    positions.dtype = DType::kInt64;
    c.SetOutput("Positions", positions, i);
  }
  for (const char* slot : {"Keys", "Occurrences", "LastSeen"}) {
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
    const Tensor ids = JoinedIds(c, SpanOf(parts));
    if (height > 0) {
      c.CheckIds(query.ids, Items(ids), query.padding, Items(ids).data, IdCheck::kRowOf, c.In("W"),
                 height);
    }

    const Route route = RouteIds(ids, query.padding, height, ProcessGroup::Current().size(),
                                 c.Wants("Occurrences"));
    for (int64_t first = 0; Argument & output : c.Outputs("Positions")) {
      c.Set(output, route.positions.SliceRows(first, first + output.meta.dims.numel()));
      first += output.meta.dims.numel();
    }
    const LoD by_owner = LoD::FromLengths({route.counts});
    c.Out("Keys").held = LoDTensor(route.keys, by_owner);
    if (!c.Wants("Occurrences")) return;
    c.Out("Occurrences").held = LoDTensor(route.occurrences, by_owner);
    c.Out("LastSeen").held = LoDTensor(route.last_seen, by_owner);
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
          .Output("Occurrences", "How often each key occurs.", {.optional = true})
          .Output("LastSeen", "The last position of each key.", {.optional = true})
          .Attr("height", int64_t{0}, "Of the whole table; 0 for a growing one.")
          .Infer(InferRouteIds)
          .NoGrad()
          .Internal()
          .KernelForAnyType<RouteIdsKernel>();
  AddPaddingAttrs(schema);
}

}  // namespace sparsefluid::operators
