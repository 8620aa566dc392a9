// A sharded program on ranks that are threads, against one process.
#include <unistd.h>

#include <cmath>

#include "paddle/framework/shard.h"
#include "paddle/platform/profiler.h"
#include "tests/cpp/distributed/ranks.h"
#include "tests/cpp/ranker.h"

namespace sparsefluid {
namespace {

using testing::FloatNear, testing::Pointwise;

Ranker Sharded(const Optimizer& optimizer) {
  Ranker model(optimizer);
  Sharding sharding = {{"tags", {}}};
  for (const VarDesc& var : model.startup.vars()) {
    if (var.name.starts_with("items") && var.dims[0] == Ranker::kItems)
      sharding[var.name] = {Ranker::kItems};  // The fixed table, and its optimizer's state.
  }
  model.main.set_sharding(sharding);
  model.startup.set_sharding(sharding);
  return model;
}

// One rank's part of a job, or with no group a process alone.
struct Worker {
  Worker(const Optimizer& optimizer, Place place, const Group& its_group = nullptr)
      : model(its_group ? Sharded(optimizer) : Ranker(optimizer)),
        executor(place),
        group(its_group) {
    if (group) scope.SetProcessGroup(group);
    executor.Run(model.startup, scope);
  }

  // The first of several ranks gets no samples.
  std::vector<Feed> Batch(int64_t step) const {
    if (!group || group->size() == 1) return Ranker::Batch(step);
    if (group->rank() == 0) return Ranker::Batch(step, 0, 0);
    const Shard own = ShardOf(Ranker::kSamples, group->rank() - 1, group->size() - 1);
    return Ranker::Batch(step, own.begin, own.end);
  }

  std::vector<float> Losses(int64_t first_step, int64_t last_step) {
    std::vector<float> losses;
    for (int64_t step = first_step; step < last_step; ++step) {
      losses.push_back(model.Step(executor, scope, Batch(step)));
    }
    return losses;
  }

  Ranker model;
  Scope scope;
  Executor executor;
  Group group;
};

class Job : public OnTarget {
 protected:
  ~Job() override {
    flags::Set("fuse", "true");
    std::filesystem::remove_all(folder);
  }

  const std::filesystem::path folder = Str(testing::TempDir(), "/job-", getpid());
};
INSTANTIATE_TEST_SUITE_P(On, Job, EachDevice(), TargetName);

TEST_P(Job, RanksLearnWhatOneProcessDoes) {
  for (int ranks = 0; const Optimizer& optimizer : EveryOptimizer()) {
    SCOPED_TRACE(optimizer.type);
    ranks = ranks % 4 + 1;
    Worker alone(optimizer, place);
    const std::vector<float> losses = alone.Losses(0, 4);
    RunRanks(ranks, [&](const Group& group) {
      Worker worker(optimizer, place, group);
      EXPECT_THAT(worker.Losses(0, 4), Pointwise(FloatNear(1e-5), losses)) << optimizer.type;
      EXPECT_EQ(worker.scope.FindVar("items")->tensor()->dims()[0],
                ShardOf(Ranker::kItems, group->rank(), ranks).size());
      SaveCheckpoint(folder, worker.model.main, worker.scope, {.overwrite = true});
    });
    const Scope joined;
    LoadCheckpoint(folder, alone.model.main, joined, place);
    EXPECT_THAT(Ranker::WeightsIn(joined),
                Pointwise(FloatNear(1e-4), Ranker::WeightsIn(alone.scope)));
  }
}

TEST_P(Job, FusionChangesNoBit) {
  const auto train = [&](const char* fuses) {
    flags::Set("fuse", fuses);
    std::vector<std::vector<float>> shards(3);
    RunRanks(3, [&](const Group& group) {
      Worker worker({"adagrad", 0.1}, place, group);
      worker.Losses(0, 4);
      shards[group->rank()] = Ranker::WeightsIn(worker.scope);
    });
    return shards;
  };
  EXPECT_EQ(train("true"), train("false"));
}

TEST_P(Job, RanksResumeTheCheckpointOfOneProcess) {
  const Optimizer adam{"adam", 0.05};
  Worker alone(adam, place);
  alone.Losses(0, 3);
  SaveCheckpoint(folder, alone.model.main, alone.scope);
  const std::vector<float> losses = alone.Losses(3, 6);
  RunRanks(3, [&](const Group& group) {
    Worker worker(adam, place, group);
    LoadCheckpoint(folder, worker.model.main, worker.scope, place);
    EXPECT_THAT(worker.Losses(3, 6), Pointwise(FloatNear(1e-5), losses));
  });
}

TEST_P(Job, AStepThatFailsOnOneRankChangesNoneAndTheJobGoesOn) {
  const Optimizer adam{"adam", 0.05};
  const std::vector<float> losses = Worker(adam, place).Losses(0, 3);
  RunRanks(3, [&](const Group& group) {
    Worker worker(adam, place, group);
    worker.Losses(0, 1);
    const std::vector<float> before = Ranker::WeightsIn(worker.scope);
    // The last rank's feed of that number starts with the bad value.
    const auto step_with = [&]<class T>(size_t feed, T bad) {
      return [&, feed, bad] {
        std::vector<Feed> batch = worker.Batch(1);
        if (group->rank() == 2) batch[feed].value.tensor()->data<T>()[0] = bad;
        try {
          worker.model.Step(worker.executor, worker.scope, batch);
        } catch (const Error& error) {
          group->ReportFailure(error.what(), error.kind());
        }
      };
    };
    EXPECT_THAT(step_with(1, int64_t{99}), AllFailWith("rank 2: lookup_table: Ids[0] is 99"));
    EXPECT_THAT(step_with(2, NAN), AllFailWith("is not finite"));
    EXPECT_EQ(Ranker::WeightsIn(worker.scope), before);
    EXPECT_THAT(worker.Losses(1, 3), Pointwise(FloatNear(1e-5), {losses[1], losses[2]}));
  });
}

// A replicated tower beside a sharded lookup. Its forward pass can overlap the pull, and its
// gradients fill several buckets.
struct Tower {
  static constexpr int64_t kWidth = 370;

