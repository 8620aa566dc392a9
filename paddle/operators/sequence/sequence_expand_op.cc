#include <numeric>

#include "paddle/operators/common/pooling.h"
#include "paddle/operators/common/row_moves.h"
#include "paddle/operators/op.h"
#include "paddle/operators/sequence/sequence_math.h"

namespace sparsefluid::operators {
namespace {

// `sequence_expand_as` always repeats rows, by the innermost level.
bool IsExpandAs(const OpContext& c) { return c.schema().attrs.empty(); }

int LevelOf(const OpContext& c) {
  const int depth = std::max(c.Meta("Y").lod_level, 1);
  const int32_t level = IsExpandAs(c) ? -1 : c.Attr<int32_t>("ref_level");
  Require(-1 <= level && level < depth, "ref_level is ", level, ", but ", c.In("Y"), " has ", depth,
          " levels of LoD");
  return level == -1 ? depth - 1 : level;
}

// The usual case, which needs no list of rows: one row of X for each row of Y.
bool FollowsY(const OpContext& c) {
  return IsExpandAs(c) || (c.Meta("X").lod_level == 0 && LevelOf(c) >= c.Meta("Y").lod_level - 1);
}

// Any other case, and any type but floats, worked out on the host.
struct Copies {
  explicit Copies(const OpContext& c) {
    const VarMeta& x = c.Meta("X");
    const std::vector<int64_t> counts = c.Meta("Y").lod->lengths()[LevelOf(c)];
    std::vector<int64_t> starts(x.dims[0] + 1);
    std::iota(starts.begin(), starts.end(), 0);
    if (x.lod_level > 0 && !FollowsY(c)) starts = x.lod->offsets()[0];
    Require(starts.size() == counts.size() + 1, c.In("X"), " has ", starts.size() - 1,
            " items to repeat, but ", c.In("Y"), " has ", counts.size(), " sequences");
    for (size_t item = 0; item < counts.size(); ++item) {
      for (int64_t copy = 0; copy < counts[item]; ++copy) {
        for (int64_t row = starts[item]; row < starts[item + 1]; ++row) sources.push_back(row);
        offsets.push_back(std::ssize(sources));
      }
    }
  }

  std::vector<int64_t> sources;  // For each row of Out, its row of X.
  std::vector<int64_t> offsets = {0};
};

void InferSequenceExpand(InferContext& c) {
  const VarMeta& x = c.Meta("X");
  const VarMeta& y = c.Meta("Y");
  RequireSequences(c.In("Y"));
  Require(x.lod_level <= 1 || IsExpandAs(c), c.In("X"), " may have at most one level of LoD");
  if (!FollowsY(c)) {
    const int64_t rows = y.lod != nullptr ? std::ssize(Copies(c).sources) : kUnknown;
    return c.SetOutput("Out", {x.kind, x.dtype, x.dims.With(0, rows), x.lod_level});
  }
  const int64_t sequences = y.lod != nullptr ? y.lod->sequence_count() : kUnknown;
  Require(SizesFit(x.dims[0], sequences), c.In("X"), " has ", x.dims[0], " rows to repeat, but ",
          c.In("Y"), " has ", sequences, " sequences");
  c.SetOutput("Out", {x.kind, x.dtype, x.dims.With(0, y.dims[0]), y.lod_level, y.lod});
}

struct ExpandByListKernel : OpKernel {
  void Compute(KernelContext& c) const override {
    const Copies copies(c);
    const Tensor rows = Pick(c, c.Values("X"), Placed(c, copies.sources));
    if (FollowsY(c) || c.Meta("X").lod_level == 0) return c.Set("Out", rows);
    c.Out("Out").held = LoDTensor(rows, LoD({copies.offsets}));
  }
};

template <class T>
struct SequenceExpandKernel final : ExpandByListKernel {
  void Compute(KernelContext& c) const override {
    if (!FollowsY(c)) return ExpandByListKernel::Compute(c);
    const VarMeta& y = c.Meta("Y");
    c.Set("Out", Spread<T>(c, c.Values("X"), BagsOf(y, kernels::Pooling::kSum), y.dims[0]));
  }
};

template <class T>
struct SequenceExpandGradKernel final : OpKernel {
  void Compute(KernelContext& c) const override {
    const Tensor& upstream = c.Values("Out@GRAD");
    if (FollowsY(c)) {
      return c.Set("X@GRAD", Pooled<T>(c, upstream, BagsOf(c.Meta("Y"), kernels::Pooling::kSum)));
    }
    const Tensor sources = Placed(c, Copies(c).sources);
    const Tensor grads = Tensor::Zeros(c.place(), DTypeOf<T>(), c.Meta("X").dims);
    AddRowsInto<T>(c, {{sources.span<const int64_t>(), upstream.data<T>()}}, grads);
    c.Set("X@GRAD", grads);
  }
};

}  // namespace

void RegisterSequenceExpand(OpRegistry& ops) {
  OpSchema& expand =
      ops.Add("sequence_expand", "Repeats item i of X as often as sequence i of Y is long.")
          .Input("X", "Its items are its sequences if it has a LoD, and else its rows.",
                 {.elements = Elements::kAny})
          .Input("Y", "Only its LoD counts.", {.elements = Elements::kAny, .shape_only = true})
          .Output("Out",
                  "Rows that follow Y's innermost level get Y's LoD. Each copy of a sequence is a "
                  "sequence.")
          .Attr("ref_level", int32_t{-1}, "The level of Y's LoD; -1 for the innermost.");
  OpSchema& expand_as =
      ops.Add("sequence_expand_as", "Repeats row i of X as often as sequence i of Y is long.")
          .Input("X", "One row for each innermost sequence of Y.", {.elements = Elements::kAny})
          .Input("Y", "Only its LoD counts.", {.elements = Elements::kAny, .shape_only = true})
          .Output("Out", "Has Y's LoD.");
  for (OpSchema* schema : {&expand, &expand_as}) {
    schema->PerSample()
        .Infer(InferSequenceExpand)
        .KernelForAnyType<ExpandByListKernel>()
        .FloatKernels<SequenceExpandKernel>();
    ops.AddGradient(schema->type, {.of = {"X"}}).FloatKernels<SequenceExpandGradKernel>();
  }
}

}  // namespace sparsefluid::operators
