// Whole programs, with no Python.
#include <atomic>
#include <thread>

#include "paddle/executor/executor.h"
#include "paddle/framework/table.h"
#include "paddle/io/program_codec.h"
#include "paddle/passes/backward.h"
#include "tests/cpp/targets.h"

namespace sparsefluid {
namespace {

using Sizes = std::vector<int64_t>;

// Predicts a number as the sum of a growing table's rows for a bag of keys.
struct Model {
  Model() {
    for (Program* program : {&startup, &main}) {
      program->AddVar({"w", VarKind::kSelectedRows, DType::kFloat32, {0, 1}, 0, true, true});
      program->AddVar({.name = "rate", .dims = {1}, .persistable = true, .stop_gradient = true});
    }
    startup.AppendOp({"create_table", {}, {{"Out", {"w"}}}, {{"width", 1}}});
    startup.AppendOp(
        {"fill_constant", {}, {{"Out", {"rate"}}}, {{"shape", Sizes{1}}, {"value", 0.7}}});

    main.AddVar({.name = "keys", .dtype = DType::kInt64, .dims = {kUnknown, 1}, .lod_level = 1});
    main.AddVar({.name = "label", .dims = {kUnknown, 1}, .stop_gradient = true});
    main.AppendOp({"lookup_sparse_table",
                   {{"W", {"w"}}, {"Ids", {"keys"}}},
                   {{"Out", {"rows"}}},
                   {{"max", 0.3}}});
    main.AppendOp({"sequence_pool",
                   {{"X", {"rows"}}},
                   {{"Out", {"score"}}},
                   {{"pooltype", std::string("SUM")}}});
    main.AppendOp({"square_error_cost", {{"X", {"score"}}, {"Y", {"label"}}}, {{"Out", {"cost"}}}});
    main.AppendOp({"mean", {{"X", {"cost"}}}, {{"Out", {"loss"}}}});
    AppendBackward(main, "loss");
    main.AppendOp({"adagrad",
                   {{"Param", {"w"}}, {"Grad", {"w@GRAD"}}, {"LearningRate", {"rate"}}},
                   {{"ParamOut", {"w"}}},
                   {},
                   OpRole::kOptimize});
  }

  Program startup;
  Program main;
};

std::vector<Feed> Batch(int64_t last_key = 7) {
  const Tensor keys = Tensor::FromVector<int64_t>({INT64_MIN, -1, -1, last_key}, {4, 1});
  return {{"keys", LoDTensor(keys, LoD({{0, 2, 3, 4}}))},
          {"label", LoDTensor(Tensor::FromVector<float>({3, 1, -2}, {3, 1}))}};
}

class Training : public OnTarget {
 protected:
  std::vector<float> Losses(const Program& startup, const Program& main) {
    const Scope scope;
    Executor executor(place);
    executor.Run(startup, scope);
    std::vector<float> losses(100);
    for (float& loss : losses) {
      loss = executor.Run(main, scope, Batch(), {"loss"})[0].tensor()->ToVector<float>()[0];
    }
    return losses;
  }
};
INSTANTIATE_TEST_SUITE_P(On, Training, EachDevice(), TargetName);

TEST_P(Training, AProgramReadFromBytesLearnsWithTheSameBits) {
  const Model model;
  const std::vector<float> losses = Losses(ParseProgram(SerializeProgram(model.startup)),
                                           ParseProgram(SerializeProgram(model.main)));
  EXPECT_GT(losses.front(), 1);
  EXPECT_LT(losses.back(), losses.front() / 1000);
  EXPECT_EQ(losses, Losses(model.startup, model.main));
}

TEST_P(Training, ASteadyStepTakesNoMemoryFromTheSystem) {
  if (flags::cache_bytes() == 0) GTEST_SKIP() << "the cache of freed memory is turned off";
  const Model model;
  const Scope scope;
  Executor executor(place);
  executor.Run(model.startup, scope);
  for (int step = 0; step < 3; ++step) executor.Run(model.main, scope, Batch(), {"loss"});
  const int64_t before = CountsSoFar().system_allocations;
  for (int step = 0; step < 20; ++step) executor.Run(model.main, scope, Batch(), {"loss"});
  EXPECT_EQ(CountsSoFar().system_allocations, before);
}

TEST(Serving, AThreadReadsATableWhileAnotherGrowsAndTrainsIt) {
  const Model model;
  const Program test = model.main.ForTest();
  const Scope scope;
  Executor trainer(CPUPlace());
  trainer.Run(model.startup, scope);
  std::atomic<bool> done = false;
  float latest = 0;
  std::thread server([&] {
    Executor executor(CPUPlace());
    for (bool last = false; !last;) {
      last = done;
      latest = executor.Run(test, scope, Batch(), {"score"})[0].tensor()->ToVector<float>()[0];
    }
  });
  for (int64_t key = 0; key < 20'000; ++key) trainer.Run(model.main, scope, Batch(key));
  done = true;
  server.join();
  EXPECT_NEAR(latest, 3, 1e-3);
  EXPECT_EQ(scope.Var("w")->table()->size(), 20'002);
}

TEST(ProgramCodec, EveryTruncationIsRefusedOrLosesOnlyTheVersion) {
  const Model model;
  const std::string bytes = SerializeProgram(model.main);
  const size_t version_bytes = 4;
  for (size_t size = 0; size < bytes.size() - version_bytes; ++size) {
    EXPECT_THROW(ParseProgram(std::string_view(bytes).substr(0, size)), Error) << size;
  }
  EXPECT_EQ(ToString(ParseProgram(bytes.substr(0, bytes.size() - version_bytes))),
            ToString(model.main));
}

}  // namespace
}  // namespace sparsefluid
