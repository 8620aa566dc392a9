// An op of one's own: its schema, and its kernels on the CPU.
#include "paddle/framework/op_library.h"
#include "squareplus.h"

namespace {

struct Cpu {
  static constexpr auto kKind = sparsefluid::DeviceKind::kCpu;

  template <class Task>
  static void ForEach(int64_t count, Task task) {
    for (int64_t i = 0; i < count; ++i) task(i);
  }
};

// Runs when the program is built, and again when it runs.
void Infer(sparsefluid::InferContext& c) {
  sparsefluid::Require(c.Attr<double>("b") > 0, "b must be positive");
  c.SetOutput("Out", c.Meta("X"));
}

}  // namespace

void RegisterSparsefluidOps(sparsefluid::OpRegistry& ops) {
  auto& op = ops.Add("squareplus", "(X + sqrt(X^2 + b)) / 2.")
                 .Input("X", "Of any shape.")
                 .Output("Out", "Like X.")
                 .Attr("b", 4.0, "How far the corner is rounded.")
                 .PerSample()
                 .Infer(Infer);
  auto& gradient = ops.AddGradient("squareplus", {.of = {"X"}, .reads = {"X"}});
  squareplus::AddKernels<Cpu, float, double>(op, gradient);
#ifdef WITH_CUDA
  squareplus::AddCudaKernels(op, gradient);
#endif
}
