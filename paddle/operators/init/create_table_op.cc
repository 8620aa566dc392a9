#include "paddle/framework/table.h"
#include "paddle/operators/init/initializer_attrs.h"

namespace sparsefluid::operators {
namespace {

void Infer(InferContext& c) {
  UniformOf(c);
  const int64_t width = c.Attr<int64_t>("width");
  Require(width > 0, "width must be positive, not ", width);
  c.SetOutput("Out", {VarKind::kSelectedRows, DTypeAttr(c), {0, width}});
}

template <class T>
struct CreateTableKernel final : OpKernel {
  void Compute(KernelContext& c) const override {
    c.Out("Out").held =
        std::make_shared<Table>(c.place(), DTypeOf<T>(), c.Attr<int64_t>("width"), UniformOf(c));
  }
};

}  // namespace

void RegisterCreateTable(OpRegistry& ops) {
  OpSchema& schema = ops.Add("create_table", "Makes a growing table with no keys.")
                         .Output("Out", "")
                         .Attr("width", int64_t{0}, "The numbers in each row.");
  AddUniformAttrs(AddDTypeAttr(schema)).Infer(Infer).NoGrad().FloatKernels<CreateTableKernel>();
}

}  // namespace sparsefluid::operators
