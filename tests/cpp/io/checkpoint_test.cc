// Checkpoints, with no Python.
#include <unistd.h>

#include <fstream>
#include <map>
#include <thread>

#include "paddle/io/checkpoint/load.h"
#include "paddle/io/checkpoint/save.h"
#include "paddle/io/checkpoint/verify.h"
#include "paddle/table/handle.h"
#include "tests/cpp/regression.h"
#include "tests/cpp/targets.h"

namespace sparsefluid {
namespace {

namespace fs = std::filesystem;

std::map<int64_t, float> RowsIn(const Scope& scope) {
  const SelectedRows content = scope.FindVar("w")->ReadSelectedRows();
  const std::vector<int64_t> keys = content.rows.ToVector<int64_t>();
  const std::vector<float> values = content.value.ToVector<float>();
  std::map<int64_t, float> first_column;
  for (size_t i = 0; i < keys.size(); ++i) {
    first_column[keys[i]] = values[i * content.value.dims()[1]];
  }
  return first_column;
}

class Checkpoints : public OnTarget {
 protected:
  ~Checkpoints() override { fs::remove_all(folder); }

  // Each link has a step that adds a key. Under `max_keys`, the later ones also remove one.
  void SaveChain(int64_t links) {
    Executor executor(place);
    executor.Run(model.startup, trained, {});
    for (int64_t link = 1; link <= links; ++link) {
      executor.Run(model.main, trained, Batch(link));
      EXPECT_EQ(checkpoint::Save(folder, trained, vars, {.incremental = true, .extra = Str(link)}),
                link);
    }
  }

  const fs::path folder = fs::path(testing::TempDir()) / Str("checkpoints-", getpid());
  const Regression model{{{"max_keys", int64_t{4}}}};
  const std::vector<VarDesc> vars = model.startup.vars();
  const Scope trained;
};

TEST_P(Checkpoints, AChainLoadsAndTrainsOnToTheSameBits) {
  SaveChain(6);
  const std::vector<checkpoint::Report> reports = checkpoint::Inspect(folder, std::nullopt);
  EXPECT_THAT(reports, testing::Each(testing::Field(&checkpoint::Report::problem, "")));
  EXPECT_EQ(checkpoint::Folder(folder).ChainOf(6).size(), 6);

  const Scope loaded;
  EXPECT_EQ(checkpoint::Load(folder, loaded, vars, place), "6");
  for (const int64_t key : {6, 1, 7}) {
    EXPECT_EQ(RowsIn(loaded), RowsIn(trained));
    for (const Scope& scope : {trained, loaded}) Executor(place).Run(model.main, scope, Batch(key));
  }
  EXPECT_EQ(checkpoint::Load(folder, loaded, vars, place, 2), "2");
  EXPECT_THAT(RowsIn(loaded), testing::ElementsAre(testing::Key(INT64_MIN), testing::Key(-1),
                                                   testing::Key(1), testing::Key(2)));
}

TEST_P(Checkpoints, AChainOfTheFirstReleaseLoads) {
  const Scope scope;
  const VarDesc table{"w", VarKind::kSelectedRows, DType::kFloat32, {0, 5}};
  const std::string extra =
      checkpoint::Load(SPARSEFLUID_TEST_FORMATS "/1/checkpoints", scope, {table}, place);
  EXPECT_THAT(extra, testing::HasSubstr(R"("step": 6)"));
  const std::map<int64_t, float> rows = RowsIn(scope);  // As in that folder's expected.json.
  EXPECT_EQ(rows.size(), 30);
  EXPECT_NEAR(rows.at(int64_t{1} << 50), -0.186, 1e-3);
}

TEST_P(Checkpoints, DamageToAnAncestorIsNamedAndChangesNothing) {
  SaveChain(4);
  const std::map<int64_t, float> before = RowsIn(trained);
  std::ofstream(folder / "checkpoint-000002/00000-keys.safetensors", std::ios::app) << "more";
  EXPECT_THAT([&] { checkpoint::Load(folder, trained, vars, place); },
              testing::AllOf(FailsWith("checkpoint-000002/00000-keys"), FailsWith("number=1")));
  EXPECT_EQ(RowsIn(trained), before);
}

TEST_P(Checkpoints, ExtraThatWouldSpoilTheManifestIsRefused) {
  SaveChain(1);
  EXPECT_THAT([&] { checkpoint::Save(folder, trained, vars, {.extra = "[\n1]"}); },
              FailsWith("cannot save"));
  EXPECT_THAT(checkpoint::Folder(folder).Numbers(), testing::ElementsAre(1));
}

TEST_P(Checkpoints, AFollowerLoadsWhileATrainerSavesAndPrunes) {
  SaveChain(1);
  const std::jthread trainer([&] {
    Executor executor(place);
    for (int64_t step = 2; step <= 20; ++step) {
      executor.Run(model.main, trained, Batch(step));
      checkpoint::Save(folder, trained, vars, {step % 3 > 0, 1, Str(step)});
    }
  });
  const Scope follower;
  for (int64_t step = 0; step < 20;) {
    step = std::stoll(checkpoint::Load(folder, follower, vars, place));
    EXPECT_EQ(RowsIn(follower).rbegin()->first, step);
  }
}

INSTANTIATE_TEST_SUITE_P(On, Checkpoints, EachDevice(), TargetName);

}  // namespace
}  // namespace sparsefluid
