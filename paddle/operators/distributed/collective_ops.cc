// The ops that talk to other ranks. Each takes lists, so that many can be joined into one.
#include "paddle/distributed/transfers.h"
#include "paddle/operators/common/row_moves.h"
#include "paddle/operators/distributed/by_rank.h"

namespace sparsefluid::operators {
namespace {

template <class Like>
void InferEach(InferContext& c, Like like) {
  const std::vector<Argument>& inputs = c.Inputs("X");
  Require(c.OutputCount("Out") == std::ssize(inputs), "needs an output for each input");
  for (int64_t i = 0; i < std::ssize(inputs); ++i) c.SetOutput("Out", like(i), i);
}

void InferAllReduce(InferContext& c) {
  InferEach(c, [&](int64_t i) { return c.Inputs("X")[i].meta; });
}

struct AllReduceKernel final : OpKernel {
  void Compute(KernelContext& c) const override {
    std::vector<Tensor> terms;
    for (const Argument& x : c.Inputs("X")) terms.push_back(c.Values(x));
    const std::vector<Tensor> sums = SumOverRanks(c.place(), terms);
    for (size_t i = 0; i < sums.size(); ++i) c.Set(c.Outputs("Out")[i], sums[i]);
  }
};

void InferExchange(InferContext& c) {
  InferEach(c, [&](int64_t i) -> VarMeta {
    const Argument& x = c.Inputs("X")[i];
    Require(x.meta.lod_level == 1 && (x.meta.lod == nullptr || x.meta.lod->sequence_count() ==
                                                                   ProcessGroup::Current().size()),
            x, " must have a sequence for each rank");
    return {.dtype = x.meta.dtype, .dims = x.meta.dims.With(0, kUnknown), .lod_level = 1};
  });
}

struct ExchangeKernel final : OpKernel {
  void Compute(KernelContext& c) const override {
    std::vector<std::vector<Tensor>> lists;
    for (const Argument& x : c.Inputs("X")) {
      std::vector<Tensor>& list = lists.emplace_back();
      const Counts offsets = x.meta.lod->offsets()[0];
      for (size_t rank = 0; rank + 1 < offsets.size(); ++rank) {
        list.push_back(c.Values(x).SliceRows(offsets[rank], offsets[rank + 1]));
      }
    }
    const std::vector<Received> came = Exchange(c.place(), lists);
    for (size_t i = 0; i < came.size(); ++i) {
      SetByRank(c.Outputs("Out")[i], came[i].rows, came[i].counts);
    }
  }
};

// Received rows have the height of this rank's shard.
void InferExchangeRows(InferContext& c) {
  const ProcessGroup& process_group = ProcessGroup::Current();
  Require(c.Inputs("X").size() % process_group.size() == 0,
          "needs inputs in groups of one for each rank");
  InferEach(c, [&](int64_t i) -> VarMeta {
    const VarMeta& kept = c.Inputs("X")[i - i % process_group.size() + process_group.rank()].meta;
    return {kept.kind, kept.dtype, kept.dims};
  });
}

struct ExchangeRowsKernel final : OpKernel {
  void Compute(KernelContext& c) const override {
    const int ranks = ProcessGroup::Current().size();
    const std::vector<Argument>& inputs = c.Inputs("X");
    const size_t groups = inputs.size() / ranks;
    std::vector<std::vector<Tensor>> lists(2 * groups);
    for (size_t i = 0; i < inputs.size(); ++i) {
      lists[i / ranks].push_back(c.Ids(inputs[i]));
      lists[groups + i / ranks].push_back(c.Values(inputs[i]));
    }
    const std::vector<Received> came = Exchange(c.place(), lists);
    for (size_t group = 0; group < groups; ++group) {
      SetSections({&c.Outputs("Out")[group * ranks], static_cast<size_t>(ranks)}, came[group].rows,
                  came[groups + group].rows, came[group].counts);
    }
  }
};

OpSchema& Add(OpRegistry& ops, const char* type, const char* doc, Form form) {
  return ops.Add(type, doc)
      .Input("X", "What this rank sends.", {.form = form, .elements = Elements::kAny, .list = true})
      .Output("Out", "What it receives: one for each of X.", {.list = true})
      .NoGrad()
      .Internal()
      .Collective();
}

}  // namespace

void RegisterCollectiveOps(OpRegistry& ops) {
  Add(ops, "all_reduce", "Each tensor's sum over all ranks.", Form::kDense)
      .Infer(InferAllReduce)
      .KernelForAnyType<AllReduceKernel>();
  Add(ops, "exchange", "Sequence r of each tensor goes to rank r, and one comes from it.",
      Form::kDense)
      .Infer(InferExchange)
      .KernelForAnyType<ExchangeKernel>();
  Add(ops, "exchange_selected_rows", "Entry r of each group goes to rank r, and one comes from it.",
      Form::kSparse)
      .Infer(InferExchangeRows)
      .KernelForAnyType<ExchangeRowsKernel>();
}

}  // namespace sparsefluid::operators
