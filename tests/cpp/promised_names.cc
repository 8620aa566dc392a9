// Uses each name that docs/cpp.md promises, through the promised headers alone. It is compiled and
// linked but never run. Lines may be added, but a change that needs one edited breaks users' code.
#include "paddle/base/features.h"
#include "paddle/data/encoder.h"
#include "paddle/executor/executor.h"
#include "paddle/executor/saved_model.h"
#include "paddle/executor/scorer.h"
#include "paddle/framework/op_library.h"
#include "paddle/framework/operator.h"
#include "paddle/framework/table/handle.h"
#include "paddle/io/folder_snapshot.h"
#include "paddle/operators/op.h"
#include "paddle/operators/tensor_math.h"
#include "paddle/passes/backward.h"
#include "paddle/platform/parallel.h"
#include "paddle/platform/stream.h"

namespace promised {

using namespace sparsefluid;
using namespace sparsefluid::operators;

void Use(const auto&... /*values*/) {}

void Features() {
  std::vector<int64_t> keys = HashKeys("user", {"ann"});
  const IdFeature ids("user");
  ids.AppendBag("a,b", ",", keys);
  ForEachIdIn("a,b", ",", [](std::string_view id) { Use(IdIn(id)); });
  const NumberFeature numbers("price", {1.0});
  Use(kMissingKey, ids.KeyOf("ann"), KeyHasher("user")("ann"), numbers.KeyOf(ParseNumber("1")),
      numbers.KeyOf("1"));
}

void Encoding(const ArrowSchema& schema, const ArrowArray& batch) {
  const Recipe recipe = Recipe::Parse("{}");
  const Encoder encoder(recipe);
  const std::vector<std::string_view> cells = {"ann"};
  const Encoder::Feeds feeds = encoder.Encode(cells);
  Use(encoder.features(), encoder.Encode(schema, batch), feeds[0].first, feeds[0].second.lod(),
      IdFeature("day", recipe.key_rule), IdIn("a", KeyRule::kVersion1), KeyRule::kVersion2,
      KeyRule::kVersion3);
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

void Values(Place place) {
  Use(CPUPlace(), CUDAPlace(0), place.is_cpu(), place.kind == DeviceKind::kCuda, place.index,
      ToString(place), PlaceGuard(place), StreamGuard(place, Stream(CurrentStream())));
  Use(DType::kFloat32, DType::kFloat64, DType::kInt32, DType::kInt64, DType::kUInt64,
      SizeOf(DTypeOf<float>()), IsFloat(DTypeNamed("float32")));
  const Dims dims{kUnknown, 2};
  Use(dims.rank(), dims[0], dims.back(), dims.numel(), dims.row_size(), dims.Product(0, 1),
      dims.Axis(-1), dims.Fits(dims.With(0, 1)), dims.First(1).Append(1), SizesFit(1, 1),
      ToString(dims));

  Tensor tensor(place, DType::kFloat32, {1, 2});
  Use(Tensor::Zeros(place, DType::kFloat32, {1}), Tensor::FromVector<float>({1}),
      Tensor::FromVector<float>({1}, {1, 1}), Tensor::ShapeOnly(DType::kFloat32, {1}),
      Tensor::Borrow(nullptr, tensor.raw(), place, tensor.dtype(), tensor.dims()));
  Use(tensor.defined(), tensor.borrowed(), tensor.place(), tensor.numel(), tensor.bytes(),
      tensor.data<float>(), tensor.span<float>().size, tensor.matrix<float>().row(0),
      tensor.raw_rows(), tensor.ToVector<float>(), tensor.Reshaped({2}),
      tensor.Reinterpreted(DType::kInt32), tensor.SliceRows(0, 1),
      tensor.SharesMemoryWith(tensor.CopyTo(place)));
  tensor.MoveTo(place);
  tensor.MakeExclusive();

  LoDTensor ragged(tensor, LoD({{0, 1}}));
  ragged.set_lod(LoD::FromLengths({{1}}));
  ragged.set_values(tensor);
  const LoD& lod = ragged.lod();
  Use(lod.depth(), lod.offsets(), lod.lengths(), lod.sequence_count(), lod.row_count());
  const SelectedRows sparse{.rows = tensor, .value = tensor, .height = 0};

  Variable variable = ragged;
  variable.Declare(VarKind::kLoDTensor);
  variable.SetValues(variable.ReadValues());
  variable.SetRows(variable.ReadRows());
  variable.SetHeight(variable.height());
  variable.MoveTo(place);
  Use(Variable(sparse), sparse.count(), variable.empty(), variable.has_value(), variable.tensor(),
      variable.selected_rows(), variable.ReadSelectedRows(),
      variable.kind() == VarKind::kSelectedRows);
}

void Programs(Place place) {
  Program program;
  program.AddVar({.name = "x",
                  .kind = VarKind::kLoDTensor,
                  .dtype = DType::kFloat32,
                  .dims = {1},
                  .lod_level = 0,
                  .persistable = true,
                  .is_parameter = true,
                  .stop_gradient = false});
  const OpDesc op{.type = "scale",
                  .inputs = SlotMap{{"X", {"x"}}},
                  .outputs = {{"Out", {GradName("x")}}},
                  .attrs = AttributeMap{{"scale", Attribute(2.0)}},
                  .role = OpRole::kForward,
                  .origin = ""};
  program.AppendOp(op);
  program.ReplaceOps(program.ops());
  program.RollBack(program.mark());
  program.set_sharding(Sharding{{"x", ShardSpec{.height = 1, .tallies_uses = false}}});
  Use(program.vars(), program.FindVar("x"), program.Var("x"), program.MutableVar("x"),
      program.ForTest(), program.sharding(), ToString(program), NamesIn(op.inputs),
      OpRole::kBackward, OpRole::kOptimize);
  Use(AppendBackward(program, "x"),
      AppendBackward(program, "x", BackwardOptions{.parameters = {{"x"}}, .constants = {"y"}}));

  program.set_matmul_precision(Precision::kBFloat16);
  Use(program.matmul_precision(), Precision::kFloat32, Precision::kTf32);

  const Scope scope;
  Use(scope.Var("x"), scope.FindVar("x"), scope.PersistentVar("x"), scope.LocalNames(),
      scope.NewScope(), ScopeLock(scope.locks(), Purpose::kServing, {}), Snapshot(*scope.Var("x")));
  scope.DropKids();
  RunOp(op, scope, place);

  Executor executor(place, RunIs::kPartOfAStep);
  const std::vector<Feed> feeds = {{.name = "x", .value = Variable()}};
  Use(Executor(place).Run(program, scope), executor.Run(program, scope, feeds, {"x"}),
      executor.Run(executor.Prepare(program, scope, feeds, {}), feeds, FetchedLoD::kAllowed));

  const ModelFiles files{.folder = "model", .program = "__model__", .combined = ""};
  SaveModel(files, program, Boundary{.feeds = {"x"}, .fetches = {"x"}}, &scope);
  const Model model = LoadModel(files, scope, place);
  Use(model.program, model.feeds, model.fetches, ProblemsOf(ReadModel(files), files));
  ReadFolder(files.folder, [&](const FolderSnapshot& snapshot) {
    Use(snapshot.Has("a"), snapshot.ReadAll("a"), snapshot.IsCurrent(), snapshot.PathOf("a"),
        LoadModel(snapshot, files, scope, place));
  });
}

void Tables(const Variable& variable, const Tensor& keys) {
  const TableHandle table(variable.table());
  const TableStats stats = table.Stats();
  Use(stats.keys, stats.bytes, stats.inserted, stats.refused, stats.evicted, stats.erased,
      stats.steps);
  Use(table.size(), table.width(), table.dtype(), table.Present(keys), table.Contains(1),
      table.Find(keys), table.Erase(keys), table.Content(), TableHandle::Chunks(table, 1).Next());
  table.Assign(keys, table.LookUp(keys));
  table.ReplaceKeys(table.Keys());
  table.ReplaceRows(table.Rows());
  table.SetHeight(table.height());

  const CacheStats cache = table.Cache();
  Use(cache.hits, cache.misses, cache.resident, cache.spilled, cache.bytes_read,
      cache.bytes_written, cache.spilled_bytes, table.Counts(keys), table.LastUses(keys));
  table.Prefetch(keys);
  table.EmptyCache();
  table.RequireRoomForRows();
  table.DropOptimizerState();
}

void Infer(InferContext& c) {
  RequireSameShape(c.In("X"), c.Inputs("X")[0]);
  RequireOneNumber(c.In("X"));
  RequireRowsOf(c.In("X"), c.Out("Out"));
  const VarMeta& x = c.Meta("X");
  Require(c.Has("X") && c.Wants("Out"), c.In("X").name, c.In("X").slot, c.Attr<double>("factor"));
  Use(x.kind, x.dtype, x.lod_level, x.is_sparse(), c.OutputCount("Out"), c.DeclaredKind("Out"),
      BroadcastSize(1, 2));
  c.SetOutput("Out", x.WithDims(x.dims));
  InferLikeX(c);
}

template <class T>
struct Kernel final : OpKernel {
  void Check(const KernelContext& c) const override { Use(c.gate()->tripped()); }
  void Compute(KernelContext& c) const override {
    const Tensor& x = c.Values("X");
    const TensorMath<T> math(c);
    const Softmax<T> softmax(c, x, 0);
    Use(math.Map(kernels::Log{}, x), math.Scale(x, 2), math.Zip(kernels::Add{}, x, x),
        math.Multiply(x, x), math.Subtract(x, x), math.Divide(x, x), math.Expand(x, x.dims()),
        math.Reduce(x, {1}), math.Mean(x, {1}), math.Total(x),
        math.Product({x.matrix<const T>()}, {x.matrix<const T>(), true}), softmax.Probabilities(),
        softmax.Logarithms(), Cast(c, x, DType::kInt32));
    Use(c.place(), c.Ids("X"), c.Allocate("Out"), c.Updated("Out"), IsSet(c, "X"), c.TableIn("X"));
    ParallelFor(ThreadCount(), PieceFor(4), [](int64_t begin, int64_t end) { Use(begin, end); });
    c.Set("Out", x);
    c.SetRows(c.Out("Out"), x, x);
    if (!x.defined()) Fail("it throws an ", Error("Error").what());
  }
};

void Ops(OpRegistry& ops) {
  ops.Add("op", "")
      .Input("X", "",
             {.form = Form::kDense,
              .elements = Elements::kFloat,
              .rank = 1,
              .list = false,
              .optional = false,
              .changed = false,
              .shape_only = false,
              .training_only = false})
      .Output("Out", "", {.list = false, .optional = false, .updates = "X"})
      .Attr("factor", 1.0, "")
      .Ignores({"unused"})
      .PerSample()
      .Batch({.kind = BatchRule::kSum})
      .Infer(Infer)
      .NoGrad()
      .Grad([](GradBuilder& g) {
        Use(g.forward(), g.Input("X"));
        g.Add({"scale", {{"X", g.OutputGrads("Out")}}, {{"Out", g.InputGrads("X")}}});
        g.AddDerivedOp();
      })
      .Kernel(DeviceKind::kCpu, DType::kInt32, std::make_shared<SameValuesKernel>())
      .FloatKernels<Kernel>();
  ops.AddGradient("op", {.of = {"X"}, .reads = {"X"}}).KernelForAnyType<SameValuesGradKernel>();
  Use(Form::kSparse, Form::kEither, Form::kDenseOrTable, Form::kTable, Elements::kIds,
      Elements::kAny, ops.Find("op"), ops.Get("op"), OpRegistry::Global().Types(),
      kSparsefluidVersion, static_cast<decltype(&RegisterSparsefluidOps)>(nullptr));
  LoadOpLibrary("libop.so");
}

}  // namespace promised
