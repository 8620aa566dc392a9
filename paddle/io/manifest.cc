#include "paddle/io/manifest.h"

#include <iomanip>
#include <sstream>

#include "paddle/base/error.h"
#include "paddle/io/input.h"

namespace sparsefluid {
namespace {

constexpr char kFormat[] = "sparsefluid-folder";
constexpr int kManifestVersion = 2;

}  // namespace

bool Manifest::Removes(const std::string& name) const {
  for (size_t end = name.find('/'); end != name.npos; end = name.find('/', end + 1)) {
    if (removed.contains(name.substr(0, end))) return true;
  }
  return removed.contains(name);
}

std::string SerializeManifest(const Manifest& manifest) {
  std::ostringstream text;
  text.imbue(std::locale::classic());
  text << '\n'
       << kFormat << ' ' << kManifestVersion << "\ngeneration " << manifest.generation << '\n';
  for (const auto& [name, entry] : manifest.files) {
    text << "file " << std::quoted(name) << ' ' << entry.bytes << ' ' << entry.checksum << '\n';
  }
  for (const std::string& name : manifest.removed) text << "removed " << std::quoted(name) << '\n';
  return ChecksumOf(text.str()) + text.str();
}

std::optional<Manifest> ParseManifest(const std::string& bytes) {
  if (bytes.size() < kManifestIdBytes) return std::nullopt;
  std::istringstream text(bytes.substr(kManifestIdBytes));
  if (!bytes.starts_with(ChecksumOf(text.str()))) return std::nullopt;
  text.imbue(std::locale::classic());

  std::string word;
  int version = 0;
  if (!(text >> word >> version) || word != kFormat) return std::nullopt;
  Require(version <= kManifestVersion, "its format version, ", version,
          ", needs a newer sparsefluid");
  Manifest manifest;
  if (!(text >> word >> manifest.generation) || word != "generation" ||
      manifest.generation == INT64_MAX) {
    return std::nullopt;
  }
  for (std::string name; text >> word;) {
    if (!(text >> std::quoted(name))) return std::nullopt;
    PathInside("the folder", name);
    if (word == "removed") {
      manifest.removed.insert(name);
      continue;
    }
    Manifest::Entry& entry = manifest.files[name];
    if (word != "file" || !(text >> entry.bytes >> entry.checksum)) return std::nullopt;
  }
  return manifest;
}

}  // namespace sparsefluid
