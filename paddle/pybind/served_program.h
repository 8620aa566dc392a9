// Runs a ServedProgram on Python's arrays.
#pragma once

#include "paddle/executor/served_program.h"
#include "paddle/pybind/bindings.h"

namespace sparsefluid::pybind {

using Fetched = nb::typed<nb::list, nb::any>;

// Takes the feeds and returns the fetches, both in the boundary's order. A ragged value is a tuple
// of its values and then each level's offsets. A feed may also be a Variable. The run itself does
// not hold the GIL.
Fetched RunServed(const ServedProgram& program, const nb::typed<nb::sequence, nb::any>& feeds);

void BindServedProgram(nb::module_& m);

}  // namespace sparsefluid::pybind
