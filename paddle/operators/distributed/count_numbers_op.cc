#include "paddle/distributed/process_group.h"
#include "paddle/operators/init/initializer_attrs.h"
#include "paddle/operators/tensor_math.h"

namespace sparsefluid::operators {
namespace {

void InferCountNumbers(InferContext& c) {
  const int64_t size = c.Attr<bool>("for_offsets") ? ProcessGroup::Current().size() + 1 : 1;
  c.SetOutput("Out", {.dtype = DTypeAttr(c), .dims = {size}});
}

struct CountNumbersKernel final : OpKernel {
  void Compute(KernelContext& c) const override {
    const VarMeta& out = c.Out("Out").meta;
    Counts counts(out.dims[0], ValueDims(c.Meta("X")).numel());
    if (c.Attr<bool>("for_offsets"))
      std::fill_n(counts.begin(), ProcessGroup::Current().rank() + 1, 0);
    c.Set("Out", Cast(c, Tensor::FromVector(counts).CopyTo(c.place()), out.dtype));
  }
};

}  // namespace

void RegisterCountNumbers(OpRegistry& ops) {
  AddDTypeAttr(ops.Add("count_numbers", "How many numbers this rank's X has."))
      .Input("X", "Only its shape is read.", {.elements = Elements::kAny, .shape_only = true})
      .Output("Out", "The count, or with `for_offsets` one entry for each rank and one more.")
      .Attr("for_offsets", false,
            "Gives it to each later rank and to the end, so that the sum over ranks is Offsets.")
      .Infer(InferCountNumbers)
      .NoGrad()
      .Internal()
      .KernelForAnyType<CountNumbersKernel>();
}

}  // namespace sparsefluid::operators
