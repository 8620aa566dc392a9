// An op with faults that an attribute turns on, for the tests of OpTester and of Python's OpTest.
#include "paddle/framework/op_library.h"
#include "paddle/operators/op.h"

namespace {

using namespace sparsefluid;

bool Has(const OpContext& c, const char* fault) { return c.Attr<std::string>("fault") == fault; }

void Infer(InferContext& c) {
  VarMeta out = c.Meta("X");
  if (Has(c, "no LoD")) out.lod_level = 0;
  if (Has(c, "unknown batch") && out.dims[0] == kUnknown) out.dims[0] = 1;
  c.SetOutput("Out", out);
}

template <class T>
struct Kernel final : OpKernel {
  void Compute(KernelContext& c) const override {
    static int runs = 0;
    const Span<T> x = c.Values("X").span<T>();
    T* const out = c.Allocate("Out").data<T>();
    for (int64_t i = 0; i < x.size; ++i) out[i] = x[i] * x[i];
    if (Has(c, "value")) out[x.size - 1] += 0.01;
    if (Has(c, "unsteady")) out[0] += ++runs % 2 * 1e-6;
    if (Has(c, "writes input")) x[0] = 0;
  }
};

template <class T>
struct GradKernel final : OpKernel {
  void Compute(KernelContext& c) const override {
    const auto x = c.Values("X").span<const T>();
    const T* const upstream = c.Values("Out@GRAD").data<const T>();
    T* const grad = c.Allocate("X@GRAD").data<T>();
    for (int64_t i = 0; i < x.size; ++i) grad[i] = 2 * x[i] * upstream[Has(c, "upstream") ? 0 : i];
    if (Has(c, "gradient")) grad[x.size - 1] *= 1.05;
  }
};

}  // namespace

// The op squares X, on the CPU alone.
void RegisterSparsefluidOps(OpRegistry& ops) {
  ops.Add("faulty_square", "")
      .Input("X", "", {.form = Form::kEither})
      .Output("Out", "")
      .Attr("fault", std::string(), "")
      .Infer(Infer)
      .Kernel(DeviceKind::kCpu, DType::kFloat32, std::make_shared<Kernel<float>>())
      .Kernel(DeviceKind::kCpu, DType::kFloat64, std::make_shared<Kernel<double>>());
  ops.AddGradient("faulty_square", {.of = {"X"}, .reads = {"X"}})
      .Kernel(DeviceKind::kCpu, DType::kFloat32, std::make_shared<GradKernel<float>>())
      .Kernel(DeviceKind::kCpu, DType::kFloat64, std::make_shared<GradKernel<double>>());
}
