// Checks a feed against its variable's declaration.
#pragma once

#include "paddle/framework/program/op_desc.h"

namespace sparsefluid {

// The fed value, sharing its memory, or an error that says how it differs from the declaration.
// Ids may be of any integer type, [n] serves for [n, 1], and a LoD need not have been declared.
Variable CheckedFeed(const VarDesc& declared, const Variable& fed);

}  // namespace sparsefluid
