// Settings of the whole process. Each is a gflags flag, which the environment variable
// FLAGS_sparsefluid_<name> sets. The first use throws if one of those cannot be parsed.
#pragma once

#include <cstdint>
#include <string>

namespace sparsefluid::flags {

int threads();
const std::string& isa();
int64_t cache_bytes();
bool check_memory();
bool check_finite();
bool check_nan_inf();
bool fuse();  // Never with check_nan_inf, whose errors name the user's own ops.

// `name` has no prefix. Not to be called while a program runs.
void Set(const std::string& name, const std::string& value);

}  // namespace sparsefluid::flags
