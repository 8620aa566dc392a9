#include "paddle/platform/isa.h"

#include "paddle/base/error.h"
#include "paddle/platform/flags.h"

namespace sparsefluid {

std::string ToString(Isa isa) {
  return isa == Isa::kAvx512 ? "avx512" : isa == Isa::kAvx2 ? "avx2" : "baseline";
}

const std::vector<Isa>& SupportedIsas() {
  // Never destroyed, since other threads may run kernels while the process exits.
  static const auto& supported = *new std::vector<Isa>([] {
    std::vector<Isa> found = {Isa::kBaseline};
#ifdef __x86_64__
    // These are the features that cmake/instruction_sets.cmake turns on.
    if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma") &&
        __builtin_cpu_supports("bmi") && __builtin_cpu_supports("bmi2")) {
      found.push_back(Isa::kAvx2);
      if (__builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512dq") &&
          __builtin_cpu_supports("avx512vl") && __builtin_cpu_supports("avx512bw")) {
        found.push_back(Isa::kAvx512);
      }
    }
#endif
    return found;
  }());
  return supported;
}

bool HasBFloat16Products() {
#ifdef __x86_64__
  return __builtin_cpu_supports("avx512bf16");
#else
  return false;
#endif
}

Isa ActiveIsa() {
  const std::string& wanted = flags::isa();
  if (wanted.empty()) return SupportedIsas().back();
  for (const Isa isa : SupportedIsas()) {
    if (ToString(isa) == wanted) return isa;
  }
  Fail("FLAGS_sparsefluid_isa is \"", wanted, "\", but this CPU runs only ", Join(SupportedIsas()));
}

}  // namespace sparsefluid
