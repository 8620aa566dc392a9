#include "paddle/distributed/push.h"
#include "paddle/operators/op.h"
#include "paddle/operators/tensor_math.h"

namespace sparsefluid::operators {
namespace {

// Received rows have the height of this rank's shard.
void InferExchange(InferContext& c) {
  const ProcessGroup& group = ProcessGroup::Current();
  const std::vector<Argument>& parts = c.Inputs("Parts");
  const std::vector<Argument>& terms = c.Inputs("Terms");
  Require(c.OutputCount("Received") * group.size() == std::ssize(parts),
          "needs Parts in groups of one for each rank, and an output for each group");
  Require(c.OutputCount("Sums") == std::ssize(terms), "needs an output for each of Terms");
  for (int64_t i = 0; i < c.OutputCount("Received"); ++i) {
    const VarMeta& kept = parts[i * group.size() + group.rank()].meta;
    c.SetOutput("Received", {kept.kind, kept.dtype, kept.dims}, i);
  }
  for (int64_t i = 0; i < std::ssize(terms); ++i) c.SetOutput("Sums", terms[i].meta, i);
}

struct ExchangeKernel final : OpKernel {
  void Compute(KernelContext& c) const override {
    ProcessGroup& group = ProcessGroup::Current();
    std::vector<Tensor> patterns;
    TableGradients gradients;
    for (int64_t i = 0; const Argument& part : c.Inputs("Parts")) {
      if (i++ % group.size() == 0) {
        gradients.emplace_back(std::ssize(patterns), RowsForOwners());
        patterns.push_back(c.Values(part));
      }
      gradients.back().second.by_rank.push_back({c.Ids(part), c.Values(part)});
    }
    std::vector<Tensor> terms;
    for (const Argument& term : c.Inputs("Terms")) {
      const DType dtype = term.meta.dtype;
      terms.push_back(Cast(c, c.Values(term), dtype == DType::kBool ? DType::kInt32 : dtype));
    }

    const Pushed came = Push(group, c.place(), "an exchange", patterns, gradients, terms);
    for (size_t i = 0; const std::optional<SelectedRows>& rows : came.rows) {
      if (rows) c.SetRows(c.Outputs("Received")[i], rows->rows, rows->value);
      ++i;
    }
    for (size_t i = 0; i < terms.size(); ++i) {
      Argument& sum = c.Outputs("Sums")[i];
      c.Set(sum, Cast(c, came.sums[i], sum.meta.dtype));
    }
  }
};

void InferSpreadByRank(InferContext& c) {
  Dims dims{ProcessGroup::Current().size()};
  for (const int64_t size : c.Meta("X").dims) dims.Append(size);
  c.SetOutput("Out", {.dtype = c.Meta("X").dtype, .dims = dims});
}

struct SpreadByRankKernel final : OpKernel {
  void Compute(KernelContext& c) const override {
    const Tensor& own = c.Values("X");
    const Tensor out = Tensor::Zeros(c.place(), own.dtype(), c.Out("Out").meta.dims);
    CopyBytes(c.place(), out.raw_rows().row(ProcessGroup::Current().rank()), c.place(), own.raw(),
              own.bytes());
    c.Set("Out", out);
  }
};

}  // namespace

void RegisterExchange(OpRegistry& ops) {
  ops.Add("exchange", "Sends rows to their owners, and sums tensors over all ranks.")
      .Input("Parts", "Entry r of each group goes to rank r.",
             {.form = Form::kSparse, .elements = Elements::kAny, .list = true, .optional = true})
      .Input("Terms", "This rank's.", {.elements = Elements::kAny, .list = true, .optional = true})
      .Output("Received", "For each group, what has come from each rank in turn.",
              {.list = true, .optional = true})
      .Output("Sums", "One for each of Terms.", {.list = true, .optional = true})
      .Infer(InferExchange)
      .NoGrad()
      .Internal()
      .Collective()
      .KernelForAnyType<ExchangeKernel>();
  ops.Add("spread_by_rank", "Makes a term whose sum over the ranks stacks their X.")
      .Input("X", "This rank's.", {.elements = Elements::kAny})
      .Output("Out", "X at this rank's place on a new first axis, and zeros elsewhere.")
      .Infer(InferSpreadByRank)
      .NoGrad()
      .Internal()
      .KernelForAnyType<SpreadByRankKernel>();
}

}  // namespace sparsefluid::operators
