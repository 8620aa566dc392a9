#include "paddle/io/folder_snapshot.h"

#include <algorithm>
#include <climits>

#include "paddle/base/error.h"
#include "paddle/base/local_path.h"

namespace sparsefluid {
namespace {

namespace fs = std::filesystem;

constexpr size_t kMostOpenFiles = 32;  // A process may have only 1,024, and a model more files.

struct ManifestFile {
  fs::path path;
  std::string bytes;  // Empty if there is none.
  bool is_moving = false;
};

// A manifest moves from the commit's folder to its own place, so looking in that order finds it.
ManifestFile ReadManifest(const fs::path& folder, int64_t most_bytes) {
  for (const bool is_moving : {true, false}) {
    const fs::path path = (is_moving ? folder / kCommitName : folder) / kManifestName;
    const std::string bytes = Attempt("load", path, [&] {
      const std::shared_ptr<const File> file = File::Find(path);
      Require(!file || file->size() > 0, "it is empty");
      return file ? Input::OfFile(file).ReadString(std::min(file->size(), most_bytes)) : "";
    });
    if (!bytes.empty()) return {path, bytes, is_moving};
  }
  return {};
}

// Those of subfolders are left out: they are checkpoints, which a server does not read.
std::vector<std::string> LargestFiles(const Manifest& manifest) {
  std::vector<std::string> names;
  for (const auto& [name, entry] : manifest.files) {
    if (name.find('/') == name.npos) names.push_back(name);
  }
  std::sort(names.begin(), names.end(), [&](const std::string& a, const std::string& b) {
    return manifest.files.at(a).bytes > manifest.files.at(b).bytes;
  });
  names.resize(std::min(names.size(), kMostOpenFiles));
  return names;
}

}  // namespace

FolderSnapshot::FolderSnapshot(fs::path folder) : folder_(std::move(folder)) {
  RequireLocalPath(folder_.native());
  while (!TryToOpen()) open_files_.clear();
}

bool FolderSnapshot::TryToOpen() {
  const ManifestFile file = ReadManifest(folder_, INT_MAX);
  id_ = file.bytes.substr(0, kManifestIdBytes);
  is_moving_ = file.is_moving;
  Attempt("load", file.path, [&] {
    const std::optional<Manifest> parsed = id_.empty() ? Manifest() : ParseManifest(file.bytes);
    Require(parsed.has_value(), "it is damaged: its checksum differs from that in its first line");
    manifest_ = parsed.value_or(Manifest());
  });
  for (const std::string& name : LargestFiles(manifest_)) {
    try {
      if (auto opened = Find(name)) open_files_[name] = std::move(opened);
    } catch (const Error&) {
      continue;  // It matters only to those who read that file, and they are told.
    }
  }
  return IsCurrent();
}

bool FolderSnapshot::IsCurrent() const {
  return ReadManifest(folder_, kManifestIdBytes).bytes == id_;
}

void FolderSnapshot::RequireCurrent() const {
  Require(IsCurrent(), folder_.string(), " was replaced while it was being read");
}

bool FolderSnapshot::Has(const std::string& name) const {
  if (open_files_.contains(name)) return true;
  const fs::path path = PathOf(name);
  if (is_moving_ && manifest_.Removes(name)) return false;
  return TypeOf(path) != fs::file_type::not_found ||
         TypeOf(folder_ / name) != fs::file_type::not_found;  // It may just have moved.
}

fs::path FolderSnapshot::PathOf(const std::string& name) const {
  fs::path own = PathInside(folder_, name);
  if (!is_moving_) return own;
  fs::path committed = folder_ / kCommitName / name;
  if (TypeOf(committed) == fs::file_type::not_found) return own;
  return committed;
}

std::shared_ptr<const File> FolderSnapshot::Find(const std::string& name) const {
  if (const auto open = open_files_.find(name); open != open_files_.end()) return open->second;
  if (is_moving_) {
    if (manifest_.Removes(name)) return nullptr;
    if (auto committed = File::Find(folder_ / kCommitName / name)) return committed;
  }
  return File::Find(folder_ / name);
}

std::shared_ptr<const File> FolderSnapshot::Read(const std::string& name,
                                                 FunctionRef<void(Input&)> read,
                                                 const Checksums& others) const {
  const fs::path path = PathInside(folder_, name);
  const auto listed = manifest_.files.find(name);
  const bool is_listed = listed != manifest_.files.end();
  const std::string expected = is_listed               ? listed->second.checksum
                               : others.contains(name) ? others.at(name)
                                                       : "";
  std::shared_ptr<const File> file;
  std::string problem;
  bool has_changed = false;
  Attempt("load", path, [&] {
    file = Find(name);
    Require(file != nullptr, "it is missing");
    if (!is_listed) RequireCurrent();
    Input input = Input::OfFile(file);
    try {
      read(input);
    } catch (const Error& error) {
      problem = error.what();
    }
    has_changed = !expected.empty() && input.Finish() != expected;
    if (has_changed) RequireCurrent();
  });
  const std::string change = Str(" has changed since it was saved: its checksum is not that in ",
                                 is_listed ? kManifestName : "the model's program");
  Require(problem.empty(), "cannot load ", path.string(), ": ", problem,
          has_changed ? "; it" + change : "");
  Require(!has_changed, path.string(), change);
  return file;
}

std::string FolderSnapshot::ReadAll(const std::string& name) const {
  std::string bytes;
  Read(name, [&](Input& input) {
    Require(input.remaining() <= INT_MAX, "it is too large to be read whole");
    bytes = input.ReadString(input.remaining());
  });
  return bytes;
}

void ReadFolder(const fs::path& folder, FunctionRef<void(const FolderSnapshot&)> read) {
  while (true) {
    const FolderSnapshot snapshot(folder);
    try {
      return read(snapshot);
    } catch (const Error&) {
      if (snapshot.IsCurrent()) throw;
    }
  }
}

}  // namespace sparsefluid
