// Refuses host memory that could be mapped but not filled. The kernel grants a mapping whatever a
// container's limit, and kills the process later, when a page is first written.
//
// All calls are thread-safe.
#pragma once

#include <cstddef>
#include <cstdint>

namespace sparsefluid {

// Returns whether the process can fill `bytes` more, beside the reserved pages that are not yet
// written, and still leave `margin` spare. It asks the system only once for every few megabytes.
bool CanFill(int64_t bytes, int64_t margin);

// Records a mapping that will be filled over time, from its start. It replaces `old`, if not null.
void NoteReserved(std::byte* old, std::byte* data, int64_t bytes);
// Call it before the mapping goes.
void ForgetReserved(std::byte* data);

}  // namespace sparsefluid
