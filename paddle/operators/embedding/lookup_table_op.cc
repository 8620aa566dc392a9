#include "paddle/operators/embedding/lookup.h"

namespace sparsefluid::operators {
namespace {

void InferLookupTable(InferContext& c) {
  const VarMeta& ids = c.Meta("Ids");
  Require(ids.is_sparse() || ids.dims.rank() == 1 || SizesFit(ids.dims.back(), 1), c.In("Ids"),
          " must end in a dimension of 1, but its shape is ", ids.dims,
          "; lookup_table_v2 (fluid.embedding) takes any shape");
  InferLookup(c, /*drop_final_one=*/true);
}

void InferV2(InferContext& c) { InferLookup(c, /*drop_final_one=*/false); }

struct LookupKernel final : OpKernel {
  void Compute(KernelContext& c) const override {
    RunLookup(c, QueryOf(c, c.Attr<bool>("is_test") ? Absent::kZeros : Absent::kError));
  }
};

void Register(OpRegistry& ops, const char* type, OpSchema::InferFunction infer, const char* out) {
  OpSchema& schema =
      ops.Add(type, "Out[i] is row Ids[i] of W. An id that is out of range or absent is an error.")
          .Input("W", "[rows, width], or a SelectedRows, which is searched by key.",
                 {.form = Form::kDenseOrTable, .rank = 2})
          .Input("Ids", "Ids, or a SelectedRows as for `concat_rows`.",
                 {.form = Form::kEither, .elements = Elements::kIds})
          .Output("Out", out)
          .Attr("is_sparse", false, "Whether a dense W's gradient is a SelectedRows.")
          .Attr("is_test", false, "Whether an absent key reads as zeros.")
          .Attr("is_distributed", false, "Marks W for sharding. No effect in one process.")
          .Ignores({"remote_prefetch", "grad_inplace", "trainer_id", "height_sections", "epmap",
                    "table_names", "entry", "entry_config", "table_class", "slot"})
          .PerSample()
          .Family(OpFamily::kLookup)
          .FusesInto("fused_lookup_table")
          .Infer(infer)
          .KernelForAnyType<LookupKernel>();
  AddLookupGradient(ops, AddPaddingAttrs(schema));
}

}  // namespace

void RegisterLookupTable(OpRegistry& ops) {
  Register(ops, "lookup_table", InferLookupTable,
           "Ids' shape and LoD, with the width in place of its final 1.");
  Register(ops, "lookup_table_v2", InferV2, "Ids' shape and LoD, with the width appended.");
}

}  // namespace sparsefluid::operators