  explicit Tower(bool is_sharded) {
    const auto append = [&](const std::string& out, const char* type, SlotMap inputs) {
      main.AppendOp({type, std::move(inputs), {{"Out", {out}}}});
    };
    AddParameter(main, startup, "table", "create_table", {{"width", kWidth}});
    AddParameter(main, startup, "kinds", "uniform_random",
                 {{"shape", std::vector<int64_t>{2, kWidth}}, {"seed", 9}});
    for (const char* name : {"keys", "kind"}) {
      main.AddVar({.name = name, .dtype = DType::kInt64, .dims = {kUnknown, 1}});
    }
    append("rows", "lookup_sparse_table", {{"W", {"table"}}, {"Ids", {"keys"}}});
    append("x0", "lookup_table", {{"W", {"kinds"}}, {"Ids", {"kind"}}});
    for (int i = 0; i < 3; ++i) {
      const std::vector<int64_t> shape{kWidth, kWidth};
      AddParameter(main, startup, Str("w", i), "uniform_random",
                   {{"shape", shape}, {"min", -0.1}, {"max", 0.1}, {"seed", i + 1}});
      append(Str("x", i + 1), "mul", {{"X", {Str("x", i)}}, {"Y", {Str("w", i)}}});
    }
    append("cost", "square_error_cost", {{"X", {"x3"}}, {"Y", {"rows"}}});
    append("loss", "mean", {{"X", {"cost"}}});
    Minimize(main, startup, "loss", {"sgd", 0.5});
    if (!is_sharded) return;
    for (Program* program : {&main, &startup}) program->set_sharding(Sharding{{"table", {}}});
  }

  static std::vector<Feed> Batch(const std::vector<int64_t>& keys, int64_t kind = 1) {
    const Dims dims{std::ssize(keys), 1};
    return {{"keys", LoDTensor(Tensor::FromVector(keys, dims))},
            {"kind", LoDTensor(Tensor::FromVector(std::vector(keys.size(), kind), dims))}};
  }

  Program startup, main;
};

TEST_P(Job, TransfersOverlapDenseWorkAndAFailureInBetweenReachesAll) {
  const auto loss_of = [](Executor& executor, const Tower& model, const Scope& scope,
                          const std::vector<Feed>& batch) {
    return executor.Run(model.main, scope, batch, {"loss"})[0].tensor()->ToVector<float>()[0];
  };
  const Tower whole(false);
  const Scope alone;
  Executor executor(place);
  executor.Run(whole.startup, alone);
  std::vector<float> losses(3);
  for (float& loss : losses) loss = loss_of(executor, whole, alone, Tower::Batch({1, 0, 1, 1}));

  profiler::Start();
  RunRanks(2, [&](const Group& group) {
    const Tower model(true);
    const Scope scope;
    scope.SetProcessGroup(group);
    Executor own(place);
    own.Run(model.startup, scope);
    const auto step = [&](int64_t kind) {
      try {
        return loss_of(own, model, scope, Tower::Batch({1, group->rank()}, kind));
      } catch (const Error& error) {
        group->ReportFailure(error.what(), error.kind());
      }
    };
    EXPECT_NEAR(step(1), losses[0], 1e-5);
    EXPECT_THAT([&] { step(group->rank() == 1 ? 99 : 1); }, AllFailWith("rank 1: lookup_table"));
    const Traffic before = group->traffic();
    EXPECT_NEAR(step(1), losses[1], 1e-5);
    EXPECT_EQ(group->traffic().collectives - before.collectives, 8 + 2 * 3);  // 3 early buckets.
    EXPECT_NEAR(step(1), losses[2], 1e-5);
  });
  const std::vector<profiler::Event> events = profiler::Stop();
  const auto runs_of = [&](const char* op) {
    return std::ranges::count(events, op, &profiler::Event::name);
  };
  EXPECT_EQ(runs_of("sum_by_key"), 2 * 3);
  // Rank 0 also awaits in the failed step. So does rank 1 on a GPU, which finds a bad id only then.
  EXPECT_EQ(runs_of("await_transfers"), 2 * 3 * 2 + (place.is_cpu() ? 1 : 2));
}

}  // namespace
}  // namespace sparsefluid
