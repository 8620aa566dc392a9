// Uses each name that the manual and the examples show, through the promised headers alone. It is
// compiled and linked but never run. A change that needs a line edited breaks users' code.
#include "paddle/base/features.h"
#include "paddle/data/encoder.h"
#include "paddle/executor/executor.h"
#include "paddle/executor/recommender.h"
#include "paddle/executor/saved_model.h"
#include "paddle/executor/scorer.h"
#include "paddle/executor/training.h"
#include "paddle/framework/op_library.h"
#include "paddle/framework/table/handle.h"
#include "paddle/io/folder_snapshot.h"
#include "paddle/operators/op.h"
#include "paddle/passes/backward.h"
#include "paddle/platform/stream.h"
#include "paddle/testing/op_tester.h"
#include "paddle/testing/thread_communicator.h"

namespace promised {

using namespace sparsefluid;

void Use(const auto&... /*values*/) {}

void Encoding(const ArrowSchema& schema, const ArrowArray& batch) {
  const Encoder encoder(Recipe::Parse("{}"));
  const std::vector<std::string_view> cells = {"ann"};
  const Encoder::Feeds feeds = encoder.Encode(cells);
  Use(encoder.features(), encoder.Encode(schema, batch), feeds[0].first, feeds[0].second);
  Use(HashKeys("user", {"ann"}), IdFeature("user", KeyRule::kVersion3).KeyOf("ann"),
      NumberFeature("price", {1.0}).KeyOf("1"));
}

void Scoring(const ArrowSchema& schema, const ArrowArray& batch) {
  const Scorer scorer("model", ScorerOptions{.watch = true, .verify = true});
  const std::vector<std::string_view> cells = {"ann"};
  const Scorer::SharedCell shared[] = {{.feature = "user", .text = "ann"}};
  std::vector<double> scores(1);
  const Scorer::Report report = scorer.Score(cells, scores, shared);
  Use(report.version, report.ids, report.unknown_ids, scorer.Score(schema, batch, scores),
      scorer.features(), scorer.labels(), scorer.Refresh(), scorer.version(), scorer.problem());
  const Scorer::Feed feeds[] = {{.name = "ids", .value = LoDTensor()}};
  Use(scorer.Run({feeds[0]}), scorer.Run(feeds, [](Span<const LoDTensor> /*targets*/) {}));
}

void Recommending() {
  const Recommender model("live", {.watch = true});
  const Recommender::Found found = model.Recommend("ann", 10);
  const auto& [item, score] = found.items[0];
  Use(item, score, found.version, found.is_known, model.Similar("tea", 5), model.Refresh(),
      model.version(), model.problem());
}

void Values() {
  const LoDTensor ragged(Tensor::FromVector<float>({1}, {1, 1}), LoD::FromLengths({{1}}));
  Use(ragged.dims()[0], ragged.numel(), ragged.data<float>(), ragged.span<const float>().size,
      ragged.ToVector<float>(), ragged.lod(), Variable(ragged).tensor(), CPUPlace(), CUDAPlace(0));
}

void Programs(Place place) {
  Program program;
  program.AddVar({.name = "x", .dims = {kUnknown}});
  program.AppendOp(OpDesc{"scale", {{"X", {"x"}}}, {{"Out", {"y"}}}, {{"scale", 2.0}}});
  AppendBackward(program, "y");

  const Scope scope;
  Use(Executor(place).Run(program, scope, {{"x", LoDTensor()}}, {GradName("x")}));
  Use(ScopeLock(scope.locks(), Purpose::kServing, {}), Snapshot(*scope.Var("x")));

  const ModelFiles files{.folder = "model"};
  const Model model = LoadModel(files, scope, place);
  Use(model.program, model.feeds, model.fetches);
  ReadFolder(files.folder, [&](const FolderSnapshot& snapshot) {
    Use(snapshot.ReadAll("recipe.json"), LoadModel(snapshot, files, scope, place));
  });
}

void Training(Program& main, Program& startup, const Scope& scope, Place place) {
  AddParameter(main, startup, "w", "create_table", {{"width", 8}});
  Use(Minimize(main, startup, "loss", Optimizer{.type = "adam", .learning_rate = 0.1, .attrs = {}}),
      Minimize(main, startup, "loss", {"sgd", "rate"},
               {.parameters = {{"w"}}, .constants = {"x"}}));
  Use(SaveCheckpoint("run", main, scope,
                     {.incremental = true, .keep = 2, .extra = "1", .overwrite = true}),
      HasCheckpoint("run"), LoadCheckpoint("run", main, scope, place),
      LoadCheckpoint("run", main, scope, place, 1));
  SaveModel({"model"}, main, {.feeds = {"x"}, .fetches = {"y"}}, &scope);
}

void Testing(const Tensor& x, Place place) {
  OpTester tester("op");
  tester.Input("X", x)
      .Input("W", SelectedRows{.rows = x, .value = x, .height = 1}, "w")
      .Attr("factor", 2);
  tester.Output("Out", x).Output("Rows", SelectedRows()).Output("Indices");
  tester.CheckOutput({.absolute = 1e-5, .relative = 1e-5, .equal_nan = true, .places = {place}})
      .CheckGradient({.inputs = {"X"},
                      .outputs = {"Out"},
                      .weights = {x},
                      .step = 1e-3,
                      .tolerance = 1e-3,
                      .most_numbers = 9,
                      .places = {place}});
  Use(tester.Run(place)[0].value, tester.Gradients(place).at("X"), Join(tester.Places()),
      Mismatch("").what());
}

void Ranks(Program& program) {
  RunRanks(2, [](const std::shared_ptr<ProcessGroup>& group) {
    Scope().SetProcessGroup(group);
    Use(group->rank(), group->size());
  });
  program.set_sharding(Sharding{{"table", {}}, {"fixed", {.height = 10}}});
  Use(ThreadCommunicators(2)[0]->rank(), CollectiveError(ErrorKind::kOther, "").kind());
}

void Tables(const Variable& variable, const Tensor& keys) {
  const TableHandle table(variable.table());
  Use(table.size(), table.Contains(1), table.Erase(keys), table.Stats().keys, table.Cache().hits,
      table.Counts(keys), table.LastUses(keys));
  table.Assign(keys, table.LookUp(keys));
  table.Prefetch(keys);
}

void Infer(InferContext& c) {
  Require(c.Attr<double>("factor") > 0, "factor must be positive");
  c.SetOutput("Out", c.Meta("X"));
}

SPARSEFLUID_HOST_DEVICE inline void Formula() {}

struct Kernel final : OpKernel {
  void Compute(KernelContext& c) const override { Use(c.Values("X"), c.Allocate("Out")); }
};

void Ops(OpRegistry& ops) {
  OpSchema& schema = ops.Add("op", "")
                         .Input("X", "")
                         .Output("Out", "")
                         .Attr("factor", 1.0, "")
                         .PerSample()
                         .Batch({.kind = BatchRule::kSum})
                         .Infer(Infer);
  schema.Kernel(DeviceKind::kCpu, DTypeOf<float>(), std::make_shared<Kernel>());
  ops.AddGradient("op", {.of = {"X"}, .reads = {"X"}});
  Use(OpRegistry::Global(), static_cast<decltype(&RegisterSparsefluidOps)>(nullptr));
  Use(DeviceKind::kCuda, CurrentStream());
  LoadOpLibrary("libop.so");
}

void Errors(const Error& error) {
  Use(error.what(), error.variable(), error.kind() == ErrorKind::kNotFinite, ErrorKind::kOverflow,
      ErrorKind::kOutOfMemory, ErrorKind::kDamaged, ErrorKind::kMisfit, ErrorKind::kOther);
}

}  // namespace promised
