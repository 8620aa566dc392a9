// A table as Fluid's SelectedRows records, a few rows at a time. The caller holds a StepLock, or
// has the table to itself.
#pragma once

#include <string>

#include "paddle/io/fluid/tensor_codec.h"
#include "paddle/table/table.h"

namespace sparsefluid {

void WriteTable(Output& output, const Table& table);
// Into an empty table, after the record's head has been read.
void ReadTable(Input& input, const SelectedRows& head, Table& table);

// One kind of optimizer state. The record has a spare row, which holds a new key's state.
void WriteTableState(Output& output, const Table& table, const std::string& state);
void ReadTableState(Input& input, Table& table, const std::string& state);

}  // namespace sparsefluid
