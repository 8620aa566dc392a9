#include "paddle/framework/op_library.h"

#include <dlfcn.h>

#include <filesystem>
#include <set>

namespace sparsefluid {

void LoadOpLibrary(const std::string& path) {
  static std::set<void*> loaded;
  void* const library = dlopen(std::filesystem::absolute(path).c_str(), RTLD_NOW);
  if (library == nullptr) Fail("cannot load the op library: ", dlerror());
  if (loaded.contains(library)) return;
  auto* const add_ops =
      reinterpret_cast<decltype(&RegisterSparsefluidOps)>(dlsym(library, "RegisterSparsefluidOps"));
  const auto* const version = static_cast<const char*>(dlsym(library, "kSparsefluidVersion"));
  Require(add_ops != nullptr && version != nullptr, path,
          " must include paddle/framework/op_library.h, and define RegisterSparsefluidOps");
  Require(version == std::string_view(kSparsefluidVersion), path, " was compiled for sparsefluid ",
          version, "; compile it again for ", kSparsefluidVersion);
  add_ops(OpRegistry::Global());
  loaded.insert(library);
}

}  // namespace sparsefluid
