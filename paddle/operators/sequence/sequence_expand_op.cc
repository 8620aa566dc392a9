#include <numeric>

#include "paddle/operators/common/pooling.h"
#include "paddle/operators/common/row_moves.h"
#include "paddle/operators/op.h"
#include "paddle/operators/sequence/sequence_math.h"

namespace sparsefluid::operators {
namespace {

int LevelOf(const OpContext& c) {
  const int depth = std::max(c.Meta("Y").lod_level, 1);
  const int32_t level = c.Attr<int32_t>("ref_level");
  Require(-1 <= level && level < depth, "ref_level is ", level, ", but ", c.In("Y"), " has ", depth,
          " levels of LoD");
  return level == -1 ? depth - 1 : level;
}

// The usual case, which needs no list of rows: one row of X for each row of Y.
bool FollowsY(const OpContext& c) {
  return c.Meta("X").lod_level == 0 && LevelOf(c) >= c.Meta("Y").lod_level - 1;
}

// Any other case, worked out on the host.
struct Copies {
  explicit Copies(const OpContext& c) {
    const VarMeta& x = c.Meta("X");
    const std::vector<int64_t> counts = c.Meta("Y").lod->lengths()[LevelOf(c)];
    std::vector<int64_t> starts(x.dims[0] + 1);
    std::iota(starts.begin(), starts.end(), 0);
    if (x.lod_level > 0) starts = x.lod->offsets()[0];
    Require(starts.size() == counts.size() + 1, c.In("X"), " has ", starts.size() - 1,
            " items to repeat, but ", c.In("Y"), " has ", counts.size(), " sequences");
    for (size_t item = 0; item < counts.size(); ++item) {
      for (int64_t copy = 0; copy < counts[item]; ++copy) {
        for (int64_t row = starts[item]; row < starts[item + 1]; ++row) sources.push_back(row);
        offsets.push_back(std::ssize(sources));
      }
    }
  }

  Tensor SourcesOn(Place place) const { return Tensor::FromVector(sources).CopyTo(place); }

  std::vector<int64_t> sources;  // For each row of Out, its row of X.
  std::vector<int64_t> offsets = {0};
};

void InferSequenceExpand(InferContext& c) {
  const VarMeta& x = c.Meta("X");
  const VarMeta& y = c.Meta("Y");
  RequireSequences(c.In("Y"));
  Require(x.lod_level <= 1, c.In("X"), " may have at most one level of LoD");
  if (!FollowsY(c)) {
    const int64_t rows = y.lod != nullptr ? std::ssize(Copies(c).sources) : kUnknown;
    return c.SetOutput("Out", {x.kind, x.dtype, x.dims.With(0, rows), x.lod_level});
  }
  const int64_t sequences = y.lod != nullptr ? y.lod->sequence_count() : kUnknown;
  Require(SizesFit(x.dims[0], sequences), c.In("X"), " has ", x.dims[0], " rows to repeat, but ",
          c.In("Y"), " has ", sequences, " sequences");
  c.SetOutput("Out", {x.kind, x.dtype, x.dims.With(0, y.dims[0]), y.lod_level, y.lod});
}

template <class T>
struct SequenceExpandKernel final : OpKernel {
  void Compute(KernelContext& c) const override {
    const VarMeta& y = c.Meta("Y");
    if (FollowsY(c)) {
      return c.Set("Out",
                   Spread<T>(c, c.Values("X"), BagsOf(y, kernels::Pooling::kSum), y.dims[0]));
    }
    const Copies copies(c);
    c.Out("Out").held = LoDTensor(Pick(c, c.Values("X"), copies.SourcesOn(c.place())),
                                  c.Meta("X").lod_level > 0 ? LoD({copies.offsets}) : LoD());
  }
};

template <class T>
struct SequenceExpandGradKernel final : OpKernel {
  void Compute(KernelContext& c) const override {
    const Tensor& upstream = c.Values("Out@GRAD");
    if (FollowsY(c)) {
      return c.Set("X@GRAD", Pooled<T>(c, upstream, BagsOf(c.Meta("Y"), kernels::Pooling::kSum)));
    }
    const Tensor sources = Copies(c).SourcesOn(c.place());
    const Tensor grads = Tensor::Zeros(c.place(), DTypeOf<T>(), c.Meta("X").dims);
    AddRowsInto<T>(c, {{sources.span<const int64_t>(), upstream.data<T>()}}, grads);
    c.Set("X@GRAD", grads);
  }
};

}  // namespace

void RegisterSequenceExpand(OpRegistry& ops) {
  ops.Add("sequence_expand", "Repeats item i of X as often as sequence i of Y is long.")
      .Input("X", "Its items are its sequences if it has a LoD, and else its rows.")
      .Input("Y", "Only its LoD counts.", {.elements = Elements::kAny, .shape_only = true})
      .Output("Out",
              "Rows that follow Y's innermost level get Y's LoD. Each copy of a sequence is a "
              "sequence.")
      .Attr("ref_level", int32_t{-1}, "The level of Y's LoD; -1 for the innermost.")
      .PerSample()
      .Infer(InferSequenceExpand)
      .FloatKernels<SequenceExpandKernel>();
  ops.AddGradient("sequence_expand", {.of = {"X"}}).FloatKernels<SequenceExpandGradKernel>();
}

}  // namespace sparsefluid::operators
