// The parts of the private module `sparsefluid._native`. Python code gives them their public form.
#pragma once

#include <nanobind/nanobind.h>
#include <nanobind/stl/map.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/set.h>
#include <nanobind/stl/shared_ptr.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/variant.h>
#include <nanobind/stl/vector.h>

namespace sparsefluid::pybind {

namespace nb = nanobind;

// For calls that take long or may wait for a lock, whose holder may be waiting for the GIL.
inline const nb::call_guard<nb::gil_scoped_release> kWithoutGil;

void BindKeys(nb::module_& m);
void BindValues(nb::module_& m);
void BindDistributed(nb::module_& m);
void BindProgram(nb::module_& m);
void BindExecutor(nb::module_& m);
void BindTables(nb::module_& m);
void BindFiles(nb::module_& m);

}  // namespace sparsefluid::pybind
