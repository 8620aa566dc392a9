#include "paddle/framework/scope.h"
#include "paddle/pybind/arrays.h"
#include "paddle/pybind/closable.h"
#include "paddle/pybind/threads.h"
#include "paddle/table/handle.h"
#include "paddle/table/snapshot.h"

namespace sparsefluid::pybind {
namespace {

using Bytes = nb::ndarray<const uint8_t, nb::ndim<2>, nb::c_contig, nb::device::cpu>;
using Object = nb::typed<nb::dict, nb::str, nb::any>;

// Calls visit(name, field) for each number in a head, under its name in a checkpoint's manifest.
template <class Head, class Visit>
void ForEachNumber(Head& head, Visit visit) {
  visit("keys", head.keys);
  visit("width", head.spec.width);
  visit("height", head.height);
  visit("min", head.spec.initializer.min);
  visit("max", head.spec.initializer.max);
  visit("seed", head.spec.initializer.seed);
  visit("min_count", head.spec.policy.min_count);
  visit("max_waiting", head.spec.policy.max_waiting);
  visit("ttl_steps", head.spec.policy.ttl_steps);
  visit("max_keys", head.spec.policy.max_keys);
  visit("time", head.counters.time);
  visit("refused", head.counters.refused);
  visit("evicted", head.counters.evicted);
  visit("erased", head.counters.erased);
  visit("states", head.states);
}

Object ToObject(const TableHead& head) {
  Object object;
  object["dtype"] = ToString(head.spec.dtype);
  object["stored_as"] = ToString(head.spec.half);
  ForEachNumber(head, [&](const char* name, const auto& field) { object[name] = field; });
  if (const auto& normal = head.spec.normal)
    object["normal"] = std::pair(normal->mean, normal->deviation);
  return object;
}

TableHead ToHead(const Object& object) {
  const auto read = [&](const char* name, auto& field) {
    Require(object.contains(name) && nb::try_cast(object[name], field), "its \"", name,
            "\" is missing or of the wrong type");
  };
  TableHead head;
  std::string dtype;
  std::string stored_as;
  read("dtype", dtype);
  read("stored_as", stored_as);
  head.spec.dtype = DTypeNamed(dtype);
  head.spec.half = HalfNamed(stored_as);
  ForEachNumber(head, read);
  if (object.contains("normal")) {
    std::pair<double, double> normal;
    read("normal", normal);
    head.spec.normal = PortableNormal{normal.first, normal.second, head.spec.initializer.seed};
  }
  return head;
}

// The arrays last for the call.
void ForEachPiece(const TableSaver& saver, bool only_changes, const nb::callable& write) {
  const nb::gil_scoped_release release;
  saver.ForEachPiece(only_changes, [&](const TablePiece& piece) {
    const nb::gil_scoped_acquire acquire;
    nb::dict arrays;
    for (const auto& [name, array] : piece.arrays) {
      const nb::capsule owner(new TablePiece::Array(array), [](void* held) noexcept {
        delete static_cast<TablePiece::Array*>(held);
      });
      arrays[name.c_str()] = nb::ndarray<nb::numpy, uint8_t>(
          array.memory.get(),
          {static_cast<size_t>(piece.rows), static_cast<size_t>(array.row_bytes)}, owner);
    }
    CallingPython([&] { write(arrays, piece.first_partition, piece.last_partition); });
  });
}

void BindHandle(nb::module_& m) {
  nb::class_<TableStats>(m, "TableStats")
      .def_ro("keys", &TableStats::keys)
      .def_ro("bytes", &TableStats::bytes)
      .def_ro("inserted", &TableStats::inserted)
      .def_ro("refused", &TableStats::refused)
      .def_ro("evicted", &TableStats::evicted)
      .def_ro("erased", &TableStats::erased)
      .def_ro("steps", &TableStats::steps);
  nb::class_<TableHandle>(m, "TableHandle")
      .def("__init__",
           [](TableHandle* self, const Variable& variable) {
             new (self) TableHandle(Read(variable).table());
           })
      .def_prop_ro("width", &TableHandle::width)
      .def_prop_ro("dtype", [](const TableHandle& self) { return ToString(self.dtype()); })
      .def("size", &TableHandle::size, kWithoutGil)
      .def("stats", &TableHandle::Stats, kWithoutGil)
      .def("present", &TableHandle::Present, kWithoutGil)
      .def("look_up", &TableHandle::LookUp, kWithoutGil)
      .def("assign", &TableHandle::Assign, kWithoutGil)
      .def("erase", &TableHandle::Erase, kWithoutGil);
  nb::class_<TableHandle::Chunks>(m, "TableChunks")
      .def(nb::init<const TableHandle&, int64_t>(), kWithoutGil)
      .def(
          "next",
          [](TableHandle::Chunks& self) {
            const SelectedRows chunk = self.Next();
            return chunk.count() > 0 ? std::optional(std::pair(chunk.rows, chunk.value))
                                     : std::nullopt;
          },
          kWithoutGil);
}

void BindCheckpointParts(nb::module_& m) {
  m.attr("piece_bytes") = kPieceBytes;
  m.attr("use_bits") = TableCounters::kUseBits;
  m.def("new_table", [](Place place, const Object& head) {
    return Variable(std::make_shared<Table>(place, ToHead(head).spec));
  });

  nb::enum_<Purpose>(m, "Purpose")
      .value("SAVING", Purpose::kSaving)
      .value("LOADING", Purpose::kLoading);
  BindClosable<ScopeLock>(m, "ScopeLock")
      .def(
          "__init__",
          [](Closable<ScopeLock>* self, const Scope& scope, Purpose purpose,
             const std::vector<Variable*>& variables) {
            new (self)
                Closable<ScopeLock>{std::make_unique<ScopeLock>(scope.locks(), purpose, variables)};
          },
          kWithoutGil);

  nb::class_<TableSaver>(m, "TableSaver")
      .def(
          "__init__",
          [](TableSaver* self, const Variable& variable) {
            new (self) TableSaver(variable.table());
          },
          kWithoutGil)
      .def("head", [](const TableSaver& self) { return ToObject(self.head()); })
      .def("baseline", &TableSaver::baseline)
      .def("for_each_piece", ForEachPiece)
      .def("mark_saved", &TableSaver::MarkSaved, kWithoutGil);

  using Loader = Closable<TableLoader>;
  BindClosable<TableLoader>(m, "TableLoader")
      .def("__init__",
           [](Loader* self, const Variable& variable, const Object& object, int64_t most_keys) {
             const TableHead head = ToHead(object);
             const nb::gil_scoped_release release;
             new (self) Loader{std::make_unique<TableLoader>(variable.table(), head, most_keys)};
           })
      .def("start", [](const Loader& self) { self.get().Start(); })
      .def("add",
           [](const Loader& self, const std::map<std::string, Bytes>& arrays) {
             TablePiece::Views piece;
             for (const auto& [name, array] : arrays) {
               piece[name] = {reinterpret_cast<const std::byte*>(array.data()),
                              array.shape_ptr()[0], array.shape_ptr()[1]};
             }
             const nb::gil_scoped_release release;
             self.get().Add(piece);
           })
      .def("finish", [](const Loader& self, const std::string& checkpoint) {
        self.get().Finish(checkpoint);
      });
}

}  // namespace

void BindTables(nb::module_& m) {
  BindHandle(m);
  BindCheckpointParts(m);
}

}  // namespace sparsefluid::pybind
