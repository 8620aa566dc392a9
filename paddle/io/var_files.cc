#include "paddle/io/var_files.h"

#include <algorithm>
#include <set>

#include "paddle/io/table_codec.h"

namespace sparsefluid {
namespace {

namespace fs = std::filesystem;

// Fluid combines variables in the order of their names.
struct Layout {
  explicit Layout(const VarFiles& files) {
    std::map<std::string, VarDesc> by_name;
    for (const VarDesc& var : files.vars) by_name.emplace(var.name, var);
    for (const auto& [name, var] : by_name) {
      const bool is_combined = !files.combined.empty() && var.kind == VarKind::kLoDTensor;
      vars_by_file[is_combined ? files.combined : name].push_back(var);
    }
    Require(
        !by_name.contains(files.combined) || by_name.at(files.combined).kind == VarKind::kLoDTensor,
        "the combined file cannot be named like the table \"", files.combined, "\"");
  }

  std::map<std::string, std::vector<VarDesc>> vars_by_file;
};

std::string StateFile(const std::string& table, const std::string& state) {
  return Str(table, "@state.", state);
}

// The kinds of optimizer state that the folder has for a table.
std::set<std::string> StatesIn(const fs::path& folder, const std::string& table) {
  const fs::path stem = PathInside(folder, StateFile(table, ""));
  const std::string prefix = stem.filename();
  std::set<std::string> states;
  std::error_code no_folder;
  for (const auto& entry : fs::directory_iterator(stem.parent_path(), no_folder)) {
    const std::string name = entry.path().filename();
    if (name.starts_with(prefix) && name.find('.', prefix.size()) == std::string::npos) {
      states.insert(name.substr(prefix.size()));
    }
  }
  return states;
}

Variable& ValueOf(const VarDesc& var, const Scope& scope) {
  const std::shared_ptr<Variable> found = scope.FindVar(var.name);
  Require(found && found->has_value(), "\"", var.name,
          "\" has no value in this scope: run the startup program first");
  Require(found->kind() == var.kind, "\"", var.name, "\" is a ", var.kind,
          " in the program, but a ", found->kind(), " in the scope");
  return *found;
}

void Write(Output& output, const Variable& variable) {
  if (const LoDTensor* dense = variable.tensor()) return WriteLoDTensor(output, *dense);
  if (const std::shared_ptr<Table> table = variable.table()) {
    const std::shared_lock lock(table->mutex());
    return WriteTable(output, *table);
  }
  WriteSelectedRowsHead(output, *variable.selected_rows());
  WriteValues(output, variable.selected_rows()->value);
}

void RequireDeclared(const Tensor& values, const VarDesc& var) {
  const bool dense = var.kind == VarKind::kLoDTensor;
  Require(var.dims.rank() == 0 ||
              (values.dtype() == var.dtype &&
               var.dims.Fits(dense ? values.dims() : values.dims().With(0, kUnknown))),
          "it holds ", values.dtype(), values.dims(), ", but \"", var.name, "\" is declared as ",
          var.dtype, var.dims);
}

Variable Read(Input& input, const VarDesc& var, const Scope& scope, Place place) {
  if (var.kind == VarKind::kLoDTensor) {
    LoDTensor dense = ReadLoDTensor(input);
    RequireDeclared(dense, var);
    dense.MoveTo(place);
    return dense;
  }
  SelectedRows sparse = ReadSelectedRowsHead(input);
  const Tensor shape = sparse.value;
  RequireDeclared(shape, var);
  const std::shared_ptr<Variable> present = scope.FindVar(var.name);
  const std::shared_ptr<Table> old = present ? present->table() : nullptr;
  if ((!old && !var.is_parameter) || shape.dims().rank() != 2) {
    sparse.value = ReadValues(input, shape.dtype(), shape.dims());
    return sparse;
  }
  const TableSpec plain{shape.dtype(), shape.dims()[1]};
  const bool is_like_old =
      old && old->spec().dtype == plain.dtype && old->spec().width == plain.width;
  const auto table = std::make_shared<Table>(place, is_like_old ? old->spec() : plain);
  ReadTable(input, sparse, *table);
  return table;
}

void ReadFile(const fs::path& path, FunctionRef<void(Input&)> read) try {
  Input input = Input::OfFile(path);
  read(input);
  Require(input.remaining() == 0, "it has ", input.remaining(),
          " bytes more than its variables take");
} catch (const Error& error) {
  Fail("cannot load ", path.string(), ": ", error.what());
}

}  // namespace

Checksums AddVars(FileBatch& batch, const VarFiles& files, const Scope& scope) {
  std::vector<Variable*> variables;
  for (const VarDesc& var : files.vars) variables.push_back(&ValueOf(var, scope));
  const ScopeHold hold(scope.locks(), Purpose::kSaving, variables);

  Checksums checksums;
  const Layout layout(files);
  for (const auto& file : layout.vars_by_file) {
    const std::string& name = file.first;
    checksums[name] = batch.Add(name, [&](Output& output) {
      for (const VarDesc& var : file.second) Write(output, ValueOf(var, scope));
    });
    if (file.second[0].kind == VarKind::kLoDTensor) continue;
    for (const std::string& stale : StatesIn(files.folder, name))
      batch.Remove(StateFile(name, stale));
    const std::shared_ptr<Table> table = ValueOf(file.second[0], scope).table();
    if (!table || !files.with_table_state) continue;
    const std::shared_lock lock(table->mutex());
    for (const auto& state : table->states()) {
      batch.Add(StateFile(name, state.first),
                [&](Output& output) { WriteTableState(output, *table, state.first); });
    }
  }
  return checksums;
}

void SaveVars(const VarFiles& files, const Scope& scope) {
  FileBatch batch(files.folder);
  AddVars(batch, files, scope);
  batch.Commit();
}

std::string DescribeMissingFiles(const VarFiles& files) {
  std::vector<std::string> missing;
  const Layout layout(files);
  for (const auto& [name, vars] : layout.vars_by_file) {
    std::error_code unreadable;  // Opening it will say why.
    if (!fs::exists(PathInside(files.folder, name), unreadable) && !unreadable) {
      missing.push_back(name);
    }
  }
  return missing.empty() ? "" : Str(files.folder.string(), " lacks these files: ", Join(missing));
}

void LoadVars(const VarFiles& files, const Scope& scope, Place place) {
  const std::string missing = DescribeMissingFiles(files);
  Require(missing.empty(), missing);

  std::map<std::string, Variable> loaded;
  const Layout layout(files);
  for (const auto& file : layout.vars_by_file) {
    const std::string& name = file.first;
    ReadFile(PathInside(files.folder, name), [&](Input& input) {
      for (const VarDesc& var : file.second) loaded[var.name] = Read(input, var, scope, place);
    });
    const std::shared_ptr<Table> table = loaded[file.second[0].name].table();
    if (!table || !files.with_table_state) continue;
    for (const std::string& state : StatesIn(files.folder, name)) {
      ReadFile(PathInside(files.folder, StateFile(name, state)),
               [&](Input& input) { ReadTableState(input, *table, state); });
    }
  }

  const ScopeHold hold(scope.locks(), Purpose::kLoading, {});
  for (auto& [name, value] : loaded) *scope.PersistentVar(name) = std::move(value);
}

}  // namespace sparsefluid
