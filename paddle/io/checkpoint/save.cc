#include "paddle/io/checkpoint/save.h"

#include <algorithm>

#include "paddle/io/checkpoint/folder.h"
#include "paddle/io/checkpoint/writer.h"
#include "paddle/io/draft.h"

namespace sparsefluid::checkpoint {
namespace {

// Each link of a chain slows saving and loading, and keeps all before it on the disk. A short and
// small chain is left alone, although its dense variables may outweigh its first link.
bool HasOutgrownItsStart(const Chain& chain) {
  constexpr int64_t kMostLinks = 32, kFewLinks = 8, kFewBytes = 1 << 20;
  int64_t full = 0, added = 0;
  for (const Checkpoint* link : chain) {
    for (const SavedFile& file : link->manifest().files) {
      (link == chain.front() ? full : added) += file.bytes;
    }
  }
  const int64_t links = std::ssize(chain);
  return links >= kMostLinks || (added > full && (links >= kFewLinks || added > kFewBytes));
}

// One save. Every rank writes its shards, and rank 0 also the replicated variables and the
// manifest.
class Saving {
 public:
  Saving(const std::filesystem::path& path, const Scope& scope, const std::vector<VarDesc>& vars,
         const Ranks& ranks);

  // Only rank 0 calls this, with the folder's lock. Throws if the newest checkpoint is another's.
  void RequireSameModel(const std::vector<VarDesc>& vars);
  // Rank 0 must hold the folder's lock.
  int64_t NextNumber() const;
  void Add(int64_t number, const SaveOptions& options);

  Folder& folder() { return folder_; }

 private:
  std::string DifferenceFrom(const Manifest& saved, const std::vector<VarDesc>& vars) const;
  std::optional<Parent> ChooseParent(int64_t newest, bool is_wanted);
  std::string ChecksumToAddTo(int64_t newest);
  Manifest WriteOwnFiles(const std::filesystem::path& draft, bool only_changes) const;

