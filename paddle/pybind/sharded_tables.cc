#include "paddle/distributed/sharded_tables.h"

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

void ConstructRequest(Request* self, const RoutedLookups& lookups, const Variable& table,
                      int64_t number, bool grows, int64_t lookup, bool wants_slots) {
  const TableSpec& spec = table.table()->spec();
  new (self) Request{
      {number, grows ? 1 : 0, lookup}, lookups.route(), spec.dtype, spec.width, wants_slots};
}

}  // namespace

void BindShardedTables(nb::module_& m) {
  nb::class_<TableLookups>(m, "Lookups")
      .def("__init__", ConstructLookups, nb::arg("table"), nb::arg("grows"), nb::arg("batches"),
           nb::arg("padding").none());

  nb::class_<Reply>(m, "Reply").def("without_rows", [](const Reply& reply) {
    return Reply{{}, reply.slots};
  });
  const nb::class_<RowsForOwners> opaque(m, "RowsForOwners");
  nb::class_<RoutedLookups>(m, "RoutedLookups")
      .def(nb::init<TableLookups, int, bool>(), kWithoutGil)
      .def("pool", &RoutedLookups::Pool, kWithoutGil)
      .def(
          "gradient",
          [](const RoutedLookups& self, const std::vector<std::optional<Tensor>>& of_results,
             const Reply& reply) { return self.Gradient(OrUndefined(of_results), reply.slots); },
          kWithoutGil);
  nb::class_<Request>(m, "Request").def("__init__", ConstructRequest);

  m.def(
      "pull",
      [](ProcessGroup& group, const std::vector<Variable>& shards, std::string_view intent,
         const std::vector<Request>& requests) {
        return PullFrom(group, TablesIn(shards), intent, requests);
      },
      kWithoutGil);
  m.def(
      "push",
      [](ProcessGroup& group, const std::vector<Variable>& shards,
         const TableGradients& gradients) {
        std::vector<std::optional<Variable>> received;
        for (const auto& rows : PushTo(group, TablesIn(shards), gradients))
          received.emplace_back(rows);
        return received;
      },
      kWithoutGil);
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
