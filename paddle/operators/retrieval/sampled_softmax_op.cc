#include <cmath>

#include "paddle/kernels/retrieval_kernels.h"
#include "paddle/operators/op.h"
#include "paddle/operators/tensor_math.h"

namespace sparsefluid::operators {
namespace {

// A final size of 1 may be there or not.
void RequireOneForEach(const OpContext& c, Key slot, const Argument& vectors) {
  if (!c.Has(slot)) return;
  const Dims& given = c.Meta(slot).dims;
  const Dims each = vectors.meta.dims.First(vectors.meta.dims.rank() - 1);
  Require(given.Fits(each) || given.Fits(Dims(each).Append(1)), c.In(slot), " has shape ", given,
          ", but must have one number for each vector of ", vectors, ", whose shape is ",
          vectors.meta.dims);
}

int64_t PositivesEach(const OpContext& c) {
  const Dims& positives = c.Meta("Positives").dims;
  return positives.rank() == 3 ? positives[1] : 1;
}

void InferSampledSoftmax(InferContext& c) {
  const VarMeta& query = c.Meta("Query");
  const Argument& positives = c.In("Positives");
  const Argument& negatives = c.In("Negatives");
  const int64_t batch = query.dims[0];
  const int64_t width = query.dims[1];
  const Dims& given = positives.meta.dims;
  Require(given.Fits(query.dims) || (given.Fits({batch, kUnknown, width}) && given[1] != 0),
          positives, " has shape ", given, ", but must have one vector or more for each row of ",
          c.In("Query"), ", whose shape is ", query.dims);
  Require(SizesFit(negatives.meta.dims[1], width), negatives, " has width ", negatives.meta.dims[1],
          ", but ", c.In("Query"), " has width ", width);
  for (const Key slot : {"PositiveIds", "PositiveLogCounts"}) RequireOneForEach(c, slot, positives);
  for (const Key slot : {"NegativeIds", "NegativeLogCounts"}) RequireOneForEach(c, slot, negatives);
  Require(std::isfinite(c.Attr<double>("scale")), "scale must be finite");

  c.SetOutput("Loss", query.WithDims({batch, 1}));
  if (c.OutputCount("PositiveSlopes") > 0)
    c.SetOutput("PositiveSlopes", query.WithDims({batch, PositivesEach(c)}));
  if (c.OutputCount("NegativeSlopes") > 0)
    c.SetOutput("NegativeSlopes", query.WithDims({batch, negatives.meta.dims[0]}));
}

struct Forward {
  Tensor losses, positive_slopes, negative_slopes;
};

template <class T>
Forward RunForward(const KernelContext& c) {
  const Matrix<const T> queries = c.Values("Query").matrix<const T>();
  Forward result{
      {c.place(), DTypeOf<T>(), {queries.rows, 1}},
      {c.place(), DTypeOf<T>(), {queries.rows, PositivesEach(c)}},
      TensorMath<T>(c).Product({queries}, {c.Values("Negatives").matrix<const T>(), true})};
  const Tensor positive_ids = c.Ids("PositiveIds");
  const Tensor negative_ids = c.Ids("NegativeIds");
  const auto if_given = [&](Key slot) { return c.Has(slot) ? c.Values(slot).data<T>() : nullptr; };
  c.kernels<T>().retrieval->Run(kernels::SampledSoftmax<T>{
      queries, c.Values("Positives").data<T>(), positive_ids.matrix<const int64_t>(),
      negative_ids.data<int64_t>(), if_given("PositiveLogCounts"), if_given("NegativeLogCounts"),
      static_cast<T>(c.Attr<double>("scale")), result.negative_slopes.matrix<T>(),
      result.positive_slopes.matrix<T>(), result.losses.data<T>()});
  return result;
}

template <class T>
struct SampledSoftmaxKernel final : OpKernel {
  void Compute(KernelContext& c) const override {
    const Forward forward = RunForward<T>(c);
    c.Set("Loss", forward.losses);
    if (c.Wants("PositiveSlopes")) c.Set("PositiveSlopes", forward.positive_slopes);
    if (c.Wants("NegativeSlopes")) c.Set("NegativeSlopes", forward.negative_slopes);
  }
};

template <class T>
struct SampledSoftmaxGradKernel final : OpKernel {
  void Compute(KernelContext& c) const override {
    const TensorMath<T> math(c);
    const Forward forward =
        c.Has("PositiveSlopes") && c.Has("NegativeSlopes")
            ? Forward{{}, c.Values("PositiveSlopes"), c.Values("NegativeSlopes")}
            : RunForward<T>(c);
    const Matrix<const T> slopes = forward.negative_slopes.matrix<const T>();
    const Tensor& queries = c.Values("Query");
    kernels::SampledSoftmaxGrad<T> task{queries.matrix<const T>(), c.Values("Positives").data<T>(),
                                        forward.positive_slopes.matrix<const T>(),
                                        c.Values("Loss@GRAD").data<T>(),
                                        static_cast<T>(c.Attr<double>("scale"))};
    if (c.Wants("Query@GRAD")) {
      const Tensor grads = math.Product({slopes}, {c.Values("Negatives").matrix<const T>()});
      c.Set("Query@GRAD", grads);
      task.query_grads = grads.data<T>();
    }
    if (c.Wants("Positives@GRAD")) task.positive_grads = c.Allocate("Positives@GRAD").data<T>();
    if (!c.Wants("Negatives@GRAD")) return c.kernels<T>().retrieval->Run(task);

    const Tensor weighted(c.place(), DTypeOf<T>(), queries.dims());
    task.weighted_queries = weighted.data<T>();
    c.kernels<T>().retrieval->Run(task);
    c.Set("Negatives@GRAD", math.Product({slopes, true}, {weighted.matrix<const T>()}));
  }
};

}  // namespace

void RegisterSampledSoftmax(OpRegistry& ops) {
  const InputRules ids{.elements = Elements::kIds};
  ops.Add("sampled_softmax",
          "The mean over a query's positives of -log(exp(p) / (exp(p) + the sum of exp(n))). A "
          "logit is `scale` times an inner product with the query, less a log count. A negative "
          "that has the id of any of the query's positives is left out.")
      .Input("Query", "[B, D].", {.rank = 2})
      .Input("Positives", "[B, D] or [B, P, D].")
      .Input("Negatives", "[N, D], which all queries share.", {.rank = 2})
      .Input("PositiveIds", "One for each positive.", ids)
      .Input("NegativeIds", "One for each negative.", ids)
      .Input("PositiveLogCounts",
             "For each positive, the log of its expected count among the negatives. No gradient.",
             {.optional = true})
      .Input("NegativeLogCounts", "The same for each negative.", {.optional = true})
      .Output("Loss", "[B, 1], with Query's LoD.")
      .Output("PositiveSlopes", "[B, P]: the loss's derivative by each positive's logit.",
              {.optional = true})
      .Output("NegativeSlopes", "[B, N], likewise. Without both, the gradient computes them again.",
              {.optional = true})
      .Attr("scale", 1.0, "One over the temperature.")
      .PerSample()
      .Infer(InferSampledSoftmax)
      .FloatKernels<SampledSoftmaxKernel>();
  ops.AddGradient("sampled_softmax",
                  {.of = {"Query", "Positives", "Negatives"},
                   .reads = {"Query", "Positives", "Negatives", "PositiveIds", "NegativeIds",
                             "PositiveLogCounts", "NegativeLogCounts"}})
      .Input("PositiveSlopes", "The forward op's.", {.optional = true})
      .Input("NegativeSlopes", "The forward op's.", {.optional = true})
      .FloatKernels<SampledSoftmaxGradKernel>();
}

}  // namespace sparsefluid::operators
