// A table with a memory limit, from C++. tools/sanitize runs it for races.
#include <numeric>
#include <thread>

#include "paddle/table/handle.h"
#include "tests/cpp/regression.h"
#include "tests/cpp/targets.h"

namespace sparsefluid {
namespace {

constexpr int64_t kKeys = 200;

class Tiers : public OnTarget {};
INSTANTIATE_TEST_SUITE_P(On, Tiers, EachDevice(), TargetName);

TEST_P(Tiers, AThreadThatReadsAndServesChangesNoBit) {
  std::vector<int64_t> all(kKeys);
  std::iota(all.begin(), all.end(), 0);
  const Tensor keys = Tensor::FromVector(all);

  const auto rows_with = [&](const AttributeMap& attrs) {
    const Regression model(attrs);
    const Program test = model.main.ForTest();
    const Scope scope;
    Executor trainer(place);
    trainer.Run(model.startup, scope);
    const TableHandle table(scope.FindVar("w")->table());
    {
      const std::jthread other([&](const std::stop_token& stop) {
        Executor server(place);
        for (int64_t i = 0; !stop.stop_requested(); ++i) {
          table.Prefetch(keys);
          table.LookUp(keys);
          server.Run(test, scope, Batch(i * 7 % kKeys), {"score"});
          std::this_thread::yield();
        }
      });
      for (int64_t step = 0; step < 3 * kKeys; ++step) {
        trainer.Run(model.main, scope, Batch(step % kKeys));
      }
    }
    EXPECT_EQ(table.Cache().misses >= 2 * kKeys, !attrs.empty());
    return table.LookUp(keys).ToVector<float>();
  };
  EXPECT_EQ(rows_with({{"memory_limit", int64_t{400}}, {"spill_dir", testing::TempDir()}}),
            rows_with({}));
}

}  // namespace
}  // namespace sparsefluid
