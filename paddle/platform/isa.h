// The instruction sets that CPU kernels are compiled for.
#pragma once

#include <string>
#include <vector>

namespace sparsefluid {

enum class Isa { kBaseline, kAvx2, kAvx512 };

std::string ToString(Isa isa);

// What this CPU can run, the best last.
const std::vector<Isa>& SupportedIsas();

// Whether it has AVX-512 BF16 too.
bool HasBFloat16Products();

// The one that FLAGS_sparsefluid_isa names, or else the best.
Isa ActiveIsa();

}  // namespace sparsefluid
