#include "paddle/operators/common/row_moves.h"
#include "paddle/operators/distributed/by_rank.h"

namespace sparsefluid::operators {
namespace {

void Infer(InferContext& c) {
  const VarMeta& x = c.Meta("X");
  Require(c.OutputCount("Out") == ProcessGroup::Current().size(), "needs an output for each rank");
  for (int64_t i = 0; i < c.OutputCount("Out"); ++i)
    c.SetOutput("Out", {x.kind, x.dtype, x.dims}, i);
}

struct SplitByPartitionKernel final : OpKernel {
  void Compute(KernelContext& c) const override {
    const OwnerOrder::Groups groups = OwnerOrder(0).Group(c, c.Ids("X"));
    SetSections(c.Outputs("Out"), groups.ids, Pick(c, c.Values("X"), groups.positions),
                groups.counts);
  }
};

}  // namespace

void RegisterSplitByPartition(OpRegistry& ops) {
  ops.Add("split_by_partition", "Cuts a SelectedRows up by the ranks that own its keys.")
      .Input("X", "Rows by key.", {.form = Form::kSparse})
      .Output("Out", "One for each rank.", {.list = true})
      .Infer(Infer)
      .NoGrad()
      .Internal()
      .KernelForAnyType<SplitByPartitionKernel>();
}

}  // namespace sparsefluid::operators
