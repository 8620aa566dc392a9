// Each of the op's lists has an entry for every request, or for those that its flags pick out.
#include <map>

#include "paddle/distributed/pull.h"
#include "paddle/operators/common/found_rows.h"
#include "paddle/operators/distributed/in_flight.h"
#include "paddle/operators/op.h"
#include "paddle/tensor/index_lists.h"

namespace sparsefluid::operators {
namespace {

bool IsFlagged(const OpContext& c, Key flags, size_t request) {
  return c.Attr<std::vector<int32_t>>(flags).at(request) != 0;
}

std::vector<const Argument*> TablesOf(const OpContext& c) {
  std::vector<const Argument*> tables;
  size_t growing = 0;
  for (size_t i = 0; i < c.Inputs("Keys").size(); ++i) {
    tables.push_back(IsFlagged(c, "grows", i) ? &c.Inputs("Growing").at(growing++)
                                              : &c.Inputs("W").at(i - growing));
  }
  return tables;
}

void InferPullRows(InferContext& c) {
  const std::vector<const Argument*> tables = TablesOf(c);
  for (int64_t i = 0; i < std::ssize(tables); ++i) {
    const VarMeta& table = tables[i]->meta;
    c.SetOutput("Rows", {.dtype = table.dtype, .dims = {kUnknown, table.dims[1]}}, i);
    c.SetOutput("Asked", {.dtype = DType::kInt64, .dims = {kUnknown}, .lod_level = 1}, i);
    c.SetOutput("Slots", {.dtype = DType::kInt64, .dims = {kUnknown}}, i);
  }
}

// Of the ranks that all ask for the same ids, only the last says that it uses them. The positions
// that the others give then start at 0 in the joined batch too.
void CountOnce(Route& route) {
  const ProcessGroup& group = ProcessGroup::Current();
  if (group.rank() == group.size() - 1) return;
  route.positions = Tensor::ShapeOnly(DType::kInt64, {0});
  route.occurrences = Tensor::Zeros(route.keys.place(), DType::kInt64, route.occurrences.dims());
}

struct PullRowsKernel final : OpKernel {
  void Compute(KernelContext& c) const override {
    const std::vector<const Argument*> tables = TablesOf(c);
    std::vector<Request> requests;
    std::map<const Variable*, int64_t> numbers;  // A table has that of its first request.
    for (size_t tallied = 0; const Argument& keys : c.Inputs("Keys")) {
      const size_t i = requests.size();
      Route route{c.Values(keys), keys.meta.lod->lengths()[0]};
      if (IsFlagged(c, "tallies", i)) {
        route.positions =
            Tensor::ShapeOnly(DType::kInt64, c.Inputs("Positions").at(tallied).meta.dims);
        route.occurrences = c.Values(c.Inputs("Occurrences").at(tallied));
        route.last_seen = c.Values(c.Inputs("LastSeen").at(tallied++));
        if (IsFlagged(c, "replicated", i)) CountOnce(route);
      }
      const int64_t table = numbers.try_emplace(tables[i]->variable, i).first->second;
      requests.push_back({{.table = table, .lookup = static_cast<int64_t>(i)},
                          route,
                          tables[i]->meta.dtype,
                          tables[i]->meta.dims[1]});
    }
    const auto answer = [&](const Topic& topic, const Tensor& keys, const UseCounts& use_counts) {
      try {
        return AnswerFrom(c, *tables.at(topic.lookup), topic.lookup, keys, use_counts);
      } catch (const Error& error) {
        throw PartError(topic.lookup, error);
      }
    };
    const Pulled pulled =
        Pull(ProcessGroup::Current(), c.place(), "a lookup", requests, answer, CompletionOf(c))
            .value_or(Pulled());
    for (size_t i = 0; i < pulled.replies.size(); ++i) {
      Counts counts;
      for (const std::vector<Asked>& of_rank : pulled.asked) counts.push_back(of_rank.at(i).count);
      const JoinedKeys& asked = *pulled.asked[0][i].joined;
      c.Outputs("Rows")[i].held = LoDTensor(pulled.replies[i].rows);
      c.Outputs("Asked")[i].held = LoDTensor(asked.keys, LoD::FromLengths({counts}));
      c.Outputs("Slots")[i].held = LoDTensor(asked.slots.defined() ? asked.slots : asked.keys);
    }
  }

  static Reply AnswerFrom(const KernelContext& c, const Argument& table, size_t i,
                          const Tensor& keys, const UseCounts& use_counts) {
    Store* const store = StoreIn(table);
    if (store == nullptr) return {StoredRows(c.Values(table)).Gather(Items(keys))};
    if (IsFlagged(c, "grows", i)) {
      const Uniform initializer{c.Attr<std::vector<double>>("min").at(i),
                                c.Attr<std::vector<double>>("max").at(i),
                                c.Attr<std::vector<int32_t>>("seed").at(i)};
      return LookUpAsOwner(*store, keys, initializer, use_counts);
    }
    Reply reply = LookUpAsOwner(*store, keys, std::nullopt, {});
    if (!IsFlagged(c, "needs_keys", i)) return reply;
    const IndexLists lists(c.place());
    const Tensor absent = lists.Where(
        kernels::IsAbsent{Items(keys).data, {}, Items(reply.slots).data}, 0, keys.numel());
    if (absent.numel() == 0) return reply;
    Fail("Ids has ", lists.Take(keys, absent).ToVector<int64_t>()[0], ", but \"", table.name,
         "\" has no such key");
  }
};

}  // namespace

void RegisterPullRows(OpRegistry& ops) {
  const InputRules ids{.elements = Elements::kIds, .list = true, .optional = true};
  InputRules table{.form = Form::kDenseOrTable,
                   .elements = Elements::kAny,
                   .rank = 2,
                   .list = true,
                   .optional = true};
  InputRules growing = table;
  growing.changed = true;
  InputRules shape = ids;
  shape.shape_only = true;
  OpSchema& schema =
      ops.Add("pull_rows", "Sends routed keys to their owners, and gets their rows.")
          .Input("Keys", "Each request's, from route_ids.",
                 {.elements = Elements::kIds, .list = true})
          .Input("W", "This rank's shard, for each request that only reads.", table)
          .Input("Growing", "The same, for each that adds keys.", growing)
          .Input("Positions", "For each request that tallies, from route_ids.", shape)
          .Input("Occurrences", "Likewise.", ids)
          .Input("LastSeen", "Likewise.", ids)
          .Output("Rows", "One for each of a request's keys.", {.list = true})
          .Output("Asked", "The keys that this rank was asked for, as a sequence for each rank.",
                  {.list = true})
          .Output("Slots", "Where in its shard it found them.", {.list = true})
          .Attr("grows", std::vector<int32_t>(), "Whether a request adds missing keys.")
          .Attr("needs_keys", std::vector<int32_t>(), "Whether a missing key is an error.")
          .Attr("tallies", std::vector<int32_t>(), "Whether the owner is told of each key's uses.")
          .Attr("replicated", std::vector<int32_t>(), "Whether every rank tallies the same ids.")
          .Attr("min", std::vector<double>(), "Of a request's new rows.")
          .Attr("max", std::vector<double>(), "Likewise.")
          .Attr("seed", std::vector<int32_t>(), "Likewise.")
          .Infer(InferPullRows)
          .NoGrad()
          .Internal()
          .Collective()
          .KernelForAnyType<PullRowsKernel>();
  AddInFlight(schema);
}

}  // namespace sparsefluid::operators
