#include "paddle/distributed/process_group.h"
#include "paddle/distributed/route.h"
#include "paddle/operators/common/row_moves.h"
#include "paddle/operators/op.h"

namespace sparsefluid::operators {
namespace {

void InferSplitByPartition(InferContext& c) {
  const VarMeta& x = c.Meta("X");
  Require(c.OutputCount("Out") == ProcessGroup::Current().size(), "needs an output for each rank");
  for (int64_t i = 0; i < c.OutputCount("Out"); ++i)
    c.SetOutput("Out", {x.kind, x.dtype, x.dims}, i);
}

struct SplitByPartitionKernel final : OpKernel {
  void Compute(KernelContext& c) const override {
    const Grouped groups = GroupByOwner(c.Ids("X"), 0, ProcessGroup::Current().size());
    SetSections(c.Outputs("Out"), groups.ids, Pick(c, c.Values("X"), groups.positions),
                groups.counts);
  }
};

}  // namespace

void RegisterSplitByPartition(OpRegistry& ops) {
  ops.Add("split_by_partition", "Cuts a SelectedRows up by the ranks that own its keys.")
      .Input("X", "Rows by key.", {.form = Form::kSparse})
      .Output("Out", "One for each rank.", {.list = true})
      .Infer(InferSplitByPartition)
      .NoGrad()
      .Internal()
      .KernelForAnyType<SplitByPartitionKernel>();
}

}  // namespace sparsefluid::operators
