#include "paddle/executor/compact_model.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include <utility>

#include "paddle/framework/runtime/finite.h"
#include "paddle/io/fluid/tensor_codec.h"
#include "paddle/kernels/backend.h"
#include "paddle/passes/inference.h"
#include "paddle/platform/parallel.h"
#include "paddle/table/piece.h"
#include "paddle/table/table.h"

namespace sparsefluid {
namespace {

using compact::Version;

class VersionRows final : public MappedRows {
 public:
  VersionRows(Version::Shared version, const std::string& name)
      : version_(std::move(version)),
        table_(version_->table(name)),
        zeros_(table_.format().bytes()) {}

  int64_t size() const override { return table_.size(); }
  int64_t width() const override { return table_.format().width; }

  void Read(Span<const int64_t> keys, kernels::Padding padding, float* rows,
            int64_t* positions) const override {
    const kernels::ScoringKernels& scoring = *kernels::BackendFor(CPUPlace()).scoring;
    ParallelFor(keys.size, kAtOnce, [&](int64_t begin, int64_t end) {
      // Much of a list may be padding, which needs no search, and should cost no branch.
      int64_t wanted[kAtOnce], places[kAtOnce], count = 0;
      for (int64_t i = begin; i < end; ++i) {
        wanted[count] = keys[i];
        places[count] = i;
        count += padding.Is(keys[i]) ? 0 : 1;
      }
      const std::byte *found[kAtOnce], *encoded[kAtOnce];
      table_.FindRows({wanted, count}, found);
      std::fill_n(encoded, end - begin, zeros_.data());
      std::fill(positions + begin, positions + end, kernels::kNoSlot);
      for (int64_t i = 0; i < count; ++i) {
        if (found[i] == nullptr) continue;
        encoded[places[i] - begin] = found[i];
        positions[places[i]] = places[i];
      }
      scoring.Decode(table_.format().type, encoded, width(),
                     {rows + begin * width(), end - begin, width()});
    });
  }

 private:
  static constexpr int64_t kAtOnce = 512;

