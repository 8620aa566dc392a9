// A Communicator that calls an object in Python, so that we can use torch.distributed without
// linking to it. python/sparsefluid/distributed/_torch_transport.py has its methods.
#pragma once

#include <memory>

#include "paddle/distributed/communicator.h"
#include "paddle/pybind/bindings.h"

namespace sparsefluid::pybind {

// Call it with the GIL. The result's calls take the GIL themselves.
std::unique_ptr<Communicator> CommunicatorOf(nb::object transport);

}  // namespace sparsefluid::pybind
