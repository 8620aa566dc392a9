// For C++ objects that hold a lock or a setting while they live.
#pragma once

#include <memory>

#include "paddle/base/error.h"
#include "paddle/pybind/bindings.h"

namespace sparsefluid::pybind {

// Python ends these objects' lives by a call, on the thread that began them.
template <class T>
struct Closable {
  std::unique_ptr<T> open;

  T& get() const {
    Require(open != nullptr, "it has been closed");
    return *open;
  }
};

template <class T>
nb::class_<Closable<T>> BindClosable(nb::module_& m, const char* name) {
  return nb::class_<Closable<T>>(m, name).def("close",
                                              [](Closable<T>& self) { self.open.reset(); });
}

}  // namespace sparsefluid::pybind
