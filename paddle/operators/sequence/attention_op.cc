#include <cmath>

#include "paddle/kernels/softmax_kernels.h"
#include "paddle/operators/common/pooling.h"
#include "paddle/operators/op.h"

namespace sparsefluid::operators {
namespace {

// A matrix of keys is ragged. Queries are ragged only beside ragged keys.
bool AreKeysRagged(const OpContext& c) { return c.Meta("K").dims.rank() == 2; }
bool IsRaggedIn(const OpContext& c, const VarMeta& rows) {
  return AreKeysRagged(c) && rows.lod_level > 0;
}

int64_t SequenceCountOf(const OpContext& c, Key slot) {
  const VarMeta& rows = c.Meta(slot);
  if (!AreKeysRagged(c)) return rows.dims[0];
  if (rows.lod == nullptr) return kUnknown;
  return IsRaggedIn(c, rows) ? rows.lod->sequence_count() : rows.dims[0];
}

void CheckAttentionWidths(const OpContext& c) {
  const int32_t heads = c.Attr<int32_t>("heads");
  Require(heads > 0, "heads must be positive, not ", heads);
  for (const Key slot : {"Q", "K", "V"}) {
    const Dims& dims = c.Meta(slot).dims;
    Require(dims.rank() == 2 || dims.rank() == 3, c.In(slot),
            " must be [rows, width] or [sequences, length, width], but has shape ", dims);
    Require(dims.back() == kUnknown || (dims.back() > 0 && dims.back() % heads == 0), c.In(slot),
            " has width ", dims.back(), ", which ", heads, " heads cannot share");
  }
  Require(SizesFit(c.Meta("Q").dims.back(), c.Meta("K").dims.back()), c.In("Q"), " has width ",
          c.Meta("Q").dims.back(), ", but ", c.In("K"), " has width ", c.Meta("K").dims.back());
}

void InferAttention(InferContext& c) {
  CheckAttentionWidths(c);
  const VarMeta& q = c.Meta("Q");
  const VarMeta& k = c.Meta("K");
  const VarMeta& v = c.Meta("V");
  Require(std::isfinite(c.Attr<double>("scale")), "scale must be finite");
  Require(v.dims.Fits(k.dims.With(k.dims.rank() - 1, kUnknown)), c.In("V"), " has shape ", v.dims,
          ", but must have a row for each of ", c.In("K"), ", whose shape is ", k.dims);
  if (AreKeysRagged(c)) {
    RequireSequences(c.In("K"));
    Require(!c.Has("KeyLengths"), c.In("K"), " is ragged, so its LoD gives its lengths");
    Require(q.dims.rank() == 2, c.In("K"), " is ragged, so ", c.In("Q"),
            " must be [rows, width], not ", q.dims);
    const bool both_have_lods = v.lod != nullptr && v.lod_level > 0;
    Require(!both_have_lods || v.lod->offsets().back() == k.lod->offsets().back(), c.In("V"),
            " must have the same sequences as ", c.In("K"));
  }
  const int64_t sequences = SequenceCountOf(c, "K");
  Require(SizesFit(SequenceCountOf(c, "Q"), sequences), c.In("Q"), " has queries for ",
          SequenceCountOf(c, "Q"), " sequences, but ", c.In("K"), " has ", sequences);
  if (c.Has("KeyLengths")) {
    const Dims& given = c.Meta("KeyLengths").dims;
    Require(given.Fits({sequences}) || given.Fits({sequences, 1}), c.In("KeyLengths"),
            " has shape ", given, ", but must have a length for each sequence of ", c.In("K"));
  }
  const int last = q.dims.rank() - 1;
  c.SetOutput("Out", q.WithDims(q.dims.With(last, v.dims.back())));
  c.SetOutput("LogSums", q.WithDims(q.dims.With(last, c.Attr<int32_t>("heads"))));
}

template <class T>
Matrix<T> ByPosition(const Tensor& x) {
  return x.matrix<T>(x.dims().rank() - 1);
}

// Fails the step if a length is out of range.
template <class T>
struct AttentionInputs {
  explicit AttentionInputs(const KernelContext& c)
      : lengths(c.Has("KeyLengths") ? c.Ids("KeyLengths") : Tensor()),
        attention{ByPosition<const T>(c.Values("Q")),
                  ByPosition<const T>(c.Values("K")),
                  ByPosition<const T>(c.Values("V")),
                  SequenceCountOf(c, "K"),
                  c.Attr<int32_t>("heads"),
                  StartsOf(c, c.Meta("Q")),
                  StartsOf(c, c.Meta("K")),
                  lengths.defined() ? lengths.data<int64_t>() : nullptr,
                  c.Attr<bool>("causal"),
                  static_cast<T>(c.Attr<double>("scale"))} {
    if (!lengths.defined()) return;
    c.CheckIds(JustOne(c.In("KeyLengths")), lengths.span<const int64_t>(), {}, attention.key_counts,
               IdCheck::kLengthOf, c.In("K"), attention.key_starts.longest + 1);
  }

