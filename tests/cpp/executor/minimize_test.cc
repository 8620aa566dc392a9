// Minimize, checkpoints and fusion, on a model that C++ has built.
#include <unistd.h>

#include <set>

#include "paddle/platform/profiler.h"
#include "tests/cpp/ranker.h"
#include "tests/cpp/targets.h"

namespace sparsefluid {
namespace {

class Minimizing : public OnTarget {
 protected:
  ~Minimizing() override { flags::Set("fuse", "true"); }

  Scope Trained(const Ranker& model, int64_t steps) const {
    Scope scope;
    Executor executor(place);
    executor.Run(model.startup, scope);
    for (int64_t step = 0; step < steps; ++step) model.Step(executor, scope, Ranker::Batch(step));
    return scope;
  }
};
INSTANTIATE_TEST_SUITE_P(On, Minimizing, EachDevice(), TargetName);

TEST_P(Minimizing, EveryOptimizerLearns) {
  for (const Optimizer& optimizer : EveryOptimizer()) {
    const Ranker model(optimizer);
    const Scope scope = Trained(model, 0);
    Executor executor(place);
    std::vector<float> losses(40);
    for (float& loss : losses) loss = model.Step(executor, scope, Ranker::Batch(0));
    EXPECT_LT(losses.back(), 0.7 * losses.front()) << optimizer.type;
  }
}

TEST_P(Minimizing, FusedOpsRunAndChangeNoBit) {
  for (const Optimizer& optimizer : EveryOptimizer()) {
    const Ranker model(optimizer);
    std::map<bool, std::vector<float>> weights;
    for (const bool fuses : {false, true}) {
      flags::Set("fuse", Str(fuses));
      profiler::Start();
      weights[fuses] = Ranker::WeightsIn(Trained(model, 5));
      std::set<std::string> ran;
      for (const profiler::Event& event : profiler::Stop()) ran.insert(event.name);
      for (const std::string& type : {Str("mul"), Str("lookup_sparse_table"), optimizer.type}) {
        EXPECT_EQ(ran.contains("fused_" + type), fuses) << type;
      }
    }
    EXPECT_EQ(weights[true], weights[false]) << optimizer.type;
  }
}

TEST_P(Minimizing, ACheckpointResumesToTheBit) {
  const auto folder = std::filesystem::path(testing::TempDir()) / Str("resumed-", getpid());
  const Ranker model({"adam", 0.05});
  EXPECT_EQ(SaveCheckpoint(folder, model.main, Trained(model, 3), {.extra = "3"}), 1);
  const Scope resumed;
  EXPECT_EQ(LoadCheckpoint(folder, model.main, resumed, place), "3");
  Executor executor(place);
  model.Step(executor, resumed, Ranker::Batch(3));
  EXPECT_EQ(Ranker::WeightsIn(resumed), Ranker::WeightsIn(Trained(model, 4)));
  std::filesystem::remove_all(folder);
}

struct Minimization : testing::Test {
  Minimization() {
    AddParameter(main, startup, "w", "fill_constant", {{"shape", std::vector{1}}, {"value", 3}});
    main.AppendOp({"square", {{"X", {"w"}}}, {{"Out", {"loss"}}}});
  }

  Program main, startup;
};

TEST_F(Minimization, TheRateMayBeAVariable) {
  main.AddVar({.name = "rate", .dims = {1}});
  EXPECT_THAT(Minimize(main, startup, "loss", {"sgd", "rate"}), testing::ElementsAre("w"));
  const Scope scope;
  Executor executor(CPUPlace());
  executor.Run(startup, scope);
  executor.Run(main, scope, {{"rate", LoDTensor(Tensor::FromVector<float>({0.25}))}});
  EXPECT_EQ(scope.FindVar("w")->tensor()->ToVector<float>()[0], 1.5);
}

TEST_F(Minimization, AMistakeIsNamedAndChangesNeitherProgram) {
  const std::string before = ToString(main) + ToString(startup);
  const auto minimize = [&](const Optimizer& optimizer) {
    return [=, this] { Minimize(main, startup, "loss", optimizer); };
  };
  EXPECT_THAT(minimize({"adamm", 0.1}), FailsWith("\"adam\""));
  EXPECT_THAT(minimize({"mean", 0.1}), FailsWith("is no optimizer"));
  EXPECT_THAT(minimize({"sgd", -0.1}), FailsWith("rate cannot be -0.1"));
  EXPECT_THAT(minimize({"sgd", "rate"}), FailsWith("no variable \"rate\""));
  EXPECT_THAT(minimize({"adam", 0.1, {{"beta", 0.5}}}), FailsWith("\"beta\""));
  EXPECT_THAT(minimize({"adam", 0.1, {{"beta1", 1.0}}}), FailsWith("beta1 must be in [0, 1)"));
  EXPECT_THAT(
      [&] {
        AddParameter(main, startup, "loss", "create_table", {{"width", 1}});
      },
      FailsWith("already has"));
  EXPECT_EQ(ToString(main) + ToString(startup), before);
}

}  // namespace
}  // namespace sparsefluid
