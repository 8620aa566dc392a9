#include "paddle/operators/embedding/lookup.h"
#include "paddle/operators/init/initializer_attrs.h"

namespace sparsefluid::operators {
namespace {

void InferLookupSparseTable(InferContext& c) {
  UniformOf(c);
  InferLookup(c, /*drop_final_one=*/!c.Attr<bool>("keep_ids_shape"));
}

struct GrowingLookupKernel final : OpKernel {
  void Compute(KernelContext& c) const override { RunLookup(c, QueryOf(c)); }
};

}  // namespace

void RegisterLookupSparseTable(OpRegistry& ops) {
  OpSchema& schema =
      ops.Add("lookup_sparse_table",
              "Out[i] is W's row for the key Ids[i]. Absent keys are appended, in order of first "
              "appearance. They take any rows of W's value that have no key yet, and then values "
              "that depend only on the seed, the key and the column.")
          .Input("W", "The growing table. A plain SelectedRows becomes one.",
                 {.form = Form::kTable, .rank = 2, .changed = true})
          .Input("Ids", "Keys: any 64-bit values.", {.elements = Elements::kIds})
          .Output("Out", "Ids' shape and LoD, less a final 1, with the width appended.")
          .Attr("keep_ids_shape", false, "Keeps even a final 1 of Ids' shape.")
          .Ignores({"is_sparse", "is_distributed", "remote_prefetch"})
          .PerSample()
          .Family(OpFamily::kLookup)
          .FusesInto("fused_lookup_sparse_table")
          .Infer(InferLookupSparseTable)
          .KernelForAnyType<GrowingLookupKernel>();
  AddLookupGradient(ops, AddPaddingAttrs(AddAbsentKeyAttrs(schema)));
}

}  // namespace sparsefluid::operators
