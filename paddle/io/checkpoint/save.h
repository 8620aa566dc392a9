// Adds a checkpoint to a folder.
#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "paddle/framework/program/op_desc.h"
#include "paddle/framework/scope.h"
#include "paddle/io/checkpoint/ranks.h"

namespace sparsefluid::checkpoint {

struct SaveOptions {
  // Stores, of each table, only what changed since the folder's newest checkpoint. A full one is
  // written if that is not the one that the tables last saved or loaded.
  bool incremental = false;
  // How many of the newest remain afterwards, with those that they add to. Unset keeps all.
  std::optional<int64_t> keep;
  std::string extra = "null";  // Any JSON. Rank 0's is stored.
};

// Stores one instant of the variables, and returns the new checkpoint's number. If it throws or the
// process dies, the folder loads as it did before, or has the whole new checkpoint.
//
// It takes the folder's lock, and then a ScopeLock for saving: steps wait, and serving goes on.
int64_t Save(const std::filesystem::path& path, const Scope& scope,
             const std::vector<VarDesc>& vars, const SaveOptions& options = {},
             const Ranks& ranks = {});

}  // namespace sparsefluid::checkpoint
