// Reads parts of a file from the system's page cache, many in one system call.
//
// The file is not mapped, though that is several times as quick. Mapped pages count as the
// process's own, and any that the memory limit had room for would serve better as frames.
#pragma once

#include "paddle/base/views.h"

namespace sparsefluid {

struct FileExtent {
  int64_t offset, bytes;
  std::byte* target = nullptr;
};

// Sets each extent's flag to whether all of it has been read. Never waits for the disk, and leaves
// errors for a later, plain read to find. Where io_uring is forbidden, each extent takes a call.
void ReadCached(int descriptor, Span<const FileExtent> extents, char* is_read) noexcept;

}  // namespace sparsefluid
