#include "paddle/io/checkpoint/verify.h"

#include "paddle/io/checkpoint/safetensors.h"
#include "paddle/io/finite_rows.h"
#include "paddle/platform/parallel.h"

namespace sparsefluid::checkpoint {
namespace {

// Returns the number of keys that the files write.
int64_t VerifyFiles(const Checkpoint& checkpoint, const std::vector<SavedFile>& files,
                    const Ranks& ranks) {
  const int64_t own_count = CeilDiv(std::ssize(files) - ranks.rank, ranks.size);
  std::vector<int64_t> keys(own_count);
  std::vector<std::string> problems(own_count);
  ParallelFor(own_count, 1, [&](int64_t i, int64_t) {
    try {
      keys[i] = checkpoint.Verify(files[ranks.rank + i * ranks.size]);
    } catch (const Damaged& damage) {
      problems[i] = damage.what();
    }
  });
  int64_t own_keys = 0;
  for (int64_t i = 0; i < own_count; ++i) {
    if (!problems[i].empty()) throw Damaged(problems[i]);  // The first, whichever thread was.
    own_keys += keys[i];
  }
  int64_t all_keys = 0;
  for (const std::string& count : ranks.AllGather("verifying a checkpoint", Str(own_keys))) {
    all_keys += std::stoll(count);
  }
  return all_keys;
}

// Returns the keys written up to this checkpoint, given those written up to its parent, if any.
int64_t VerifyTable(const std::string& name, const Checkpoint& checkpoint, const Checkpoint* parent,
                    int64_t keys_written, const Ranks& ranks) {
  keys_written += VerifyFiles(checkpoint, checkpoint.FilesOf(name), ranks);
  const TableHead& head = checkpoint.HeadOf(name);
  const TableSpec& spec = head.spec;
  const TableSpec& earlier = parent ? parent->HeadOf(name).spec : spec;
  Blaming(checkpoint.manifest_path(), [&] {
    Require(0 <= head.keys && head.keys <= keys_written, "\"", name, "\" claims ", head.keys,
            " keys, but the files hold ", keys_written);
    Require(spec.dtype == earlier.dtype && spec.half == earlier.half &&
                spec.width == earlier.width &&
                spec.policy.max_waiting == earlier.policy.max_waiting,
            "\"", name, "\" is not the same table as in the checkpoint that it adds to");
  });
  return keys_written;
}

void VerifyValues(const Checkpoint& checkpoint, const std::vector<std::string>& names,
                  const Ranks& ranks) {
  const std::vector<SavedFile>& files = checkpoint.FilesOf(std::nullopt);
  VerifyFiles(checkpoint, files, ranks);
  std::map<std::string, int64_t> found;
  for (const SavedFile& file : files) {
    Blaming(checkpoint.path() / file.name, [&] {
      const SafetensorsFile opened(checkpoint.path() / file.name);
      for (const auto& [name, array] : opened.arrays()) found[name] += array.dims.numel();
    });
  }
  Blaming(checkpoint.manifest_path(), [&] {
    for (const std::string& name : names) {
      for (const auto& [part, array] : checkpoint.manifest().variables.at(name).parts) {
        Require(array.dims.numel() == found[ArrayName(part, name)], "\"", name, "\" has shape ",
                array.dims, ", which its files do not fill");
      }
    }
  });
}

using NonFiniteByTable = std::map<std::string, NonFiniteRows>;

// The checkpoint must have been verified.
void ApplyRowsOf(const Checkpoint& checkpoint, NonFiniteByTable& tables) {
  for (const SavedFile& listed : checkpoint.manifest().files) {
    if (!listed.table) continue;
    Blaming(checkpoint.path() / listed.name, [&] {
      const SafetensorsFile file(checkpoint.path() / listed.name);
      const TablePiece piece = TablePiece::Of(checkpoint.HeadOf(*listed.table), file.arrays());
      if (piece.kind == PieceKind::kBuckets) return;
      const HostArray keys = file.ReadRows(std::string(LeadingArray(piece.kind)), 0, piece.rows());
      if (piece.kind == PieceKind::kRemoved) return tables[*listed.table].Remove(keys.numbers());
      tables[*listed.table].Assign(keys.numbers(), file.ReadRows("rows", 0, piece.rows()));
    });
  }
}

bool IsFileFinite(const SafetensorsFile& file) {
  return std::all_of(file.arrays().begin(), file.arrays().end(), [&](const auto& array) {
    return IsFinite(file.ReadNumbers(array.first, 0, array.second.dims.numel()));
  });
}

// `known` has the findings for the checkpoints that have been read, so that none is read twice.
std::string DescribeNonFiniteRows(const Chain& chain,
                                  std::map<const Checkpoint*, NonFiniteByTable>& known) {
  for (size_t i = 0; i < chain.size(); ++i) {
    if (known.contains(chain[i])) continue;
    NonFiniteByTable tables = i > 0 ? known[chain[i - 1]] : NonFiniteByTable();
    ApplyRowsOf(*chain[i], tables);
    known[chain[i]] = std::move(tables);
  }
  for (const auto& [name, rows] : known[chain.back()]) {
    if (!rows.empty() && chain.back()->manifest().variables.contains(name))
      return rows.Describe(name);
  }
  return "";
}

}  // namespace

void Verify(const Chain& chain, const std::vector<std::string>& names, const Ranks& ranks) {
  const Checkpoint& newest = *chain.back();
  for (const std::string& name : names) {
    if (!newest.manifest().variables.at(name).table) continue;
    int64_t keys_written = 0;
    const Checkpoint* parent = nullptr;
    for (const Checkpoint* checkpoint : chain) {
      keys_written = VerifyTable(name, *checkpoint, parent, keys_written, ranks);
      parent = checkpoint;
    }
  }
  VerifyValues(newest, names, ranks);
}

const std::string& Audit::ProblemOf(int64_t number) {
  std::vector<int64_t> unseen;
  std::optional link = number;
  try {
    while (link && !findings_.contains(*link)) {
      const std::optional<int64_t> parent = folder_.ParentOf(*link);
      unseen.push_back(*link);
      link = parent;
    }
  } catch (const Damaged& damage) {
    findings_[*link].problem = damage.what();
  }
  const Finding no_parent;
  for (const Finding* parent = link ? &findings_[*link] : &no_parent; !unseen.empty();
       unseen.pop_back()) {
    const bool is_broken = parent != &no_parent && parent->checkpoint == nullptr;
    Finding& finding = findings_[unseen.back()];
    finding = is_broken ? *parent : Examine(folder_.Read(unseen.back()), *parent);
    parent = &finding;
  }
  return findings_[number].problem;
}

Audit::Finding Audit::Examine(const Checkpoint& checkpoint, const Finding& parent) {
  const Manifest& manifest = checkpoint.manifest();
  Finding finding{.checkpoint = &checkpoint};
  std::vector<std::string> names;
  for (const auto& [name, variable] : manifest.variables) {
    names.push_back(name);
    if (!variable.table) continue;
    Finding::OfTable& table = finding.tables[name];
    if (parent.tables.contains(name)) table = parent.tables.at(name);
    if (table.problem.empty()) try {
        table.keys_written =
            VerifyTable(name, checkpoint, parent.checkpoint, table.keys_written, Ranks());
      } catch (const Damaged& damage) {
        table.problem = damage.what();
      }
    if (finding.problem.empty()) finding.problem = table.problem;
  }
  if (finding.problem.empty()) try {
      VerifyValues(checkpoint, names, Ranks());
    } catch (const Damaged& damage) {
      finding.problem = damage.what();
    }
  return finding;
}

std::vector<Report> Inspect(const std::filesystem::path& path, std::optional<int64_t> only) {
  Folder folder(path);
  const auto lock = folder.LockToRead();
  Audit audit(folder);
  std::map<const Checkpoint*, NonFiniteByTable> non_finite;
  std::vector<Report> reports;
  for (const int64_t number : only ? std::vector{*only} : folder.Numbers()) {
    Report& report = reports.emplace_back(Report{.number = number});
    try {
      report.summary = folder.Read(number).manifest().Summary();
      report.extra = folder.Read(number).manifest().extra;
      report.problem = audit.ProblemOf(number);
      if (report.problem.empty()) {
        report.problem = DescribeNonFiniteRows(folder.ChainOf(number), non_finite);
      }
    } catch (const Damaged& unreadable) {
      report.problem = unreadable.what();
    }
  }
  return reports;
}

bool AreAllFinite(const std::filesystem::path& path) {
  Folder folder(path);
  const auto lock = folder.LockToRead();
  for (const int64_t number : folder.Numbers()) {
    for (const SavedFile& listed : folder.Read(number).manifest().files) {
      const std::filesystem::path file_path = folder.PathOf(number) / listed.name;
      if (!Blaming(file_path, [&] { return IsFileFinite(SafetensorsFile(file_path)); }))
        return false;
    }
  }
  return true;
}

}  // namespace sparsefluid::checkpoint
