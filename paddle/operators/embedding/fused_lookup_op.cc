#include "paddle/operators/common/pooling.h"
#include "paddle/operators/embedding/lookup.h"

namespace sparsefluid::operators {
namespace {

void InferFusedLookup(InferContext& c) {
  const std::vector<Argument>& lists = c.Inputs("Ids");
  const auto& drops = c.Attr<std::vector<int32_t>>("drops_final_one");
  for (const size_t count :
       {drops.size(), c.Attr<std::vector<double>>("pad_values").size(), c.Outputs("Out").size(),
        c.Outputs("Rows").size(), c.Outputs("Slots").size()}) {
    Require(count == lists.size(), "each list must have one entry for each lookup");
  }
  for (size_t i = 0; i < lists.size(); ++i) {
    try {
      const VarMeta& ids = lists[i].meta;
      const VarMeta rows = LookupMeta(c.Meta("W"), ids, drops[i] != 0);
      const bool pooled = PoolingAt(c, i, ids) != kernels::Pooling::kNone;
      if (const Argument* weights = WeightsOf(c, i)) RequireWeightsFor(*weights, lists[i]);
      c.Outputs("Out")[i].meta = pooled ? PooledMeta(rows, lists[i]) : rows;
      c.Outputs("Rows")[i].meta = rows;
      (c.Outputs("Slots")[i].meta = ids).dtype = DType::kInt64;
    } catch (const Error& error) {
      throw PartError(i, error);
    }
  }
}

template <class T>
struct FusedLookupKernel final : OpKernel {
  void Compute(KernelContext& c) const override {
    const FoundRows found(c, c.In("W"), QueryOf(c));
    LocalList<kernels::Lookup<T>> lookups;
    int64_t first = 0;
    for (size_t i = 0; i < c.Inputs("Ids").size(); ++i) {
      const VarMeta& ids = c.Inputs("Ids")[i].meta;
      const Tensor slots = found.slots().SliceRows(first, first + ids.dims.numel());
      const Span<const int64_t> positions =
          found.positions().span<const int64_t>().Slice(first, first + slots.numel());
      first += slots.numel();
      if (Argument& rows = c.Outputs("Rows")[i]; rows.wanted()) c.SetShapeOnly(rows);
      if (Argument& kept = c.Outputs("Slots")[i]; kept.wanted()) c.Set(kept, slots);

      const kernels::Bags bags = BagsOf(ids, PoolingAt(c, i, ids));
      if (!bags.pooled() && found.is_gathered()) {
        c.Set(c.Outputs("Out")[i], found.Gather().SliceRows(first - slots.numel(), first));
        continue;
      }
      lookups.push_back({positions, bags,
                         static_cast<T>(c.Attr<std::vector<double>>("pad_values")[i]),
                         c.Allocate(c.Outputs("Out")[i]).data<T>(), WeightsAt<T>(c, i)});
    }
    if (!lookups.empty()) found.rows().LookUp<T>(SpanOf(lookups));
  }
};

void Register(OpRegistry& ops, const char* type, bool changes_table) {
  OpSchema& schema =
      ops.Add(type, "Many lookups in one table, each perhaps pooled, in one call.")
          .Input("W", "A fixed or a growing table.",
                 {.form = Form::kDenseOrTable, .rank = 2, .changed = changes_table})
          .Input("Ids", "Each lookup's ids.", {.elements = Elements::kIds, .list = true})
          .Output("Out", "Each lookup's rows, or its pooled bags.", {.list = true})
          .Output("Rows", "The shape of each lookup's rows, with no values.",
                  {.list = true, .optional = true})
          .Output("Slots", "Where in W each id was found.", {.list = true, .optional = true})
          .Attr("drops_final_one", std::vector<int32_t>(), "Of each lookup's ids.")
          .Attr("pad_values", std::vector<double>(), "What each lookup's empty bags give.")
          .Family(OpFamily::kFusedLookup)
          .Infer(InferFusedLookup)
          .Internal()
          .FloatKernels<FusedLookupKernel>();
  AddPooling(AddPaddingAttrs(AddAbsentKeyAttrs(schema)));
}

}  // namespace

void RegisterFusedLookup(OpRegistry& ops) {
  Register(ops, "fused_lookup_table", /*changes_table=*/false);
  Register(ops, "fused_lookup_sparse_table", /*changes_table=*/true);
}

}  // namespace sparsefluid::operators
