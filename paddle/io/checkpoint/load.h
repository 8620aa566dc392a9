// Loads a checkpoint from a folder.
#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "paddle/framework/program/op_desc.h"
#include "paddle/framework/scope.h"
#include "paddle/io/checkpoint/ranks.h"

namespace sparsefluid::checkpoint {

// Loads the variables from the newest checkpoint, or from that number, and returns the JSON of its
// `extra`. Each rank loads its own shards, however many ranks saved them. A table that the scope
// already has keeps its policy and its place.
//
// It verifies every file and takes all its memory first, so an error leaves the scope as it was,
// unless it says that the scope is partly loaded. It takes the folder's lock, shared, and then a
// ScopeLock for loading.
std::string Load(const std::filesystem::path& path, const Scope& scope,
                 const std::vector<VarDesc>& vars, Place place,
                 std::optional<int64_t> number = std::nullopt, const Ranks& ranks = {});

}  // namespace sparsefluid::checkpoint
