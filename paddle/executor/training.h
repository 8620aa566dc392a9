// Builds a program that trains, and saves and resumes its state, with no Python. The variables get
// the names that Python gives them, so either language loads the other's checkpoints.
#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "paddle/io/checkpoint/save.h"
#include "paddle/passes/backward.h"

namespace sparsefluid {

// Declares a parameter in both programs. `startup` makes it with an op of that type, such as
// "uniform_random" or "create_table", whose attributes give its shape. On error, no change.
void AddParameter(Program& main, Program& startup, const std::string& name,
                  const std::string& initializer, AttributeMap attrs);

struct Optimizer {
  std::string type;  // An optimizer's op, such as "adagrad".
  // A number, or the name of a variable of shape [1] that holds it.
  std::variant<double, std::string> learning_rate;
  AttributeMap attrs;
};

// Appends the backward pass and an update of each parameter that gets a gradient, and returns their
// names. `startup` gains the ops that make the optimizer's state. On error, no change.
std::vector<std::string> Minimize(Program& main, Program& startup, const std::string& loss,
                                  const Optimizer& optimizer, const BackwardOptions& options = {});

// A variable that an optimizer keeps for one parameter.
struct OptimizerState {
  std::string input;  // The op's slots.
  std::string output;
  std::string stem;  // Of its name, which ends in a number.
  Dims dims;
  double initial = 0;
  bool is_by_row = false;  // Its rows go with the parameter's, and so are sharded with them.
};
// Leaves out what a growing table keeps beside its rows.
std::vector<OptimizerState> StatesFor(const VarDesc& parameter, const std::string& type,
                                      const AttributeMap& attrs);

// Adds the program's persistable variables to the folder, and returns the checkpoint's number. If
// it throws or the process dies, the folder loads as it did before.
int64_t SaveCheckpoint(const std::filesystem::path& folder, const Program& program,
                       const Scope& scope, const checkpoint::SaveOptions& options = {});

bool HasCheckpoint(const std::filesystem::path& folder);

// Loads the same variables from the newest checkpoint or from that one, and returns its `extra`.
// Run the startup program first, if a table has a memory limit. On error, the scope is as it was.
std::string LoadCheckpoint(const std::filesystem::path& folder, const Program& program,
                           const Scope& scope, Place place,
                           std::optional<int64_t> number = std::nullopt);

}  // namespace sparsefluid
