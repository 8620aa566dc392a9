#include "paddle/base/hash_keys.h"
#include "paddle/framework/operator.h"
#include "paddle/framework/runtime/kernel_context.h"
#include "paddle/framework/schema/op_registry.h"
#include "tests/cpp/targets.h"

namespace sparsefluid {
namespace {

using testing::ElementsAre;

TEST(Tensor, CopiesShareMemoryUntilOneIsMadeExclusive) {
  Tensor tensor = Tensor::FromVector<float>({1, 2, 3});
  const Tensor tail = tensor.SliceRows(1, 3);
  EXPECT_TRUE(tail.SharesMemoryWith(tensor));
  tensor.MakeExclusive();
  tensor.data<float>()[1] = 9;
  EXPECT_THAT(tail.ToVector<float>(), ElementsAre(2, 3));
}

TEST(Tensor, BorrowedMemoryIsNeverWritten) {
  const std::vector<double> mine = {1, 2};
  Tensor tensor = Tensor::Borrow(nullptr, mine.data(), CPUPlace(), DType::kFloat64, {2});
  EXPECT_EQ(tensor.data<double>(), mine.data());
  tensor.MakeExclusive();
  EXPECT_NE(tensor.data<double>(), mine.data());
  EXPECT_THAT([&] { tensor.data<float>(); }, FailsWith("float64 was read as float32"));
}

TEST(LoD, ConvertsLengthsAndRefusesMalformedOffsets) {
  const LoD lod = LoD::FromLengths({{1, 2}, {2, 0, 3}});
  EXPECT_EQ(lod.offsets(), LoD::Levels({{0, 1, 3}, {0, 2, 2, 5}}));
  EXPECT_EQ(lod.WithoutInnermost().lengths(), LoD::Levels({{1, 2}}));
  EXPECT_THAT([] { return LoD({{1, 2}}); }, FailsWith("must start with 0"));
  EXPECT_THAT([] { return LoD({{0, 3, 2}}); }, FailsWith("goes from 3 to 2"));
  EXPECT_THAT([] { return LoD({{0, 2}, {0, 1}}); }, FailsWith("ends at 2, but level 1 has 1"));
}

TEST(Scope, AKidSeesItsParentsVariablesUntilItHasItsOwn) {
  const Scope parent;
  const Scope kid = parent.NewScope();
  const Scope::Revision empty = kid.revision();
  const auto shared = parent.Var("x");
  EXPECT_NE(kid.revision(), empty);
  EXPECT_EQ(kid.FindVar("x"), shared);
  EXPECT_NE(kid.Var("x"), shared);
  parent.DropKids();
  EXPECT_EQ(kid.FindVar("x"), shared);
  EXPECT_EQ(kid.FindVar("y"), nullptr);
}

TEST(OpRegistry, EveryOpStatesItsGradientAndRunsOnBothDevices) {
  for (const std::string& type : OpRegistry::Global().Types()) {
    const OpSchema& schema = OpRegistry::Global().Get(type);
    EXPECT_TRUE(schema.gradient_is_stated) << type;
    for (const DeviceKind device : {DeviceKind::kCpu, DeviceKind::kCuda}) {
      EXPECT_NO_THROW(schema.KernelFor(device, DType::kFloat32)) << type;
      EXPECT_NO_THROW(schema.KernelFor(device, DType::kFloat64)) << type;
    }
  }
}

TEST(OpRegistry, EveryOpSaysHowItTreatsTheBatchAndDescribesItsArguments) {
  OpRegistry builtin;
  RegisterBuiltinOps(builtin);
  for (const std::string& type : builtin.Types()) {
    const OpSchema& schema = builtin.Get(type);
    EXPECT_TRUE(schema.batch_rule || schema.internal || schema.forward != nullptr) << type;
    const auto expect_described = [&](const auto& all) {
      for (const auto& each : all) EXPECT_NE(each.doc, "") << type << " " << each.name;
    };
    expect_described(schema.inputs);
    expect_described(schema.outputs);
    expect_described(schema.attrs);
  }
}

TEST(OpRegistry, RunsAnOpAddedFromOutside) {
  struct Negate final : OpKernel {
    void Compute(KernelContext& c) const override {
      const Span<const float> x = c.Values("X").span<const float>();
      std::transform(x.begin(), x.end(), c.Allocate("Out").data<float>(), std::negate());
    }
  };
  OpRegistry ops;
  ops.Add("negate", "-X.");
  EXPECT_THAT([&] { ops.Add("negate", ""); }, FailsWith("already registered"));

  // In a child process, to keep it out of the other tests' registry.
  const auto run = [] {
    OpRegistry::Global()
        .Add("negate", "-X.")
        .Input("X", "")
        .Output("Out", "")
        .Infer([](InferContext& c) { c.SetOutput("Out", c.Meta("X")); })
        .NoGrad()
        .Kernel(DeviceKind::kCpu, DType::kFloat32, std::make_shared<Negate>());
    const Scope scope;
    *scope.Var("x") = LoDTensor(Tensor::FromVector<float>({-7}));
    RunOp({"negate", {{"X", {"x"}}}, {{"Out", {"x"}}}}, scope, CPUPlace());
    std::_Exit(static_cast<int>(scope.Var("x")->tensor()->ToVector<float>()[0]));
  };
  GTEST_FLAG_SET(death_test_style, "threadsafe");
  EXPECT_EXIT(run(), testing::ExitedWithCode(7), "");
}

TEST(HashKeys, MatchesItsGoldenValues) {
  EXPECT_THAT(HashKeys("user", {"", "42", "Málaga"}),
              ElementsAre(8788928877496017171, 5505776521080710605, 6898894438853804384));
}

}  // namespace
}  // namespace sparsefluid
