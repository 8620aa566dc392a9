#include "paddle/kernels/backend.h"

namespace sparsefluid::kernels {

const Backend& BackendFor(Place place) {
  if (!place.is_cpu()) return CudaBackend();
#ifdef __x86_64__
  const Isa isa = ActiveIsa();
  if (isa == Isa::kAvx512) return CpuBackend<Isa::kAvx512>();
  if (isa == Isa::kAvx2) return CpuBackend<Isa::kAvx2>();
#endif
  return CpuBackend<Isa::kBaseline>();
}

}  // namespace sparsefluid::kernels
