// Ops in a shared library of the user's own.
#pragma once

#include <string>

#include "paddle/framework/schema/op_registry.h"

// What such a library defines.
extern "C" [[gnu::visibility("default")]] void RegisterSparsefluidOps(sparsefluid::OpRegistry& ops);

// Releases are compatible only in source, so a library records the one that it was compiled for.
extern "C" [[gnu::weak, gnu::visibility("default")]] const char kSparsefluidVersion[] =
    SPARSEFLUID_VERSION;

namespace sparsefluid {

// Registers its ops, unless that has been done. No program may be running.
void LoadOpLibrary(const std::string& path);

}  // namespace sparsefluid