  Version::Shared version_;
  const compact::VersionTable& table_;
  std::vector<std::byte> zeros_;  // A row of zeros, in any format.
};

int64_t TableWidth(const VarDesc& var) {
  Require(var.dtype == DType::kFloat32 && var.dims.rank() == 2, "a compact model's tables are of ",
          "float32 rows, but \"", var.name, "\" is ", var.dtype, var.dims);
  return var.dims[1];
}

}  // namespace

ModelParts PartsOf(const Program& program, const Boundary& boundary, const Scope& scope) {
  Require(!boundary.fetches.empty(), "a model needs at least one target");
  const Model model{ForInference(program, boundary), boundary.feeds, boundary.fetches};
  ModelParts all{{{kProgramPart, SerializeModel(model)}}};
  const ScopeLock lock(scope.locks(), Purpose::kSaving);
  for (const VarDesc& var : model.program.vars()) {
    if (!var.persistable) continue;
    if (var.kind == VarKind::kSelectedRows) {
      all.widths[var.name] = TableWidth(var);
      continue;
    }
    const std::shared_ptr<Variable> found = scope.FindVar(var.name);
    Require(found && found->tensor() != nullptr && found->has_value(), "\"", var.name,
            "\" has no value in this scope: run the startup program first");
    // A mask may be infinite on purpose.
    const std::optional<BadNumber> odd = FirstBadNumber(*found->tensor());
    if (odd && (std::isnan(odd->value) || (var.is_parameter && !var.stop_gradient))) {
      Fail("\"", var.name, "\" has ", odd->text(), ", so the model cannot be served");
    }
    all.parts[PartOfVariable(var.name)] =
        Output::ToBytes([&](Output& output) { WriteLoDTensor(output, *found->tensor()); });
  }
  return all;
}

SavedParts::SavedParts(FolderSnapshot snapshot) : snapshot_(std::move(snapshot)) {
  const ModelFiles files{snapshot_.folder()};
  Model model = ReadModel(snapshot_, files);
  const std::vector<std::string> problems = ProblemsOf(snapshot_, model, files);
  Require(problems.empty(), "cannot load the model in ", files.folder.string(), ":\n  ",
          Join(problems, "\n  "));
  checksums_ = std::exchange(model.checksums, {});
  all_.parts[kProgramPart] = SerializeModel(model);
  for (const VarDesc& var : model.program.vars()) {
    if (!var.persistable) continue;
    if (var.kind == VarKind::kSelectedRows) {
      all_.widths[var.name] = TableWidth(var);
      continue;
    }
    std::string& bytes = all_.parts[PartOfVariable(var.name)];
    snapshot_.Read(
        var.name, [&](Input& input) { bytes = input.ReadString(input.remaining()); }, checksums_);
  }
}

void SavedParts::Scan(const std::string& table,
                      FunctionRef<void(Span<const int64_t>, Matrix<const float>)> visit) const {
  const int64_t width = all_.widths.at(table);
  const int64_t rows_each = std::max<int64_t>(kPieceBytes / 16 / std::max<int64_t>(width, 1), 1);
  const auto read = [&](Input& input) {
    const SelectedRows head = ReadSelectedRowsHead(input);
    Require(head.value.dtype() == DType::kFloat32 && head.value.dims() == Dims{head.count(), width},
            "it holds ", head.value.dtype(), head.value.dims(), ", and not ", head.count(),
            " rows of width ", width);
    for (int64_t first = 0; first < head.count(); first += rows_each) {
      const int64_t end = std::min(first + rows_each, head.count());
      const Tensor rows = ReadValues(input, DType::kFloat32, {end - first, width});
      visit(head.rows.span<const int64_t>().Slice(first, end), rows.matrix<const float>());
    }
  };
  snapshot_.Read(table, read, checksums_);
}

Version::Shared SavedParts::Load(const std::vector<std::string>& files) const {
  const auto memory = std::make_shared<const File>(memfd_create("sparsefluid-model", MFD_CLOEXEC));
  Output::ToDescriptor(dup(memory->descriptor()), [&](Output& output) {
    compact::VersionWriter writer(output, {snapshot_.manifest().generation});
    for (const std::string& name : files) writer.AddPart(PartOfFile(name), snapshot_.ReadAll(name));
    for (const auto& [name, bytes] : all_.parts) writer.AddPart(name, bytes);
    for (const auto& [name, width] : all_.widths) {
      const compact::RecordFormat format{compact::RowType::kFloat32, width};
      std::vector<std::byte> record(format.bytes());
      int64_t count = 0;
      writer.BeginTable(name, format);
      Scan(name, [&](Span<const int64_t> keys, Matrix<const float> rows) {
        for (int64_t i = 0; i < keys.size; ++i, ++count) {
          format.Encode(keys[i], rows.row(i), record.data());
          writer.AddRecord(record.data());
        }
      });
      writer.EndTable(count);
    }
    writer.Finish();
  });
  const auto file = std::make_shared<compact::VersionFile>(memory, snapshot_.folder().string());
  // A piece at a time, so that the model is never in memory twice.
  compact::SealedFile& sealed = file->file;
  for (int64_t at = 0; at < sealed.body_bytes(); at += kPieceBytes) {
    const int64_t bytes = std::min(kPieceBytes, sealed.body_bytes() - at);
    sealed.Load(sealed.Section(at, bytes, 1), bytes);
    fallocate(memory->descriptor(), FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, at, bytes);
  }
  sealed.LoadAndClose();
  return std::make_shared<Version>(file);
}

std::shared_ptr<Table> MappedTable(Version::Shared version, const std::string& name, Place place) {
  return std::make_shared<Table>(place, std::make_shared<VersionRows>(std::move(version), name));
}

Tensor DenseVariable(const Version& version, const std::string& name) {
  const std::string bytes(version.Part(PartOfVariable(name)));
  try {
    Input input = Input::OfBytes(bytes);
    return ReadLoDTensor(input);
  } catch (const Error& error) {
    throw error.Reworded(
        Str("cannot load ", name, " from ", version.files()[0]->file.title(), ": ", error.what()));
  }
}

Model LoadCompactModel(const Version::Shared& version, const Scope& scope, Place place) {
  Model model = ParseModel(version->Part(kProgramPart));
  const std::string problems = ProblemsOf(model.program);
  Require(problems.empty(), "cannot load ", version->files()[0]->file.title(), ": ", problems);
  for (const VarDesc& var : model.program.vars()) {
    if (!var.persistable) continue;
    Variable value = var.kind == VarKind::kSelectedRows
                         ? Variable(MappedTable(version, var.name, place))
                         : Variable(LoDTensor(DenseVariable(*version, var.name)));
    const Dims dims =
        value.table() ? Dims{var.dims[0], value.table()->spec().width} : value.tensor()->dims();
    Require(var.dims.Fits(dims) && (value.table() || value.tensor()->dtype() == var.dtype),
            version->files()[0]->file.title(), " does not fit its program: \"", var.name,
            "\" is declared as ", var.dtype, var.dims, ", but has shape ", dims);
    value.MoveTo(place);
    *scope.Var(var.name) = std::move(value);
  }
  return model;
}

}  // namespace sparsefluid
