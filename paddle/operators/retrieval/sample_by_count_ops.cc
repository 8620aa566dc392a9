// `sample_by_count`, and `log_expected_count`, which says how often it draws a row. They are two
// ops because in a job the draws are the same on every rank, and the rows asked about may not be.
#include <cmath>
#include <vector>

#include "paddle/kernels/retrieval_kernels.h"
#include "paddle/operators/op.h"
#include "paddle/operators/tensor_math.h"

namespace sparsefluid::operators {
namespace {

// What the tasks cost, as bytes that could be read in that time.
constexpr int64_t kBytesToWeighARow = 16;
constexpr int64_t kBytesToSearchAGroup = 128;

void CheckCounts(const OpContext& c) {
  const Dims& dims = c.Meta("Counts").dims;
  Require(dims.Fits({kUnknown}) || dims.Fits({kUnknown, 1}), c.In("Counts"),
          " must be one column, but has shape ", dims);
  Require(std::isfinite(c.Attr<double>("power")), "power must be finite");
}

kernels::Counts CountsOf(const KernelContext& c) {
  const Tensor& counts = c.Values("Counts");
  return {counts.raw(), counts.dtype(), counts.numel(), c.Attr<double>("power")};
}

void InferDraws(InferContext& c) {
  CheckCounts(c);
  const int32_t draws = c.Attr<int32_t>("num_samples");
  Require(draws >= 0, "num_samples is ", draws, ", but may not be negative");
  if (c.Has("Step")) RequireOneNumber(c.In("Step"));
  Dims dims = {draws, 1};
  if (c.Has("Sequences")) {
    const Dims& given = c.Meta("Sequences").dims;
    Require(given.Fits({kUnknown}) || given.Fits({kUnknown, 1}), c.In("Sequences"),
            " must be one column, but has shape ", given);
    Require(c.Meta("Counts").lod_level > 0, c.In("Counts"), " must have a LoD, since ",
            c.In("Sequences"), " is given");
    Require(c.OutputCount("LogRate") == 0, "draws from sequences have no one LogRate");
    dims = {given[0], draws};
  }
  c.SetOutput("Out", {.dtype = DType::kInt64, .dims = dims});
  c.SetOutput("LogRate", {.dtype = DType::kFloat64, .dims = {1}});
}

[[noreturn]] void ExplainBadTotal(const KernelContext& c) {
  const Argument& input = c.In("Counts");
  const std::vector<double> counts = Cast(c, c.Values(input), DType::kFloat64).ToVector<double>();
  bool has_positive = false;
  for (size_t i = 0; i < counts.size(); ++i) {
    Require(counts[i] >= 0 && std::isfinite(counts[i]), "count ", i, " of ", input, " is ",
            counts[i], ", but must be finite and not negative");
    has_positive = has_positive || counts[i] > 0;
  }
  Require(has_positive, input, " has no count above zero");
  Fail(input, " to the power ", c.Attr<double>("power"), " is beyond the range of float64");
}

Tensor CheckedSequences(const KernelContext& c) {
  Tensor sequences = c.Ids("Sequences");
  const int64_t count = c.Meta("Counts").lod->sequence_count();
  for (const int64_t sequence : sequences.ToVector<int64_t>()) {
    Require(0 <= sequence && sequence < count, c.In("Sequences"), " has ", sequence, ", but ",
            c.In("Counts"), " has ", count, " sequences");
  }
  return sequences;
}

// The tree's levels are in `memory`. With Sequences, those of the counts are its lowest groups.
kernels::CountTree TreeOfCounts(const KernelContext& c, std::vector<Scratch<double>>& memory) {
  const kernels::RetrievalKernels<double>& retrieval = *c.kernels<double>().retrieval;
  const kernels::Counts counts = CountsOf(c);
  if (counts.size == 0) ExplainBadTotal(c);
  const int64_t blocks = CeilDiv(counts.size, kernels::kRowsWeighedAtOnce);
  double* weights = memory.emplace_back(c.place(), blocks * kernels::kRowsWeighedAtOnce).data();
  retrieval.ForEach(kernels::WeighRows{counts, weights}, blocks,
                    kernels::kRowsWeighedAtOnce * kBytesToWeighARow);

  kernels::CountTree tree{.levels = {{weights, counts.size}}, .depth = 0, .offsets = nullptr};
  int64_t groups = CeilDiv(counts.size, kernels::kTreeFanOut);
  if (c.Has("Sequences")) {
    tree.offsets = c.Meta("Counts").lod->placed_innermost().data;
    groups = c.Meta("Counts").lod->sequence_count();
  }
  do {
    const int level = tree.depth++;
    tree.levels[tree.depth] = memory.emplace_back(c.place(), groups).span();
    retrieval.ForEach(kernels::SumGroups{tree, level}, groups,
                      CeilDiv(tree.levels[level].size, groups) * int64_t{sizeof(double)});
    groups = CeilDiv(groups, kernels::kTreeFanOut);
  } while (tree.levels[tree.depth].size > 1);
  return tree;
}

struct SampleKernel final : OpKernel {
  void Compute(KernelContext& c) const override {
    std::vector<Scratch<double>> memory;
    const kernels::CountTree tree = TreeOfCounts(c, memory);
    const double total = ReadBack(c.place(), memory.back().data());
    if (!std::isfinite(total) || total == 0) ExplainBadTotal(c);

    const Tensor step = c.Has("Step") ? c.Ids("Step") : Tensor();
    const Tensor sequences = c.Has("Sequences") ? CheckedSequences(c) : Tensor();
    const Span<int64_t> rows = c.Allocate("Out").span<int64_t>();
    const kernels::DrawFromTree draw{tree,
                                     c.Attr<int32_t>("seed"),
                                     step.defined() ? step.data<int64_t>() : nullptr,
                                     sequences.defined() ? sequences.data<int64_t>() : nullptr,
                                     c.Attr<int32_t>("num_samples"),
                                     rows};
    c.kernels<double>().retrieval->ForEach(
        draw, CeilDiv(rows.size, kernels::kDrawsAtOnce),
        kernels::kDrawsAtOnce * tree.depth * kBytesToSearchAGroup);
    if (!c.Wants("LogRate")) return;
    const double log_rate = std::log(static_cast<double>(rows.size)) - std::log(total);
    CopyBytes(c.place(), c.Allocate("LogRate").raw(), CPUPlace(), &log_rate, sizeof log_rate);
  }
};

void InferLogCounts(InferContext& c) {
  CheckCounts(c);
  RequireOneNumber(c.In("LogRate"));
  VarMeta out = c.Meta("Ids");
  out.dtype = c.Meta("Counts").dtype == DType::kFloat64 ? DType::kFloat64 : DType::kFloat32;
  c.SetOutput("Out", out);
}

template <class T>
struct LogCountKernel final : OpKernel {
  void Compute(KernelContext& c) const override {
    const kernels::Counts counts = CountsOf(c);
    const Tensor ids = c.Ids("Ids");
    const Span<const int64_t> rows = ids.span<const int64_t>();
    c.CheckIds(JustOne(c.In("Ids")), rows, {}, rows.data, IdCheck::kRowOf, c.In("Counts"),
               counts.size);
    const Tensor log_rate = Cast(c, c.Values("LogRate"), DType::kFloat64);
    const kernels::LogExpectedCounts<T> task{counts, log_rate.data<double>(), rows.data,
                                             c.Allocate("Out").data<T>()};
    c.kernels<T>().retrieval->ForEach(task, rows.size, 64);
  }
};

OpSchema& AddCounts(OpSchema& schema) {
  return schema.Input("Counts", "One for each row, of any type.", {.elements = Elements::kAny})
      .Attr("power", 0.75, "A row's weight is its count to this power, or 0 for a count of 0.")
      .NoGrad();
}

}  // namespace

void RegisterSampleByCountOps(OpRegistry& ops) {
  AddCounts(ops.Add("sample_by_count",
                    "Draws row numbers with replacement, in proportion to their weights. Counts "
                    "that are negative, not finite or all zero are an error."))
      .Input("Step", "One number, 0 if left out.",
             {.elements = Elements::kIds, .optional = true, .training_only = true})
      .Input("Sequences",
             "N numbers of sequences of Counts, which must then have a LoD. It draws "
             "`num_samples` rows from each, or gives -1 where one has no count above zero.",
             {.elements = Elements::kIds, .optional = true})
      .Output("Out", "[num_samples, 1], or with Sequences [N, num_samples], as int64.")
      .Output("LogRate", "The log of `num_samples` over the total weight. Not with Sequences.",
              {.optional = true})
      .Attr("num_samples", int32_t{1}, "How many to draw.")
      .Attr("seed", int32_t{0}, "With the step, decides the draws.")
      .Batch(BatchRule{
          .refusal = "the counts must be the same on every rank, so keep them in a persistable "
                     "variable, or feed them with a fixed shape"})
      .Infer(InferDraws)
      .KernelForAnyType<SampleKernel>();

  AddCounts(
      ops.Add("log_expected_count",
              "The log of how often `sample_by_count` is expected to draw each of some rows."))
      .Input("LogRate", "That op's.", {.elements = Elements::kAny})
      .Input("Ids", "Row numbers.", {.elements = Elements::kIds})
      .Output("Out", "Of Ids' shape and LoD. It is float32, unless Counts is float64.")
      .PerSample()
      .Infer(InferLogCounts)
      .FloatKernels<LogCountKernel>();
}

}  // namespace sparsefluid::operators
