#include "paddle/operators/embedding/lookup.h"

namespace sparsefluid::operators {
namespace {

void InferConcatRows(InferContext& c) { InferLookup(c, /*drop_final_one=*/false); }

struct ConcatRowsKernel final : OpKernel {
  void Compute(KernelContext& c) const override {
    RunLookup(c, QueryOf(c, c.Attr<bool>("absent_as_zeros") ? Absent::kZeros : Absent::kError));
  }
};

}  // namespace

void RegisterConcatRows(OpRegistry& ops) {
  OpSchema& schema =
      ops.Add("concat_rows", "Gathers the rows of W that a SelectedRows names, repeats kept.")
          .Input("W", "[rows, width], or a SelectedRows, which is searched by key.",
                 {.form = Form::kDenseOrTable, .rank = 2})
          .Input("Ids", "Its rows are the ids; its value is not read.",
                 {.form = Form::kSparse, .elements = Elements::kIds})
          .Output("Out",
                  "[ids, width]. If declared as SelectedRows, it gets Ids' rows and W's height.")
          .Attr("is_sparse", true, "Whether a dense W's gradient is a SelectedRows.")
          .Attr("absent_as_zeros", false,
                "Whether a key that W lacks reads as zeros, or is an error.")
          .PerSample()
          .Infer(InferConcatRows)
          .KernelForAnyType<ConcatRowsKernel>();
  AddLookupGradient(ops, AddPaddingAttrs(schema));
}

}  // namespace sparsefluid::operators
