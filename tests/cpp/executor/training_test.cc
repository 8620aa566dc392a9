// Whole programs, with no Python.
#include <atomic>
#include <thread>

#include "paddle/executor/executor.h"
#include "paddle/io/fluid/program_codec.h"
#include "paddle/table/handle.h"
#include "paddle/table/snapshot.h"
#include "tests/cpp/regression.h"
#include "tests/cpp/targets.h"

namespace sparsefluid {
namespace {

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
  const Regression model;
  const std::vector<float> losses = Losses(ParseProgram(SerializeProgram(model.startup)),
                                           ParseProgram(SerializeProgram(model.main)));
  EXPECT_GT(losses.front(), 1);
  EXPECT_LT(losses.back(), losses.front() / 1000);
  EXPECT_EQ(losses, Losses(model.startup, model.main));
}

TEST_P(Training, ASteadyStepTakesNoMemoryFromTheSystem) {
  if (flags::cache_bytes() == 0) GTEST_SKIP() << "the cache of freed memory is turned off";
  const Regression model;
  const Scope scope;
  Executor executor(place);
  executor.Run(model.startup, scope);
  for (int step = 0; step < 3; ++step) executor.Run(model.main, scope, Batch(), {"loss"});
  const int64_t before = CountsSoFar().system_allocations;
  for (int step = 0; step < 20; ++step) executor.Run(model.main, scope, Batch(), {"loss"});
  EXPECT_EQ(CountsSoFar().system_allocations, before);
}

TEST(Serving, AThreadReadsATableWhileAnotherGrowsAndTrainsIt) {
  const Regression model;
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

// Each thread calls its job at least once, and until the training is over.
TEST(Serving, ThreadsReadEditAndSaveATableThatEvictsAsItTrains) {
  const Regression model({{"min_count", 2}, {"max_keys", 50}, {"ttl_steps", 400}});
  const Program test = model.main.ForTest();
  const Scope scope;
  Executor trainer(CPUPlace());
  trainer.Run(model.startup, scope);
  const std::shared_ptr<Variable> w = scope.Var("w");
  const TableHandle table(w->table());
  std::atomic<bool> done = false;
  const auto repeat = [&](auto job) {
    return std::jthread([&done, job] {
      do {
        job();
        std::this_thread::yield();
      } while (!done);
    });
  };

  const Tensor marked = Tensor::FromVector<int64_t>({-7});
  Executor server(CPUPlace());
  const std::jthread threads[] = {
      repeat([&] { server.Run(test, scope, Batch(), {"score"}); }), repeat([&] {
        const Tensor keys = table.Keys();
        for (int64_t first = 0; first < keys.numel(); first += 8) {
          table.Find(keys.SliceRows(first, std::min(first + 8, keys.numel())));
          EXPECT_LE(table.Stats().keys, 53);
        }
        EXPECT_THAT(table.LookUp(marked).ToVector<float>()[0], testing::AnyOf(0, 42));
      }),
      repeat([&] {
        table.Assign(marked, Tensor::FromVector<float>({42}, {1, 1}));
        table.Erase(marked);
      }),
      repeat([&] {
        const ScopeLock hold(scope.locks(), Purpose::kSaving, {w.get()});
        TableSaver saver(w->table());
        int64_t keys = 0;
        saver.ForEachPiece(false, [&](const TablePiece& piece) {
          keys += piece.kind == PieceKind::kRows ? piece.rows() : 0;
        });
        EXPECT_EQ(keys, saver.head().keys);
        EXPECT_LE(keys, 50);
        saver.MarkSaved("any");
      })};
  for (int64_t step = 0; step < 1000; ++step) trainer.Run(model.main, scope, Batch(step / 2));
  done = true;
  EXPECT_GE(table.Stats().evicted, 450);
  EXPECT_NEAR(table.LookUp(Tensor::FromVector<int64_t>({-1})).ToVector<float>()[0], 1, 1e-2);
}

TEST(ProgramCodec, EveryTruncationIsRefusedOrLosesOnlyTheVersions) {
  const Regression model;
  const std::string bytes = SerializeProgram(model.main);
  std::vector<size_t> bytes_lost;
  for (size_t size = 0; size < bytes.size(); ++size) {
    try {
      EXPECT_EQ(ToString(ParseProgram(bytes.substr(0, size))), ToString(model.main));
    } catch (const Error&) {
      continue;
    }
    bytes_lost.push_back(bytes.size() - size);
  }
  EXPECT_THAT(bytes_lost, testing::ElementsAre(9, 5));  // Fluid's version, and then ours.
}

}  // namespace
}  // namespace sparsefluid
