// Host memory straight from the operating system, on huge pages where it is large enough: random
// access to a table is otherwise bound by address translation.
#pragma once

#include <cstddef>
#include <cstdint>

namespace sparsefluid {

inline constexpr int64_t kHugePageBytes = 2 << 20;

// Zeroed, and backed by memory only once written. Null on failure.
std::byte* TryMapPages(int64_t bytes);

// Lengthens a mapping without copying, perhaps at a new address. On failure, null and no change.
std::byte* TryGrowPages(std::byte* data, int64_t bytes, int64_t new_bytes);

// Gives back the memory of whole pages. They stay mapped, and may then read as zeros.
void DiscardPages(std::byte* data, int64_t bytes);
void UnmapPages(std::byte* data, int64_t bytes);

}  // namespace sparsefluid
