#include <mutex>

#include "paddle/framework/table.h"
#include "paddle/operators/embedding/lookup.h"
#include "paddle/operators/init/initializer_attrs.h"

namespace sparsefluid::operators {
namespace {

void Infer(InferContext& c) {
  UniformOf(c);
  InferLookup(c, /*drop_final_one=*/!c.Attr<bool>("keep_ids_shape"));
}

struct GrowingLookupKernel final : OpKernel {
  void Compute(KernelContext& c) const override {
    const bool is_test = c.Attr<bool>("is_test");
    if (is_test || !c.Attr<bool>("auto_grown_table")) return RunLookup(c, is_test);

    const Tensor keys = c.Ids("Ids");
    const Scratch<int64_t> slots(c.place(), keys.numel());
    const Tensor out = c.Allocate("Out");
    Table& table = *c.TableIn("W");
    const std::unique_lock lock(table.mutex());
    table.FindOrInsert(keys.span<const int64_t>(), PaddingOf(c), UniformOf(c), slots.data());
    c.row_kernels().Gather(table.rows(), slots.span(), {}, out.raw_rows(out.dims().rank() - 1));
  }
};

}  // namespace

void RegisterLookupSparseTable(OpRegistry& ops) {
  OpSchema& schema =
      ops.Add("lookup_sparse_table",
              "Out[i] is W's row for the key Ids[i]. Absent keys are appended, in order of first "
              "appearance, with values that depend only on the seed, the key and the column.")
          .Input("W", "The growing table. A plain SelectedRows becomes one.",
                 {.form = Form::kTable, .rank = 2, .changed = true})
          .Input("Ids", "Keys: any 64-bit values.", {.elements = Elements::kIds})
          .Output("Out", "Ids' shape and LoD, less a final 1, with the width appended.")
          .Attr("auto_grown_table", true, "If false, an absent key is an error.")
          .Attr("is_test", false, "If true, an absent key reads as zeros and W does not change.")
          .Attr("keep_ids_shape", false, "Keeps even a final 1 of Ids' shape.")
          .Ignores({"is_sparse", "is_distributed", "remote_prefetch"})
          .Infer(Infer)
          .KernelForAnyType<GrowingLookupKernel>();
  AddLookupGradient(ops, AddPaddingAttrs(AddUniformAttrs(schema)));
}

}  // namespace sparsefluid::operators
