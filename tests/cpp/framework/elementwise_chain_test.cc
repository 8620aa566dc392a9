#include "paddle/framework/runtime/elementwise_chain.h"

#include <gtest/gtest.h>

#include <vector>

namespace sparsefluid {
namespace {

TEST(ElementwiseChain, WritesOnlyTheResultsThatATensorStillRefersTo) {
  const Dims dims{100'000};
  const kernels::Broadcast layout(dims, dims, dims);
  const auto filled = [&](float value) {
    return Tensor::FromVector(std::vector<float>(dims[0], value));
  };
  Step step(CPUPlace());
  step.Begin();
  ElementwiseChain chain(step);
  step.set_chain(&chain);

  const Tensor x = filled(3);
  const Tensor memory_of_squares = filled(0);
  Tensor squares = Tensor::Borrow(std::make_shared<int>(), memory_of_squares.raw(), CPUPlace(),
                                  DType::kFloat32, dims);
  const Tensor sums = filled(0);
  chain.Add(kernels::UnaryFormula(kernels::Square{}), layout, x, x, squares);
  chain.Add(kernels::BinaryFormula(kernels::Add{}), layout, squares, x, sums);
  squares = {};
  EXPECT_TRUE(chain.WillWrite(sums));
  EXPECT_FALSE(chain.WillWrite(x));
  EXPECT_EQ(sums.ToVector<float>(), std::vector<float>(dims[0], 0));

  step.Launch([&] { EXPECT_EQ(sums.ToVector<float>(), std::vector<float>(dims[0], 12)); });
  EXPECT_EQ(memory_of_squares.ToVector<float>(), std::vector<float>(dims[0], 0));
}

}  // namespace
}  // namespace sparsefluid
