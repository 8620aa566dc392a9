#include "paddle/testing/op_tester.h"

#include <nanobind/stl/tuple.h>

#include "paddle/framework/schema/op_registry.h"
#include "paddle/pybind/bindings.h"

namespace sparsefluid::pybind {
namespace {

// Each has a slot, a name, and a value that is in no scope.
using TestOperands = std::vector<std::tuple<std::string, std::string, Variable>>;

void ConstructTester(OpTester* self, const std::string& type, const TestOperands& inputs,
                     const TestOperands& outputs, const std::map<std::string, nb::object>& attrs) {
  OpTester tester(type);
  for (const auto& [slot, name, value] : inputs) {
    value.tensor() ? tester.Input(slot, *value.tensor(), name)
                   : tester.Input(slot, value.ReadSelectedRows(), name);
  }
  for (const auto& [slot, name, value] : outputs) {
    value.tensor() ? tester.Output(slot, *value.tensor(), name)
                   : tester.Output(slot, value.ReadSelectedRows(), name);
  }
  for (const auto& [name, value] : attrs) {
    if (OpRegistry::Global().Get(type).IsIgnored(name)) continue;
    Attribute attribute;
    if (!nb::try_cast(value, attribute))
      Fail(type, ": ", name, " cannot be ", nb::repr(value).c_str());
    tester.Attr(name, attribute);
  }
  new (self) OpTester(std::move(tester));
}

}  // namespace

void BindOpTester(nb::module_& m) {
  using Names = std::vector<std::string>;
  using Places = std::vector<Place>;
  BindException<Mismatch>(m, "Mismatch", PyExc_AssertionError);
  nb::class_<OpTester>(m, "OpTester")
      .def("__init__", ConstructTester)
      .def(
          "check_output",
          [](const OpTester& self, const Places& places, double absolute, bool equal_nan) {
            self.CheckOutput({.absolute = absolute, .equal_nan = equal_nan, .places = places});
          },
          kWithoutGil)
      .def(
          "check_gradient",
          [](const OpTester& self, const Places& places, const Names& inputs, const Names& outputs,
             double step, double tolerance, int64_t most_numbers) {
            self.CheckGradient({inputs, outputs, {}, step, tolerance, most_numbers, places});
          },
          kWithoutGil)
      .def(
          "gradients",
          [](const OpTester& self, Place place, const Names& inputs, const Names& outputs,
             const std::vector<Tensor>& weights) {
            return self.Gradients(place, {inputs, outputs, weights});
          },
          kWithoutGil)
      .def(
          "run",
          [](const OpTester& self, Place place) {
            std::map<std::string, std::vector<Variable>> by_slot;
            for (const auto& [slot, name, value] : self.Run(place)) by_slot[slot].push_back(value);
            return by_slot;
          },
          kWithoutGil)
      .def("places", &OpTester::Places);
}

}  // namespace sparsefluid::pybind
