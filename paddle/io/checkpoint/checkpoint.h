// One saved checkpoint: its manifest, and the checks on each of its files.
#pragma once

#include <filesystem>
#include <map>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "paddle/io/checkpoint/manifest.h"
#include "paddle/io/checkpoint/ranks.h"

namespace sparsefluid::checkpoint {

// A checkpoint cannot be read. An earlier one may do.
class Damaged : public Error {
 public:
  using Error::Error;
  ~Damaged() override;
};

// Returns call(), and turns its error into damage to that file.
template <class Call>
auto Blaming(const std::filesystem::path& file, Call call) try {
  return call();
} catch (const Error& error) {
  throw Damaged(Str(file.string(), ": ", error.what()));
}

// Every call throws Damaged, and no other Error. For one thread at a time.
class Checkpoint {
 public:
  // Reads the manifest alone.
  explicit Checkpoint(std::filesystem::path path);

  const std::filesystem::path& path() const { return path_; }
  std::filesystem::path manifest_path() const { return path_ / kManifestFile; }
  const Manifest& manifest() const { return manifest_; }
  // The manifest's, and so in effect that of all the content and of all its ancestors.
  const std::string& checksum() const { return checksum_; }

  // Throws if it has no table of that name.
  const TableHead& HeadOf(const std::string& table) const;
  // Those of a table, or with nullopt those that hold all other variables.
  const std::vector<SavedFile>& FilesOf(const std::optional<std::string>& table) const;

  // Checks only that the file is there, and its size.
  void RequirePresent(const SavedFile& file) const;
  // Checks all that loading relies on in `FilesOf(table)`, and returns how many keys they write.
  // Each rank reads a share of the files, and throws for those. A second call reads none again.
  int64_t Verify(const std::optional<std::string>& table, const Ranks& ranks) const;

 private:
  struct Verdict {
    int64_t keys = 0;
    std::string problem = {};
  };

  Verdict Examine(const SavedFile& file) const;

  std::filesystem::path path_;
  std::string checksum_;
  Manifest manifest_;
  std::map<std::optional<std::string>, std::vector<SavedFile>> files_by_table_;
  // On this rank's share of the files, by their table and the number of ranks.
  mutable std::map<std::pair<std::optional<std::string>, int>, std::vector<Verdict>> verdicts_;
};

}  // namespace sparsefluid::checkpoint
