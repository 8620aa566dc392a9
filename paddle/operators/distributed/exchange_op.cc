#include "paddle/distributed/push.h"
#include "paddle/operators/distributed/in_flight.h"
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

  const std::vector<Argument>& rows = c.Inputs("Rows");
  Require(c.Inputs("Keys").size() == rows.size() && c.Inputs("Asked").size() == rows.size() &&
              c.OutputCount("Returned") == std::ssize(rows),
          "needs Keys, Asked and an output for each of Rows");
  for (int64_t i = 0; i < std::ssize(rows); ++i) {
    const Dims dims = rows[i].meta.dims.With(0, c.Inputs("Asked")[i].meta.dims[0]);
    c.SetOutput("Returned", {.dtype = rows[i].meta.dtype, .dims = dims}, i);
  }
  Require(!c.Attr<bool>("in_flight") || (parts.empty() && rows.empty()),
          "only Terms can be left in flight");
}

std::vector<Asked> AskedIn(const Argument& keys) {
  const auto joined = std::make_shared<const JoinedKeys>(JoinedKeys{KernelContext::Values(keys)});
  const LoD::Levels lengths = keys.meta.lod->lengths();
  std::vector<Asked> by_rank;
  for (int64_t first = 0; const int64_t count : lengths.at(0)) {
    by_rank.push_back({joined, first, count});
    first += count;
  }
  return by_rank;
}

struct ExchangeKernel final : OpKernel {
  void Compute(KernelContext& c) const override {
    std::vector<Tensor> terms;
    for (const Argument& term : c.Inputs("Terms")) {
      const DType dtype = term.meta.dtype;
      terms.push_back(Cast(c, c.Values(term), dtype == DType::kBool ? DType::kInt32 : dtype));
    }
    const std::vector<Tensor> sums =
        c.Attr<bool>("in_flight")
            ? SumOverRanks(ProcessGroup::Current(), c.place(), "a sum", terms, CompletionOf(c))
            : PushWith(c, terms);
    for (size_t i = 0; i < terms.size(); ++i) {
      Argument& sum = c.Outputs("Sums")[i];
      c.Set(sum, Cast(c, sums[i], sum.meta.dtype));
    }
  }

  // Sets the outputs of Rows and Parts, whose tables are numbered in that order. Returns the sums.
  static std::vector<Tensor> PushWith(KernelContext& c, const std::vector<Tensor>& terms) {
    ProcessGroup& group = ProcessGroup::Current();
    std::vector<Tensor> patterns;
    TableGradients gradients;
    std::vector<std::vector<Asked>> asked;  // By table, and then by rank.
    for (const Argument& rows : c.Inputs("Rows")) {
      const int64_t table = std::ssize(patterns);
      const Argument& keys = c.Inputs("Keys")[table];
      patterns.push_back(c.Values(rows));
      gradients.emplace_back(table,
                             ByOwner(c.Values(keys), c.Values(rows), keys.meta.lod->lengths()[0]));
      gradients.back().second.ticket = Ticket{0, table};
      asked.push_back(AskedIn(c.Inputs("Asked")[table]));
    }
    for (int64_t i = 0; const Argument& part : c.Inputs("Parts")) {
      if (i++ % group.size() == 0) {
        gradients.emplace_back(std::ssize(patterns), RowsForOwners());
        patterns.push_back(c.Values(part));
      }
      gradients.back().second.by_rank.push_back({c.Ids(part), c.Values(part)});
    }
    const auto recall = [&](int rank, Ticket ticket) { return asked.at(ticket.request).at(rank); };

    const Pushed came = Push(group, c.place(), "an exchange", patterns, gradients, recall, terms);
    for (size_t i = 0; i < came.tables.size(); ++i) {
      const PushedRows table = came.tables[i].value_or(PushedRows());
      if (i < asked.size()) {
        c.Set(c.Outputs("Returned")[i], table.rows);
      } else {
        c.SetRows(c.Outputs("Received")[i - asked.size()], table.keys, table.rows);
      }
    }
    return came.sums;
  }
};

void InferAwaitTransfers(InferContext& c) {
  const std::vector<Argument>& coming = c.Inputs("X");
  Require(c.OutputCount("Out") == std::ssize(coming), "needs an output for each of X");
  for (int64_t i = 0; i < std::ssize(coming); ++i) c.SetOutput("Out", coming[i].meta, i);
}

struct AwaitTransfersKernel final : OpKernel {
  void Compute(KernelContext& c) const override {
    ProcessGroup::Current().FinishTransfers();
    for (size_t i = 0; Argument & out : c.Outputs("Out")) c.Set(out, c.Values(c.Inputs("X")[i++]));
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
  const InputRules ids{.elements = Elements::kIds, .list = true, .optional = true};
  OpSchema& exchange =
      ops.Add("exchange", "Sends rows to their owners, and sums tensors over all ranks.")
          .Input(
              "Parts", "Entry r of each group goes to rank r.",
              {.form = Form::kSparse, .elements = Elements::kAny, .list = true, .optional = true})
          .Input("Terms", "This rank's.",
                 {.elements = Elements::kAny, .list = true, .optional = true})
          .Input("Rows",
                 "For some pulls, a row for each key, from sum_by_key. No keys go with them.",
                 {.elements = Elements::kAny, .rank = 2, .list = true, .optional = true})
          .Input("Keys", "Of each of those pulls, from route_ids.", ids)
          .Input("Asked", "Of each, from pull_rows.", ids)
          .Output("Returned", "For each, a row for each key of Asked.",
                  {.list = true, .optional = true})
          .Output("Received", "For each group, what has come from each rank in turn.",
                  {.list = true, .optional = true})
          .Output("Sums", "One for each of Terms.", {.list = true, .optional = true})
          .Infer(InferExchange)
          .NoGrad()
          .Internal()
          .Collective()
          .KernelForAnyType<ExchangeKernel>();
  AddInFlight(exchange);
  ops.Add("await_transfers", "Waits for what other ops have left in flight.")
      .Input("X", "Their outputs.", {.elements = Elements::kAny, .list = true})
      .Output("Out", "The same, complete.", {.list = true})
      .Infer(InferAwaitTransfers)
      .NoGrad()
      .Internal()
      .Collective()
      .KernelForAnyType<AwaitTransfersKernel>();
  ops.Add("spread_by_rank", "Makes a term whose sum over the ranks stacks their X.")
      .Input("X", "This rank's.", {.elements = Elements::kAny})
      .Output("Out", "X at this rank's place on a new first axis, and zeros elsewhere.")
      .Infer(InferSpreadByRank)
      .NoGrad()
      .Internal()
      .KernelForAnyType<SpreadByRankKernel>();
}

}  // namespace sparsefluid::operators
