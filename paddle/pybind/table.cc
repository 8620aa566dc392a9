#include "paddle/pybind/threads.h"
#include "paddle/table/handle.h"
#include "paddle/table/store.h"

namespace sparsefluid::pybind {

void BindTables(nb::module_& m) {
  nb::class_<TableStats>(m, "TableStats")
      .def_ro("keys", &TableStats::keys)
      .def_ro("bytes", &TableStats::bytes)
      .def_ro("inserted", &TableStats::inserted)
      .def_ro("refused", &TableStats::refused)
      .def_ro("evicted", &TableStats::evicted)
      .def_ro("erased", &TableStats::erased)
      .def_ro("steps", &TableStats::steps);
  nb::class_<CacheStats>(m, "CacheStats")
      .def_ro("hits", &CacheStats::hits)
      .def_ro("misses", &CacheStats::misses)
      .def_ro("resident", &CacheStats::resident)
      .def_ro("spilled", &CacheStats::spilled)
      .def_ro("bytes_read", &CacheStats::bytes_read)
      .def_ro("bytes_written", &CacheStats::bytes_written)
      .def_ro("spilled_bytes", &CacheStats::spilled_bytes);
  m.def("bytes_named", [](const std::string& text) { return BytesNamed(text); });
  nb::class_<TableHandle>(m, "TableHandle")
      .def("__init__",
           [](TableHandle* self, const Variable& variable) {
             new (self) TableHandle(Read(variable).store());
           })
      .def_prop_ro("width", &TableHandle::width)
      .def_prop_ro("dtype", [](const TableHandle& self) { return ToString(self.dtype()); })
      .def("size", &TableHandle::size, kWithoutGil)
      .def("stats", &TableHandle::Stats, kWithoutGil)
      .def("cache_stats", &TableHandle::Cache, kWithoutGil)
      .def("counts", &TableHandle::Counts, kWithoutGil)
      .def("last_uses", &TableHandle::LastUses, kWithoutGil)
      .def("prefetch", &TableHandle::Prefetch, kWithoutGil)
      .def("drop_optimizer_state", &TableHandle::DropOptimizerState, kWithoutGil)
      .def("take_back_step", &TableHandle::TakeBackStep, kWithoutGil)
      .def("forget_waiting", &TableHandle::ForgetWaiting, kWithoutGil)
      .def("empty_cache", &TableHandle::EmptyCache, kWithoutGil)
      .def("require_room_for_rows", &TableHandle::RequireRoomForRows, kWithoutGil)
      .def("present", &TableHandle::Present, kWithoutGil)
      .def("look_up", &TableHandle::LookUp, kWithoutGil)
      .def(
          "find",
          [](const TableHandle& self, const Tensor& keys) {
            const SelectedRows found = self.Find(keys);
            return std::pair(found.rows, found.value);
          },
          kWithoutGil)
      .def("assign", &TableHandle::Assign, kWithoutGil)
      .def("erase", &TableHandle::Erase, kWithoutGil);
}

}  // namespace sparsefluid::pybind
