#include "paddle/platform/flags.h"

#include <gflags/gflags.h>

#include <cstdlib>

#include "paddle/base/error.h"

DEFINE_uint32(sparsefluid_threads, 0,
              "Threads for CPU kernels; 0 takes all that the process may use.");
DEFINE_string(sparsefluid_isa, "", "baseline, avx2 or avx512; empty picks the best there is.");
DEFINE_uint32(sparsefluid_cache_mb, 4096, "Freed memory that each place keeps for reuse.");
DEFINE_bool(sparsefluid_fuse, true, "Fuse ops. It changes no result.");
DEFINE_bool(sparsefluid_check_finite, true, "Fail a step whose rate or gradients are not finite.");
DEFINE_bool(sparsefluid_check_nan_inf, false, "Fail at the first op that meets a NaN or infinity.");
DEFINE_bool(sparsefluid_check_memory, false,
            "Fill new buffers with NaN, and count writes past their ends.");

namespace sparsefluid::flags {
namespace {

void Assign(const std::string& flag, const char* value) {
  Require(!gflags::SetCommandLineOption(flag.c_str(), value).empty(), "FLAGS_", flag,
          " cannot be \"", value, "\"");
}

// gflags' own readers of the environment end the process on a bad value.
void ReadEnvironmentOnce() {
  [[maybe_unused]] static const bool done = [] {
    std::vector<gflags::CommandLineFlagInfo> all;
    gflags::GetAllFlags(&all);
    for (const auto& flag : all) {
      if (!flag.name.starts_with("sparsefluid_") || !flag.is_default) continue;
      if (const char* value = std::getenv(Str("FLAGS_", flag.name).c_str())) {
        Assign(flag.name, value);
      }
    }
    return true;
  }();
}

template <class T>
const T& Current(const T& flag) {
  ReadEnvironmentOnce();
  return flag;
}

}  // namespace

int threads() {
  constexpr uint32_t kMostThreads = 1024;
  Require(Current(FLAGS_sparsefluid_threads) <= kMostThreads,
          "FLAGS_sparsefluid_threads can be at most ", kMostThreads);
  return static_cast<int>(FLAGS_sparsefluid_threads);
}

const std::string& isa() { return Current(FLAGS_sparsefluid_isa); }
int64_t cache_bytes() { return int64_t{Current(FLAGS_sparsefluid_cache_mb)} << 20; }
bool check_memory() { return Current(FLAGS_sparsefluid_check_memory); }
bool check_finite() { return Current(FLAGS_sparsefluid_check_finite); }
bool check_nan_inf() { return Current(FLAGS_sparsefluid_check_nan_inf); }
bool fuse() { return Current(FLAGS_sparsefluid_fuse) && !check_nan_inf(); }

void Set(const std::string& name, const std::string& value) {
  ReadEnvironmentOnce();
  Assign("sparsefluid_" + name, value.c_str());
}

}  // namespace sparsefluid::flags
