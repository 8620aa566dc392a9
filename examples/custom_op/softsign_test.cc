#include <gtest/gtest.h>

#include "paddle/executor/executor.h"
#include "paddle/framework/op_library.h"
#include "paddle/passes/backward.h"

namespace sparsefluid {
namespace {

class Softsign : public testing::Test {
 protected:
  static void SetUpTestSuite() { RegisterSparsefluidOps(OpRegistry::Global()); }
  void SetUp() override { program.AddVar({.name = "x", .dims = {kUnknown}}); }

  Program program;
};

TEST_F(Softsign, GivesItsValuesAndItsGradient) {
  program.AppendOp({"softsign", {{"X", {"x"}}}, {{"Out", {"y"}}}});
  program.AppendOp({"reduce_sum", {{"X", {"y"}}}, {{"Out", {"loss"}}}});
  AppendBackward(program, "loss");

  const LoDTensor x = Tensor::FromVector<float>({-3, 0, 1});
  const auto found = Executor(CPUPlace()).Run(program, Scope(), {{"x", x}}, {"y", GradName("x")});
  EXPECT_EQ(found[0].tensor()->ToVector<float>(), (std::vector<float>{-0.75, 0, 0.5}));
  EXPECT_EQ(found[1].tensor()->ToVector<float>(), (std::vector<float>{0.0625, 1, 0.25}));
}

TEST_F(Softsign, RefusesASoftnessOfZero) {
  const OpDesc op{"softsign", {{"X", {"x"}}}, {{"Out", {"y"}}}, {{"softness", 0.0}}};
  EXPECT_THROW(program.AppendOp(op), Error);
}

}  // namespace
}  // namespace sparsefluid