  Folder folder_;
  const Scope& scope_;
  const Ranks& ranks_;
  Sharding sharding_;
  std::vector<std::string> names_;
  std::map<std::string, std::shared_ptr<Variable>> variables_;
  std::map<std::string, TableSaver> tables_;
};

Saving::Saving(const std::filesystem::path& path, const Scope& scope,
               const std::vector<VarDesc>& vars, const Ranks& ranks)
    : folder_(path),
      scope_(scope),
      ranks_(ranks),
      sharding_(scope.sharding().value_or(Sharding())) {
  Require(!vars.empty(), "there is nothing to save; is main_program the one that has the layers?");
  for (const VarDesc& var : vars) {
    const std::shared_ptr<Variable> variable = scope.FindVar(var.name);
    Require(variable && Snapshot(*variable).has_value(), "\"", var.name,
            "\" has no value in this scope: run the startup program first");
    if (const auto spec = sharding_.find(var.name); spec != sharding_.end()) {
      KeepShard(var.name, *variable, spec->second, ranks.OwnShard(spec->second),
                std::bind_front(&Ranks::AllGather, &ranks));
    }
    if (variables_.emplace(var.name, variable).second) names_.push_back(var.name);
  }
}

void Saving::RequireSameModel(const std::vector<VarDesc>& vars) try {
  const std::string difference = DifferenceFrom(folder_.Read(folder_.Newest()).manifest(), vars);
  Require(difference.empty(), "it holds another model: ", difference,
          "; pass overwrite=True to replace it, or choose another folder");
} catch (const Damaged&) {
  return;  // There is none, or a damaged one, which saving again repairs.
}

// A model stays the same when it gains or loses a layer, or changes its optimizer.
std::string Saving::DifferenceFrom(const Manifest& saved, const std::vector<VarDesc>& vars) const {
  std::vector<std::string> absent;
  bool shares_a_weight = false;
  for (const VarDesc& var : vars) {
    const std::shared_ptr<Table> table = variables_.at(var.name)->table();
    if (!table && !var.is_parameter) continue;
    const auto found = saved.variables.find(var.name);
    if (found == saved.variables.end()) {
      absent.push_back(var.name);
      continue;
    }
    const std::optional<TableHead>& head = found->second.table;
    const Dims there =
        head ? Dims{kUnknown, head->spec.width} : found->second.parts.at(kValuesPart).dims;
    const Dims here = table ? Dims{kUnknown, table->spec().width} : var.dims;
    if (head.has_value() != (table != nullptr) || !there.Fits(here)) {
      return Str("\"", var.name, "\" is ", there, " there, and ", here, " here");
    }
    shares_a_weight = true;
  }
  const bool has_another_table = std::ranges::any_of(saved.variables, [&](const auto& variable) {
    return variable.second.table && !variables_.contains(variable.first);
  });
  if (!absent.empty() && (has_another_table || !shares_a_weight)) {
    return Str("it lacks ", Join(absent));
  }
  return has_another_table && !shares_a_weight ? "it has tables, and this one has none" : "";
}

int64_t Saving::NextNumber() const {
  const int64_t next = ranks_.rank == 0 ? folder_.Newest() + 1 : 0;
  return std::stoll(ranks_.FromRankZero(Str("save_checkpoint of ", Join(names_)), Str(next)));
}

void Saving::Add(int64_t number, const SaveOptions& options) {
  std::vector<Variable*> locked;
  locked.reserve(variables_.size());
  for (const auto& [name, variable] : variables_) locked.push_back(variable.get());
  const ScopeLock lock(scope_.locks(), Purpose::kSaving, locked);
  for (const auto& [name, variable] : variables_) {
    if (variable->table()) tables_.emplace(name, TableSaver(variable->table()));
  }

  std::optional<Draft> draft;
  if (ranks_.rank == 0) {
    folder_.RemoveDrafts();
    draft.emplace(folder_.DraftOf(number));
  }
  const std::optional<Parent> parent = ChooseParent(number - 1, options.incremental);
  const Manifest own = WriteOwnFiles(folder_.DraftOf(number), parent.has_value());
  const std::vector<std::string> shares = ranks_.AllGather("a checkpoint's files", own.Dump());
  std::string checksum;
  if (draft) {
    std::vector<Manifest> by_rank(shares.size());
    std::transform(shares.begin(), shares.end(), by_rank.begin(), Manifest::Parse);
    Manifest whole = JoinRanks(by_rank, sharding_);
    whole.parent = parent;
    whole.extra = options.extra;
    checksum = WriteManifest(draft->path(), whole);
    draft->CommitAs(folder_.PathOf(number));
  }
  checksum = ranks_.FromRankZero("a checkpoint's manifest", checksum);
  for (auto& [name, table] : tables_) table.MarkSaved(checksum);
}

// The newest checkpoint, if it can be built on and every table's changes count from it.
std::optional<Parent> Saving::ChooseParent(int64_t newest, bool is_wanted) {
  const std::string checksum = ranks_.FromRankZero(
      "a checkpoint's draft", is_wanted && ranks_.rank == 0 ? ChecksumToAddTo(newest) : "");
  const auto counts_from_it = [&](const auto& table) {
    return table.second.baseline() == checksum;
  };
  const bool agrees = !checksum.empty() && !tables_.empty() &&
                      std::all_of(tables_.begin(), tables_.end(), counts_from_it);
  for (const std::string& vote : ranks_.AllGather("a checkpoint's parent", agrees ? "yes" : "")) {
    if (vote.empty()) return std::nullopt;
  }
  return Parent{newest, checksum};
}

// Empty if the chain has a gap, lacks a file or should end.
std::string Saving::ChecksumToAddTo(int64_t newest) try {
  const Chain chain = folder_.ChainOf(newest);
  if (HasOutgrownItsStart(chain)) return "";
  for (const Checkpoint* link : chain) {
    for (const SavedFile& file : link->manifest().files) link->RequirePresent(file);
  }
  return folder_.Read(newest).checksum();
} catch (const Damaged&) {
  return "";
}

Manifest Saving::WriteOwnFiles(const std::filesystem::path& draft, bool only_changes) const {
  Require(TypeOf(draft) == std::filesystem::file_type::directory,
          "this rank does not see what rank 0 writes there; all need the same folder");
  Writer writer(draft, ranks_.size > 1 ? Str("rank", ranks_.rank, "-") : "");
  for (const std::string& name : names_) {
    const auto spec = sharding_.find(name);
    const bool is_sharded = spec != sharding_.end();
    if (!is_sharded && ranks_.rank != 0) continue;
    if (tables_.contains(name)) {
      writer.AddTable(name, tables_.at(name), only_changes);
    } else {
      const bool is_by_row = is_sharded && spec->second.height > 0;
      writer.AddValues(name, *variables_.at(name),
                       is_by_row ? ranks_.OwnShard(spec->second).begin : 0);
    }
  }
  Manifest written = writer.Finish();
  if (ranks_.rank != 0) {  // Rank 0 syncs the draft, but may be on another host.
    for (const SavedFile& file : written.files) Sync(draft / file.name);
  }
  return written;
}

}  // namespace

int64_t Save(const std::filesystem::path& path, const Scope& scope,
             const std::vector<VarDesc>& vars, const SaveOptions& options, const Ranks& ranks) {
  Require(options.keep.value_or(1) >= 1, "keep must be at least 1");
  Saving saving(path, scope, vars, ranks);
  std::string doing = "save a checkpoint in";
  try {
    const std::unique_ptr<FileLock> lock =
        ranks.rank == 0 ? saving.folder().LockToWrite() : nullptr;
    if (lock && !options.overwrite) saving.RequireSameModel(vars);
    const int64_t number = saving.NextNumber();
    saving.Add(number, options);
    doing = Str("remove older checkpoints, after saving number ", number, ", from");
    if (options.keep && lock) saving.folder().KeepNewest(*options.keep);
    return number;
  } catch (const Error& error) {
    throw error.Reworded(Str("cannot ", doing, " ", path.string(), ": ", error.what()));
  } catch (const std::bad_alloc&) {
    FailAs(ErrorKind::kOutOfMemory, "cannot ", doing, " ", path.string(), ": out of memory");
  }
}

}  // namespace sparsefluid::checkpoint
