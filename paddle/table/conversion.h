// Copies of a table that need no memory for all of it at once.
#pragma once

#include <memory>

#include "paddle/table/table.h"

namespace sparsefluid {

// It has the same keys, optimizer state and limits. Numbers are rounded to the nearest of the new
// type. It takes the locks that it needs.
std::shared_ptr<Table> ConvertedCopy(const std::shared_ptr<Table>& table, Place place, DType dtype,
                                     Half half);

}  // namespace sparsefluid
