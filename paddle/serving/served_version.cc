#include "paddle/serving/served_version.h"

#include <algorithm>

#include "paddle/executor/compact_model.h"

namespace sparsefluid::serving {

ServedVersion::ServedVersion(compact::Version::Shared version) : version_(std::move(version)) {
  const compact::VersionFile& base = *version_->files()[0];
  if (base.parts.contains(PartOfFile(kRecipeFile))) {
    model_.emplace(version_);
    return;
  }
  Require(base.parts.contains(kProgramPart), base.file.title(),
          " has no program; a PyTorch model is served by sparsefluid.torch.load_compact_model");
  const auto scope = std::make_shared<Scope>();
  const Model saved = LoadCompactModel(version_, *scope, CPUPlace());
  for (const std::string& feed : saved.feeds) {
    Require(saved.program.Var(feed).kind == VarKind::kLoDTensor,
            "a served program's feeds must be tensors, but \"", feed, "\" is not");
  }
  program_.emplace(saved.program, Boundary{saved.feeds, saved.fetches}, scope);
}

const std::vector<std::string>& ServedVersion::inputs() const {
  return model_ ? model_->features().names() : program().boundary().feeds;
}

const std::vector<std::string>& ServedVersion::outputs() const {
  return model_ ? model_->labels() : program().boundary().fetches;
}

bool ServedVersion::ReadsAs(const ServedVersion& other) const {
  if (model_ || other.model_)
    return model_ && other.model_ && model_->recipe().ReadsAs(other.model_->recipe());
  const auto is_declared_alike = [&](const std::string& name) {
    const VarDesc &ours = program().program().Var(name),
                  &theirs = other.program().program().Var(name);
    return ours.dtype == theirs.dtype && ours.dims == theirs.dims &&
           ours.lod_level == theirs.lod_level;
  };
  return std::ranges::is_permutation(inputs(), other.inputs()) && outputs() == other.outputs() &&
         std::ranges::all_of(inputs(), is_declared_alike) &&
         std::ranges::all_of(outputs(), is_declared_alike);
}

const ServedModel& ServedVersion::model() const {
  if (!model_) Fail("this model is a program without a recipe; call Run with its feeds");
  return *model_;
}

const ServedProgram& ServedVersion::program() const {
  if (!program_) Fail("this model is from `sparsefluid train`; call Score with its raw cells");
  return *program_;
}

}  // namespace sparsefluid::serving
