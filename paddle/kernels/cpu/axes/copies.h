// The CPU's copies between layouts: slices, paddings, transposes, repeats, joins and splits.
#pragma once

#include "paddle/kernels/math/copy_tasks.h"
#include "paddle/kernels/row_kernels.h"

namespace sparsefluid::kernels::cpu {

// Does the whole task, on all threads.
void CopyInBlocks(const CopyStrided& task);

// Does rows [begin, end) of the copy, on the calling thread.
void CopyColumnsOfRows(const ColumnCopy& copy, int64_t begin, int64_t end);

}  // namespace sparsefluid::kernels::cpu
