#include "paddle/io/checkpoint/verify.h"

#include <algorithm>
#include <map>

#include "paddle/io/checkpoint/safetensors.h"
#include "paddle/io/finite_rows.h"

namespace sparsefluid::checkpoint {
namespace {

void VerifyTable(const Chain& chain, const std::string& name, const Ranks& ranks) {
  const TableSpec& first = chain[0]->HeadOf(name).spec;
  int64_t keys_written = 0;
  for (const Checkpoint* link : chain) {
    keys_written += link->Verify(name, ranks);
    const TableHead& head = link->HeadOf(name);
    const auto blame = [&](const auto&... words) {
      return Damaged(Str(link->manifest_path().string(), ": \"", name, "\" ", words...));
    };
    if (head.keys < 0 || head.keys > keys_written)
      throw blame("claims ", head.keys, " keys, but the files hold ", keys_written);
    if (head.spec.format() != first.format() ||
        head.spec.policy.max_waiting != first.policy.max_waiting)
      throw blame("is not the same table as in the checkpoint that it adds to");
  }
}

void VerifyValues(const Checkpoint& checkpoint, const std::vector<std::string>& names,
                  const Ranks& ranks) {
  checkpoint.Verify(std::nullopt, ranks);
  std::map<std::string, int64_t> found;
  for (const SavedFile& file : checkpoint.FilesOf(std::nullopt)) {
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
  for (const std::string& name : names) {
    if (chain.back()->manifest().variables.at(name).table) VerifyTable(chain, name, ranks);
  }
  VerifyValues(*chain.back(), names, ranks);
}

std::string ProblemOf(Folder& folder, int64_t number) try {
  std::vector<std::string> names;
  for (const auto& [name, saved] : folder.Read(number).manifest().variables) names.push_back(name);
  Verify(folder.ChainOf(number), names, Ranks());
  return "";
} catch (const Damaged& damage) {
  return damage.what();
}

std::vector<Report> Inspect(const std::filesystem::path& path, std::optional<int64_t> only) {
  Folder folder(path);
  const auto lock = folder.LockToRead();
  std::map<const Checkpoint*, NonFiniteByTable> non_finite;
  std::vector<Report> reports;
  for (const int64_t number : only ? std::vector{*only} : folder.Numbers()) {
    Report& report = reports.emplace_back(Report{.number = number});
    try {
      report.summary = folder.Read(number).manifest().Summary();
      report.extra = folder.Read(number).manifest().extra;
      report.problem = ProblemOf(folder, number);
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
