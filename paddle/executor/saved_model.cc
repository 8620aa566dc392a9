#include "paddle/executor/saved_model.h"

#include <climits>
#include <set>

#include "paddle/io/input.h"
#include "paddle/passes/inference.h"

namespace sparsefluid {
namespace {

// Fluid's programs may declare more than they use, and then have no file for it.
VarFiles VarFilesOf(const Model& model, const ModelFiles& files) {
  std::set<std::string> read(model.fetches.begin(), model.fetches.end());
  for (const OpDesc& op : model.program.ops()) {
    for (const std::string& name : NamesIn(op.inputs)) read.insert(name);
  }
  VarFiles result{files.folder, files.combined};
  for (const VarDesc& var : model.program.vars()) {
    // A combined file can only be read whole.
    const bool is_needed = read.contains(var.name) || !files.combined.empty();
    if (var.persistable && is_needed) result.vars.push_back(var);
  }
  return result;
}

}  // namespace

void SaveModel(const ModelFiles& files, const Program& program, const Boundary& boundary,
               const Scope* scope) {
  Require(!boundary.fetches.empty(), "a model needs at least one target");
  Model model{ForInference(program, boundary), boundary.feeds, boundary.fetches};
  FileBatch batch(files.folder);
  if (scope != nullptr) model.checksums = AddVars(batch, VarFilesOf(model, files), *scope);
  const std::string bytes = SerializeModel(model);
  batch.Add(files.program, [&](Output& output) { output.Write(bytes.data(), std::ssize(bytes)); });
  batch.Commit();
}

Model ReadModel(const ModelFiles& files) {
  const std::filesystem::path path = PathInside(files.folder, files.program);
  try {
    Input input = Input::OfFile(path);
    Require(input.remaining() <= INT_MAX, "it is too large to be a program");
    return ParseModel(input.ReadString(input.remaining()));
  } catch (const Error& error) {
    Fail("cannot load ", path.string(), ": ", error.what());
  }
}

std::vector<std::string> ProblemsOf(const Model& model, const ModelFiles& files) {
  std::vector<std::string> problems = {ProblemsOf(model.program),
                                       DescribeMissingFiles(VarFilesOf(model, files))};
  std::erase(problems, "");
  return problems;
}

Model LoadModel(const ModelFiles& files, const Scope& scope, Place place) {
  Model model = ReadModel(files);
  const std::vector<std::string> problems = ProblemsOf(model, files);
  Require(problems.empty(), "cannot load the model in ", files.folder.string(), ":\n  ",
          Join(problems, "\n  "));
  LoadVars(VarFilesOf(model, files), scope, place);
  return model;
}

}  // namespace sparsefluid
