// The last stage of a load. It takes all the memory that it needs and then writes in place, so no
// second copy of the model is needed.
#pragma once

#include <string>
#include <vector>

#include "paddle/framework/scope.h"
#include "paddle/io/checkpoint/folder.h"
#include "paddle/io/checkpoint/ranks.h"

namespace sparsefluid::checkpoint {

// The chain must have been verified for those variables. Takes a ScopeLock for loading.
void Restore(const Chain& chain, const std::vector<std::string>& names, const Scope& scope,
             Place place, const Ranks& ranks);

}  // namespace sparsefluid::checkpoint
