// One version of a compact model: a base, and the deltas since. It never changes, so any number of
// threads may read one with no lock.
#pragma once

#include <map>
#include <memory>
#include <string>
#include <vector>

#include "paddle/io/compact/mapped_store.h"

namespace sparsefluid::compact {

class Version {
 public:
  using Shared = std::shared_ptr<const Version>;

  explicit Version(std::shared_ptr<const VersionFile> base);
  // Loads all of the delta. Throws unless it follows this version.
  Version With(std::shared_ptr<const VersionFile> delta) const;

  const Lineage& lineage() const { return files_.back()->lineage; }
  // The base, and then the deltas.
  const std::vector<std::shared_ptr<const VersionFile>>& files() const { return files_; }

  const std::map<std::string, MappedStore>& tables() const { return tables_; }
  std::vector<std::string> part_names() const;
  // These three throw if there is none of that name.
  const MappedStore& table(const std::string& name) const;
  std::shared_ptr<Store> StoreOf(const std::string& name, Place place) const;  // For a variable.
  std::string_view Part(const std::string& name) const;

  // As a base. With no `id` in the lineage, it is a version of its own.
  void Write(Output output, const Lineage& lineage) const;

 private:
  Version() = default;

  std::vector<std::shared_ptr<const VersionFile>> files_;
  std::map<std::string, MappedStore> tables_;
};

}  // namespace sparsefluid::compact
