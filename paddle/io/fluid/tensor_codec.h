// Fluid's records for a LoDTensor and a SelectedRows, which docs/formats.md lays out. What is read
// is on the host; what is written may be anywhere.
#pragma once

#include "paddle/io/input.h"
#include "paddle/io/output.h"
#include "paddle/tensor/lod_tensor.h"
#include "paddle/tensor/selected_rows.h"

namespace sparsefluid {

LoDTensor ReadLoDTensor(Input& input);
SelectedRows ReadSelectedRows(Input& input);
void WriteLoDTensor(Output& output, const LoDTensor& tensor);

// All but the values, so it has a shape and no memory.
LoDTensor ReadLoDTensorHead(Input& input);

// A SelectedRows in two parts, so that a large one's values can follow a few rows at a time. The
// head's `value` has a shape and no memory.
SelectedRows ReadSelectedRowsHead(Input& input);
Tensor ReadValues(Input& input, DType dtype, const Dims& dims);
// Reads the values of the head's ids, a few rows at a time. `first` is the position of the first.
void ScanValues(Input& input, const SelectedRows& head,
                FunctionRef<void(int64_t first, const Tensor& rows)> visit);
void WriteSelectedRowsHead(Output& output, const SelectedRows& head);
void WriteValues(Output& output, const Tensor& values);

}  // namespace sparsefluid
