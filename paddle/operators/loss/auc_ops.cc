// `auc`, and `count_scores`, which is the part of it that a job must sum over its ranks.
#include "paddle/kernels/dense_kernels.h"
#include "paddle/operators/op.h"

namespace sparsefluid::operators {
namespace {

int64_t ScoreBins(const OpContext& c) {
  const int32_t thresholds = c.Attr<int32_t>("num_thresholds");
  Require(1 <= thresholds && thresholds <= 1 << 24, "num_thresholds must be from 1 to 2^24, not ",
          thresholds);
  return thresholds + 1;
}

void RequireScoresAndLabels(const InferContext& c) {
  const Dims& scores = c.Meta("Predict").dims;
  const Dims& labels = c.Meta("Label").dims;
  Require(SizesFit(scores[1], 1) || scores[1] == 2, c.In("Predict"),
          " must have one or two columns, not ", scores[1]);
  Require(labels.Fits({scores[0], 1}) || labels.Fits({scores[0]}), c.In("Label"),
          " must have shape ", Dims{scores[0], 1}, ", not ", labels);
}

template <class T>
Tensor CountedScores(const KernelContext& c) {
  const Tensor labels = c.Ids("Label");
  const Tensor bins(c.place(), DType::kInt64, {labels.numel()});
  Tensor counts = Tensor::Zeros(c.place(), DType::kInt64, {2, ScoreBins(c)});
  const kernels::CountScores<T> task{c.Values("Predict").matrix<const T>(), labels.data<int64_t>(),
                                     counts.matrix<int64_t>(), bins.data<int64_t>()};
  c.kernels<T>().dense->ForEachCell(task, 1, bins.numel(), 1);
  c.CheckIds(JustOne(c.In("Predict")), bins.span<const int64_t>(), {}, bins.data<int64_t>(),
             IdCheck::kProbability, c.In("Predict"), ScoreBins(c));
  return counts;
}

void InferCountScores(InferContext& c) {
  RequireScoresAndLabels(c);
  c.SetOutput("Counts", {.dtype = DType::kInt64, .dims = {2, ScoreBins(c)}});
}

template <class T>
struct CountScoresKernel final : OpKernel {
  void Compute(KernelContext& c) const override { c.Set("Counts", CountedScores<T>(c)); }
};

void RequireCounters(const Argument& counters, int64_t size) {
  const VarMeta& meta = counters.meta;
  Require(meta.dtype == DType::kInt64 && SizesFit(meta.dims.numel(), size), counters, " must hold ",
          size, " numbers of int64, but is ", meta.dtype, meta.dims);
}

void InferAuc(InferContext& c) {
  const int64_t bins = ScoreBins(c);
  const int64_t steps = c.Attr<int32_t>("slide_steps");
  Require(steps >= 0, "slide_steps cannot be ", steps);
  Require(c.Attr<std::string>("curve") == "ROC", "curve must be ROC, not ",
          c.Attr<std::string>("curve"));
  Require(c.Has("Predict") == c.Has("Label") && c.Has("Predict") != c.Has("Counts"),
          "needs either Predict and Label, or Counts");
  c.Has("Counts") ? RequireCounters(c.In("Counts"), 2 * bins) : RequireScoresAndLabels(c);
  for (const char* state : {"StatNeg", "StatPos"})
    RequireCounters(c.In(state), (steps + 1) * bins + (steps > 0 ? 1 : 0));
  c.SetOutput("AUC", {.dtype = DType::kFloat64, .dims = {1}});
  c.SetOutput("StatNegOut", c.Meta("StatNeg"));
  c.SetOutput("StatPosOut", c.Meta("StatPos"));
}

template <class T>
struct AucKernel final : OpKernel {
  void Compute(KernelContext& c) const override {
    const Tensor counts = c.Has("Counts") ? c.Values("Counts") : CountedScores<T>(c);
    const int64_t bins = ScoreBins(c);
    const auto window_in = [&](const Tensor& state, int64_t label) {
      return kernels::Window{state.data<int64_t>(), counts.data<int64_t>() + label * bins, bins,
                             c.Attr<int32_t>("slide_steps")};
    };
    const kernels::DenseKernels<T>& dense = *c.kernels<T>().dense;
    if (c.Wants("AUC")) {
      dense.ForEachRow(kernels::AreaUnderCurve{window_in(c.Values("StatNeg"), 0),
                                               window_in(c.Values("StatPos"), 1),
                                               c.Allocate("AUC").data<double>()},
                       1, bins);
    }
    for (const int64_t label : {0, 1}) {
      const Key slot = label == 0 ? "StatNegOut" : "StatPosOut";
      if (!c.Wants(slot)) continue;
      const kernels::Window window = window_in(c.Updated(slot), label);
      dense.ForEachCell(kernels::SlideWindow{window, c.gate()}, 1, bins, 1);
      if (window.steps > 0)
        dense.ForEachRow(kernels::CountUp<int64_t>{window.batch_count(), 1, c.gate()}, 1, 1);
    }
  }
};

OpSchema& AddScoreInputs(OpSchema& schema, bool optional) {
  return schema
      .Input("Predict", "Its last column is each sample's probability of being positive.",
             {.rank = 2, .optional = optional})
      .Input("Label", "0 for a negative, and above 0 for a positive. One below 0 is left out.",
             {.elements = Elements::kIds, .optional = optional})
      .Attr("num_thresholds", int32_t{4095}, "A probability times this, rounded down, is its bin.");
}

}  // namespace

void RegisterAucOps(OpRegistry& ops) {
  AddScoreInputs(ops.Add("count_scores", "A histogram of the probabilities of each class."), false)
      .Output("Counts", "int64, [2, num_thresholds + 1]: the negatives, then the positives.")
      .Batch({.kind = BatchRule::kSum})
      .Infer(InferCountScores)
      .NoGrad()
      .FloatKernels<CountScoresKernel>();

  AddScoreInputs(ops.Add("auc", "The area under the ROC curve of this batch and earlier ones."),
                 true)
      .Input("Counts", "From `count_scores`, in place of Predict and Label. A job needs it.",
             {.elements = Elements::kIds, .optional = true})
      .Input("StatPos",
             "int64: the earlier positives' histogram. With `slide_steps`, one for each batch, "
             "their total, and the number of batches so far.",
             {.elements = Elements::kIds})
      .Input("StatNeg", "The same for the negatives.", {.elements = Elements::kIds})
      .Output("AUC", "float64, of shape [1]; 0 unless both classes occur.", {.optional = true})
      .Output("StatPosOut", "With this batch.", {.optional = true, .updates = "StatPos"})
      .Output("StatNegOut", "With this batch.", {.optional = true, .updates = "StatNeg"})
      .Attr("slide_steps", int32_t{1}, "How many of the latest batches count; 0 for all.")
      .Attr("curve", std::string("ROC"), "Must be `ROC`.")
      .Batch(BatchRule{.refusal =
                           "in a job, it needs the Counts of count_scores, as layers.auc gives it"})
      .Infer(InferAuc)
      .NoGrad()
      .FloatKernels<AucKernel>();
}

}  // namespace sparsefluid::operators