  static kernels::SequenceStarts StartsOf(const OpContext& c, const VarMeta& rows) {
    if (IsRaggedIn(c, rows))
      return {rows.lod->placed_innermost().data, rows.lod->longest_sequence()};
    return {nullptr, rows.dims.rank() == 3 ? rows.dims[1] : 1};
  }

  // Returns Out and LogSums.
  std::pair<Tensor, Tensor> Attend(const KernelContext& c) const {
    const Tensor out(c.place(), DTypeOf<T>(), {attention.queries.rows, attention.values.width});
    const Tensor log_sums(c.place(), DTypeOf<T>(), {attention.queries.rows, attention.heads});
    c.kernels<T>().softmax->Attend(
        attention, kernels::AttentionResults<T>{out.matrix<T>(), log_sums.matrix<T>()});
    return {out, log_sums};
  }

  Tensor lengths;
  kernels::Attention<T> attention;
};

template <class T>
struct AttentionKernel final : OpKernel {
  void Compute(KernelContext& c) const override {
    const auto [out, log_sums] = AttentionInputs<T>(c).Attend(c);
    c.Set("Out", out);
    if (c.Wants("LogSums")) c.Set("LogSums", log_sums);
  }
};

template <class T>
struct AttentionGradKernel final : OpKernel {
  void Compute(KernelContext& c) const override {
    const kernels::SoftmaxKernels<T>& softmax = *c.kernels<T>().softmax;
    const AttentionInputs<T> inputs(c);
    const Tensor log_sums = c.Has("LogSums") ? c.Values("LogSums") : inputs.Attend(c).second;
    const Tensor& upstream = c.Values("Out@GRAD");
    const Tensor expected(c.place(), DTypeOf<T>(), log_sums.dims());
    const Matrix<const T> by_head{upstream.data<T>(), expected.numel(),
                                  inputs.attention.values.width / inputs.attention.heads};
    softmax.ForEachRow(
        kernels::RowProducts<T>{by_head, c.Values("Out").data<T>(), expected.data<T>()},
        by_head.rows, by_head.width);

    const Tensor queries(c.place(), DTypeOf<T>(), c.Meta("Q").dims);
    const Tensor keys(c.place(), DTypeOf<T>(), c.Meta("K").dims);
    const Tensor values(c.place(), DTypeOf<T>(), c.Meta("V").dims);
    softmax.Attend(
        inputs.attention,
        kernels::AttentionGrads<T>{ByPosition<const T>(upstream), ByPosition<const T>(log_sums),
                                   ByPosition<const T>(expected), ByPosition<T>(queries),
                                   ByPosition<T>(keys), ByPosition<T>(values)});
    if (c.Wants("Q@GRAD")) c.Set("Q@GRAD", queries);
    if (c.Wants("K@GRAD")) c.Set("K@GRAD", keys);
    if (c.Wants("V@GRAD")) c.Set("V@GRAD", values);
  }
};

}  // namespace

void RegisterAttention(OpRegistry& ops) {
  ops.Add("attention",
          "For each query and head, the values of its sequence, weighted by the softmax of `scale` "
          "times its inner products with their keys; zeros if it sees no key. It never holds all "
          "the scores.")
      .Input("Q", "In K's form, with lengths of its own, or [sequences, width] for one query each.")
      .Input("K", "[rows, width] with a LoD, or [sequences, length, width].")
      .Input("V", "K's shape, with any width.")
      .Input("KeyLengths", "For a padded K, how many of each sequence's keys count.",
             {.elements = Elements::kIds, .optional = true})
      .Output("Out", "Q's shape and LoD, with V's width.")
      .Output("LogSums", "The log of each softmax's divisor. Without it, the gradient computes it.",
              {.optional = true})
      .Attr("heads", int32_t{1}, "Each takes an equal part of every width.")
      .Attr("causal", false,
            "A sequence's last query sees all its keys, and each earlier query one fewer.")
      .Attr("scale", 1.0, "Multiplies the inner products.")
      .PerSample()
      .Infer(InferAttention)
      .FloatKernels<AttentionKernel>();
  ops.AddGradient("attention",
                  {.of = {"Q", "K", "V"}, .reads = {"Q", "K", "V", "KeyLengths", "Out"}})
      .Input("LogSums", "The forward op's.", {.optional = true})
      .FloatKernels<AttentionGradKernel>();
}

}  // namespace sparsefluid::operators
