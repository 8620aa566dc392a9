#include "paddle/distributed/transfers.h"
#include "paddle/operators/common/row_moves.h"
#include "paddle/operators/op.h"

namespace sparsefluid::operators {
namespace {

// Received rows have the height of this rank's shard.
void InferExchange(InferContext& c) {
  const ProcessGroup& group = ProcessGroup::Current();
  const std::vector<Argument>& parts = c.Inputs("Parts");
  const std::vector<Argument>& terms = c.Inputs("Terms");
  Require(parts.size() % group.size() == 0, "needs Parts in groups of one for each rank");
  Require(
      c.OutputCount("Received") == std::ssize(parts) && c.OutputCount("Sums") == std::ssize(terms),
      "needs an output for each input");
  for (int64_t i = 0; i < std::ssize(parts); ++i) {
    const VarMeta& kept = parts[i - i % group.size() + group.rank()].meta;
    c.SetOutput("Received", {kept.kind, kept.dtype, kept.dims}, i);
  }
  for (int64_t i = 0; i < std::ssize(terms); ++i) c.SetOutput("Sums", terms[i].meta, i);
}

struct ExchangeKernel final : OpKernel {
  void Compute(KernelContext& c) const override {
    ProcessGroup& group = ProcessGroup::Current();
    const size_t ranks = group.size();
    const std::vector<Argument>& parts = c.Inputs("Parts");
    const size_t groups = parts.size() / ranks;
    std::vector<std::vector<Tensor>> lists(2 * groups);
    for (size_t i = 0; i < parts.size(); ++i) {
      lists[i / ranks].push_back(c.Ids(parts[i]));
      lists[groups + i / ranks].push_back(c.Values(parts[i]));
    }
    std::vector<Tensor> terms;
    for (const Argument& term : c.Inputs("Terms")) terms.push_back(c.Values(term));

    const Exchanged came = Exchange(group, c.place(), lists, terms);
    for (size_t i = 0; i < groups; ++i) {
      SetSections({&c.Outputs("Received")[i * ranks], ranks}, came.lists[i].rows,
                  came.lists[groups + i].rows, came.lists[i].counts);
    }
    for (size_t i = 0; i < terms.size(); ++i) c.Set(c.Outputs("Sums")[i], came.sums[i]);
  }
};

}  // namespace

void RegisterExchange(OpRegistry& ops) {
  ops.Add("exchange", "Sends rows to their owners, and sums tensors over all ranks.")
      .Input("Parts", "Entry r of each group goes to rank r.",
             {.form = Form::kSparse, .elements = Elements::kAny, .list = true, .optional = true})
      .Input("Terms", "This rank's.", {.elements = Elements::kAny, .list = true, .optional = true})
      .Output("Received", "Entry r of each group is from rank r.", {.list = true, .optional = true})
      .Output("Sums", "One for each of Terms.", {.list = true, .optional = true})
      .Infer(InferExchange)
      .NoGrad()
      .Internal()
      .Collective()
      .KernelForAnyType<ExchangeKernel>();
}

}  // namespace sparsefluid::operators
