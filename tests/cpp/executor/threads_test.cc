// Threads that share a scope whose dense weights train. tools/sanitize runs these for races.
#include <sys/wait.h>
#include <unistd.h>

#include <atomic>
#include <set>
#include <thread>

#include "paddle/executor/executor.h"
#include "paddle/passes/backward.h"
#include "tests/cpp/targets.h"

namespace sparsefluid {
namespace {

constexpr int64_t kWidth = 64;
constexpr int kSteps = 300;
using Sizes = std::vector<int64_t>;

// A growing table under two dense layers.
class SharedModel : public OnTarget {
 protected:
  void SetUp() override {
    OnTarget::SetUp();
    if (IsSkipped() || HasFailure()) return;
    Declare({"table", VarKind::kSelectedRows, DType::kFloat32, {0, kWidth}, 0, true, true});
    startup_.AppendOp({"create_table", {}, {{"Out", {"table"}}}, {{"width", kWidth}}});
    Declare({.name = "rate", .dims = {1}, .persistable = true, .stop_gradient = true});
    startup_.AppendOp(
        {"fill_constant", {}, {{"Out", {"rate"}}}, {{"shape", Sizes{1}}, {"value", 1e-3}}});
    train_.AddVar({.name = "keys", .dtype = DType::kInt64, .dims = {kUnknown, 1}});
    train_.AppendOp(
        {"lookup_sparse_table", {{"W", {"table"}}, {"Ids", {"keys"}}}, {{"Out", {"rows"}}}});
    AddLayer("rows", "first", "hidden");
    AddLayer("hidden", "second", "scores");
    train_.AppendOp({"mean", {{"X", {"scores"}}}, {{"Out", {"loss"}}}});
    for (const std::string& name : AppendBackward(train_, "loss")) {
      train_.AppendOp({"sgd",
                       {{"Param", {name}}, {"Grad", {GradName(name)}}, {"LearningRate", {"rate"}}},
                       {{"ParamOut", {name}}},
                       {},
                       OpRole::kOptimize});
    }
    test_ = train_.ForTest();
  }

  // With the served key already in the table.
  Scope Started() const {
    Scope scope;
    Executor executor(place);
    executor.Run(startup_, scope);
    Train(executor, scope, 0);
    return scope;
  }
  void Train(Executor& executor, const Scope& scope, int64_t step) const {
    executor.Run(train_, scope, Keys({0, step}));
  }
  std::vector<float> Serve(Executor& executor, const Scope& scope) const {
    return executor.Run(test_, scope, Keys({0}), {"scores"})[0].tensor()->ToVector<float>();
  }

  // What is served after each step, with nobody else about.
  std::set<std::vector<float>> ScoresOfWholeSteps() const {
    const Scope scope = Started();
    Executor executor(place);
    std::set<std::vector<float>> scores = {Serve(executor, scope)};
    for (int step = 1; step <= kSteps; ++step) {
      Train(executor, scope, step);
      scores.insert(Serve(executor, scope));
    }
    return scores;
  }

 private:
  void Declare(const VarDesc& var) {
    startup_.AddVar(var);
    train_.AddVar(var);
  }
  void AddLayer(const std::string& x, const std::string& weight, const std::string& out) {
    Declare({weight, VarKind::kLoDTensor, DType::kFloat32, {kWidth, kWidth}, 0, true, true});
    startup_.AppendOp(
        {"uniform_random", {}, {{"Out", {weight}}}, {{"shape", Sizes{kWidth, kWidth}}}});
    train_.AppendOp({"mul", {{"X", {x}}, {"Y", {weight}}}, {{"Out", {out}}}});
  }
  static std::vector<Feed> Keys(const Sizes& keys) {
    return {{"keys", LoDTensor(Tensor::FromVector(keys, {std::ssize(keys), 1}))}};
  }

  Program startup_;
  Program train_;
  Program test_;
};
INSTANTIATE_TEST_SUITE_P(On, SharedModel, EachDevice(), TargetName);

// Calls `job` at least once, and until the thread is destroyed.
template <class ProcessGroup>
std::jthread Repeating(ProcessGroup job) {
  return std::jthread([job](const std::stop_token& stop) {
    do {
      job();
      std::this_thread::yield();
    } while (!stop.stop_requested());
  });
}

TEST_P(SharedModel, EveryScoreIsThatOfAWholeStep) {
  const std::set<std::vector<float>> expected = ScoresOfWholeSteps();
  ASSERT_EQ(expected.size(), kSteps + 1);
  const Scope scope = Started();
  Executor trainer(place);
  Executor first(place);
  Executor second(place);
  const auto server = [&](Executor& executor) {
    return Repeating([&] { EXPECT_TRUE(expected.contains(Serve(executor, scope))); });
  };
  // While it holds a weight, an update must copy that, and free nothing that a server is reading.
  const auto hold_a_weight = [&] {
    const Variable weight = Snapshot(*scope.Var("first"));
    const std::vector<float> before = weight.tensor()->ToVector<float>();
    std::this_thread::sleep_for(std::chrono::microseconds(200));
    EXPECT_EQ(weight.tensor()->ToVector<float>(), before);
  };
  const std::jthread threads[] = {server(first), server(second), Repeating(hold_a_weight)};
  for (int step = 1; step <= kSteps; ++step) Train(trainer, scope, step);
}

TEST_P(SharedModel, AServerOnTheCpuMovesNothingUnderAStep) {
  const Scope alone = Started();
  const Scope shared = Started();
  Executor trainer(place);
  Executor server(CPUPlace());
  for (int step = 1; step <= 30; ++step) Train(trainer, alone, step);
  {
    const std::jthread serving = Repeating([&] { Serve(server, shared); });
    for (int step = 1; step <= 30; ++step) Train(trainer, shared, step);
  }
  EXPECT_EQ(Serve(trainer, shared), Serve(trainer, alone));
}

TEST_P(SharedModel, AChildForkedDuringTrainingServesAWholeStep) {
  if (!place.is_cpu()) GTEST_SKIP() << "CUDA does not survive a fork";
  const std::set<std::vector<float>> expected = ScoresOfWholeSteps();
  const Scope scope = Started();
  Executor trainer(place);
  Executor server(place);
  Serve(server, scope);
  std::atomic<int> step = 0;
  const std::jthread training = Repeating([&] {
    if (step < kSteps) Train(trainer, scope, ++step);
  });
  do {
    const pid_t child = fork();
    if (child == 0) {
      alarm(20);
      _exit(expected.contains(Serve(server, scope)) ? 0 : 1);
    }
    int status = -1;
    waitpid(child, &status, 0);
    ASSERT_EQ(status, 0);
  } while (step < kSteps);
}

}  // namespace
}  // namespace sparsefluid
