// OpTester runs each check on the CPU, and on every GPU if the op has its CUDA kernels.
#include <gtest/gtest.h>

#include <numeric>

#include "paddle/framework/op_library.h"
#include "paddle/testing/op_tester.h"

namespace sparsefluid {
namespace {

class Squareplus : public testing::Test {
 protected:
  static void SetUpTestSuite() { RegisterSparsefluidOps(OpRegistry::Global()); }

  OpTester op{"squareplus"};
};

TEST_F(Squareplus, GivesItsValuesAndItsGradient) {
  const LoD lod = LoD::FromLengths({{2, 1}});
  op.Attr("b", 16)
      .Input("X", {Tensor::FromVector<float>({-3, 0, 3}), lod})
      .Output("Out", {Tensor::FromVector<float>({1, 2, 4}), lod})
      .CheckOutput()
      .CheckGradient();
  RecordProperty("places", Join(op.Places()));
}

// With no expected value, a GPU must agree with the CPU.
TEST_F(Squareplus, TakesMoreNumbersThanABlockHasThreads) {
  std::vector<double> x(1000);
  std::iota(x.begin(), x.end(), -500);
  op.Input("X", Tensor::FromVector(x)).CheckOutput().CheckGradient();
}

TEST_F(Squareplus, TakesAnEmptyBatch) {
  const Tensor none = Tensor::FromVector<float>({}, {0, 3});
  op.Input("X", none).Output("Out", none).CheckOutput().CheckGradient();
}

TEST_F(Squareplus, RefusesASharpCorner) {
  op.Attr("b", 0).Input("X", Tensor::FromVector<float>({1}));
  EXPECT_THROW(op.Run(CPUPlace()), Error);
}

}  // namespace
}  // namespace sparsefluid
