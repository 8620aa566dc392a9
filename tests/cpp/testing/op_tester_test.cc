// OpTester passes what is right, and names what is wrong.
#include "paddle/testing/op_tester.h"

#include <cmath>

#include "paddle/framework/schema/op_registry.h"
#include "tests/cpp/operators/op_samples.h"
#include "tests/cpp/targets.h"

extern "C" void RegisterSparsefluidOps(sparsefluid::OpRegistry& ops);  // Of faulty_op.cc.

namespace sparsefluid {
namespace {

using samples::Floats, samples::Ids, samples::Rows;

LoDTensor Ragged(const std::vector<float>& values) {
  return {Tensor::FromVector(values, {3, 2}), LoD::FromLengths({{1, 2}})};
}

OpTester Faulty(const char* fault) {
  if (!OpRegistry::Global().Find("faulty_square")) RegisterSparsefluidOps(OpRegistry::Global());
  return OpTester("faulty_square").Attr("fault", fault);
}

OpTester Squares(const char* fault) {
  return Faulty(fault)
      .Input("X", Ragged({1, -2, 3, 4, 0.5, 6}))
      .Output("Out", Ragged({1, 4, 9, 16, 0.25, 36}));
}

auto Finds(const std::string& text) {
  return testing::ThrowsMessage<Mismatch>(testing::HasSubstr(text));
}

TEST(OpTester, PassesAnOpThatIsRight) {
  EXPECT_NO_THROW(Squares("").CheckOutput().CheckGradient());
}

TEST(OpTester, CatchesAPlantedErrorInAGradient) {
  const auto check = [](const OpTester& tester, int64_t most_numbers = 6) {
    return [=] { tester.CheckOutput().CheckGradient({.most_numbers = most_numbers}); };
  };
  EXPECT_THAT(check(Squares("gradient")), Finds(" at [2, 1], but central differences give"));
  EXPECT_THAT(check(Squares("upstream")), Finds("faulty_square on CPUPlace: X@GRAD has"));
  EXPECT_THAT(check(Faulty("gradient").Input("X", Rows({2}))), Finds("X@GRAD has"));
  EXPECT_THAT(check(Faulty("gradient").Input("X", Floats({100, 10})), 0),
              Finds("a random direction"));
}

TEST(OpTester, CatchesPlantedErrorsInAnOutput) {
  const auto check = [](const char* fault) { return [=] { Squares(fault).CheckOutput(); }; };
  EXPECT_THAT(check("value"), Finds(" at [2, 1], but should have 36"));
  EXPECT_THAT(check("no LoD"), Finds("Out has the LoD [], but should have [[0, 1, 3]]"));
  EXPECT_THAT(check("unknown batch"), Finds("the program inferred Out: LoDTensor float32[1, 2]"));
  EXPECT_THAT(check("unsteady"), Finds("in a second run, Out has"));
  EXPECT_THAT(check("writes input"), Finds("a kernel wrote to its input: X has 0 at [0, 0]"));
}

TEST(OpTester, ComparesShapesKindsIdsAndHeights) {
  const SelectedRows rows = Rows({2, 0});
  const auto check = [&](const auto& expected) {
    return [=] { OpTester("scale").Input("X", rows).Output("Out", expected).CheckOutput(); };
  };
  EXPECT_NO_THROW(check(rows)());
  EXPECT_THAT(check(SelectedRows{rows.rows, rows.value, 4}), Finds("has height 3"));
  EXPECT_THAT(check(Rows({2, 1})), Finds("has other ids"));
  EXPECT_THAT(check(SelectedRows{rows.rows, Floats({2, 3}), 3}), Finds("has shape [2, 4]"));
  EXPECT_THAT(check(rows.value), Finds("is a SelectedRows, but should be a LoDTensor"));
}

TEST(OpTester, PassesANaNOnlyIfAsked) {
  OpTester tester("log");
  tester.Input("X", Tensor::FromVector<float>({-1, 0}))
      .Output("Out", Tensor::FromVector<float>({NAN, -INFINITY}));
  EXPECT_THAT([&] { tester.CheckOutput(); }, Finds("nan"));
  EXPECT_NO_THROW(tester.CheckOutput({.equal_nan = true}));
}

TEST(OpTester, RefusesToCheckAGradientThatIsNotThere) {
  OpTester tester("sigmoid_cross_entropy_with_logits");
  tester.Input("X", Floats({2})).Input("Label", Floats({2}));
  EXPECT_THAT([&] { tester.CheckGradient({.inputs = {"Label"}}); },
              Finds("Label gets no gradient"));
  EXPECT_THAT([&] { tester.CheckGradient({.inputs = {"Y"}}); }, FailsWith("not among [X, Label]"));
}

class OpTesterOn : public OnTarget {};
INSTANTIATE_TEST_SUITE_P(On, OpTesterOn, EachDevice(), TargetName);

TEST_P(OpTesterOn, GivesDenseGradientsForAChosenUpstream) {
  EXPECT_THAT(OpTester("mean").Places(), testing::Contains(place));
  for (const bool is_sparse : {false, true}) {
    OpTester lookup("lookup_table");
    lookup.Input("W", Floats({3, 1})).Input("Ids", Ids({1, 0, 1}));
    lookup.Attr("is_sparse", is_sparse).Attr("padding_idx", 0);
    const Tensor upstream = Tensor::FromVector<float>({2, 7, 3});
    EXPECT_THAT(lookup.Gradients(place, {.weights = {upstream}}).at("W").ToVector<double>(),
                testing::ElementsAre(0, 5, 0));
  }
}

}  // namespace
}  // namespace sparsefluid
