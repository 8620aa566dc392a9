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
  // written if that is not the one that the tables last saved or loaded, or if its chain has grown
  // too heavy or too long.
  bool incremental = false;
  // How many of the newest remain afterwards, with those that they add to. Unset keeps all.
  std::optional<int64_t> keep;
  std::string extra = "null";  // Any JSON on one line. Rank 0's is stored.
  // Whether to go on if the folder's newest checkpoint is of another model, which `keep` removes.
  bool overwrite = false;
};

// Stores one instant of the variables, and returns the new checkpoint's number. If it throws or the
// process dies, the folder loads as it did before, or has the whole new checkpoint.
//
// It takes the folder's lock, and then a ScopeLock for saving: steps wait, and serving goes on.
int64_t Save(const std::filesystem::path& path, const Scope& scope,
             const std::vector<VarDesc>& vars, const SaveOptions& options = {},
             const Ranks& ranks = {});

}  // namespace sparsefluid::checkpoint
