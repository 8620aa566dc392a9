#include "paddle/distributed/sharded_tables.h"

#include <nanobind/stl/pair.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/tuple.h>

#include "paddle/framework/shard.h"
#include "paddle/pybind/bindings.h"

namespace sparsefluid::pybind {
namespace {

// The variables are in no scope.
Shards TablesIn(const std::vector<Variable>& variables) {
  Shards tables;
  for (const Variable& variable : variables) tables.push_back(variable.table());
  return tables;
}

std::vector<Tensor> OrUndefined(const std::vector<std::optional<Tensor>>& tensors) {
  std::vector<Tensor> plain;
  plain.reserve(tensors.size());
  for (const std::optional<Tensor>& tensor : tensors) plain.push_back(tensor.value_or(Tensor()));
  return plain;
}

void ConstructLookups(TableLookups* self, const Variable& table, bool grows,
                      const std::vector<std::tuple<Variable, int, std::optional<Tensor>>>& batches,
                      std::optional<int64_t> padding) {
  new (self) TableLookups{table.store(), grows, {}, {padding.has_value(), padding.value_or(0)}};
  for (const auto& [keys, pooling, weights] : batches) {
    self->batches.push_back(
        {*keys.tensor(), static_cast<kernels::Pooling>(pooling), weights.value_or(Tensor())});
  }
}

// A call's routed keys, its Topic, and whether it wants slots.
using Asking = std::tuple<const RoutedLookups*, int64_t, bool, int64_t, bool>;

std::optional<std::vector<Reply>> PullAll(ProcessGroup& group, const std::vector<Variable>& tables,
                                          std::string_view intent, const std::vector<Asking>& calls,
                                          PullMemory& memory, bool remembers) {
  const Shards shards = TablesIn(tables);
  std::vector<Request> requests;
  for (const auto& [lookups, table, grows, order, wants_slots] : calls) {
    const TableSpec& spec = shards.at(table)->spec();
    requests.push_back(
        {{table, grows ? 1 : 0, order}, lookups->route(), spec.dtype, spec.width, wants_slots});
  }
  return PullFrom(group, shards, intent, requests, memory, remembers);
}

// A table's number, a call in it, and the gradients of the call's results.
using CallGradients = std::tuple<int64_t, PulledCall, std::vector<std::optional<Tensor>>>;
// A table's number, and its PushedRows.
using Arrived = std::tuple<int64_t, Tensor, Tensor, std::optional<Tensor>, uint64_t>;

std::vector<Arrived> PushAll(ProcessGroup& group, const std::vector<Variable>& tables,
                             const std::vector<CallGradients>& calls, const PullMemory& memory) {
  std::vector<PulledGradients> gradients;
  gradients.reserve(calls.size());
  for (const auto& [table, call, of_results] : calls) {
    gradients.push_back({table, call.first, call.second, OrUndefined(of_results)});
  }
  std::vector<Arrived> arrived;
  for (int64_t table = 0; const auto& came : PushTo(group, TablesIn(tables), gradients, memory)) {
    if (came) {
      const auto slots = came->slots.defined() ? std::optional(came->slots) : std::nullopt;
      arrived.emplace_back(table, came->keys, came->rows, slots, came->layout);
    }
    ++table;
  }
  return arrived;
}

}  // namespace

void BindShardedTables(nb::module_& m) {
  nb::class_<TableLookups>(m, "Lookups")
      .def("__init__", ConstructLookups, nb::arg("table"), nb::arg("grows"), nb::arg("batches"),
           nb::arg("padding").none());

  nb::class_<Reply>(m, "Reply").def("without_rows", [](const Reply& reply) {
    return Reply{.slots = reply.slots, .ticket = reply.ticket};
  });
  const nb::class_<RoutedLookups> opaque(m, "RoutedLookups");
  nb::class_<PullMemory>(m, "PullMemory").def(nb::init<>());
  m.def("route", RouteAll, kWithoutGil);
  m.def("pull", PullAll, kWithoutGil);
  m.def("pool_pulled", PoolAll, kWithoutGil);
  m.def("push", PushAll, kWithoutGil);
  m.def(
      "keep_own_keys",
      [](const ProcessGroup& group, const Variable& table) {
        const Shard own = ShardOf(0, group.rank(), group.size());
        return table.table()->KeepPartitions(own.begin, own.end);
      },
      kWithoutGil);
  m.def(
      "divide",
      [](ProcessGroup& group, const Variable& table) {
        return Variable(Divide(group, table.table()));
      },
      kWithoutGil);
}

}  // namespace sparsefluid::pybind
