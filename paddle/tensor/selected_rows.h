// Some rows of a tall matrix, in any order. As a gradient, it stands for the matrix in which
// repeated rows add up and the rest are zero.
#pragma once

#include "paddle/tensor/tensor.h"

namespace sparsefluid {

struct SelectedRows {
  Tensor rows;         // int64, [count]. May be left undefined for none.
  Tensor value;        // Its row i belongs to rows[i]. Spare rows at its end are ignored.
  int64_t height = 0;  // Of the whole matrix; 0 means unbounded.

  int64_t count() const { return rows.numel(); }
  int64_t value_rows() const { return value.dims().rank() > 0 ? value.dims()[0] : 0; }
};

}  // namespace sparsefluid
