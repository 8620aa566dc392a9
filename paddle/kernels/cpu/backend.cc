#include "paddle/kernels/backend_parts.h"

namespace sparsefluid::kernels {

template <>
const Backend& CpuBackend<Isa::SPARSEFLUID_ISA>() {
  return cpu::Assembled();
}

}  // namespace sparsefluid::kernels
