#include "paddle/io/fluid/table_codec.h"

#include "paddle/table/snapshot.h"

namespace sparsefluid {
namespace {

void ForEachRange(const Table& table, int64_t rows, FunctionRef<void(int64_t, int64_t)> visit) {
  const int64_t rows_each = std::max<int64_t>(kPieceBytes / table.spec().wide_row_bytes(), 1);
  for (int64_t first = 0; first < rows; first += rows_each) {
    visit(first, std::min(first + rows_each, rows));
  }
}

Tensor KeysOf(const Table& table) {
  return Tensor::Borrow(nullptr, table.columns().keys(), table.place(), DType::kInt64,
                        {table.size()});
}

void WriteHead(Output& output, const Table& table, const Dims& dims) {
  WriteSelectedRowsHead(
      output, {KeysOf(table), Tensor::ShapeOnly(table.spec().dtype, dims), table.height()});
}

Tensor ReadRows(Input& input, const SelectedRows& head, int64_t count) {
  return ReadValues(input, head.value.dtype(), head.value.dims().With(0, count));
}

}  // namespace

void WriteTable(Output& output, const Table& table) {
  const PlaceGuard guard(table.place());
  WriteHead(output, table, {table.size(), table.spec().width});
  ForEachRange(table, table.size(), [&](int64_t begin, int64_t end) {
    WriteValues(output, table.CopyRows(begin, end));
  });
}

void ReadTable(Input& input, const SelectedRows& head, Table& table) {
  const PlaceGuard guard(table.place());
  table.set_height(head.height);
  table.ReplaceKeys(head.rows);
  ForEachRange(table, head.count(), [&](int64_t begin, int64_t end) {
    table.Assign({table.columns().keys() + begin, end - begin}, ReadRows(input, head, end - begin));
  });
  ForEachRange(table, head.value_rows() - head.count(),
               [&](int64_t begin, int64_t end) { ReadRows(input, head, end - begin); });
}

void WriteTableState(Output& output, const Table& table, const std::string& state) {
  const TableSpec& spec = table.spec();
  const int64_t width = spec.state_width(state);
  WriteHead(output, table, {table.size() + 1, width});
  WriteValues(output, Tensor::Borrow(nullptr, table.columns()[Table::ColumnOfState(state)].data,
                                     table.place(), spec.dtype, {table.size(), width}));
  const double initial = table.states().at(state);
  for (int64_t j = 0; j < width; ++j) {
    spec.dtype == DType::kFloat32 ? output.Write(static_cast<float>(initial))
                                  : output.Write(initial);
  }
}

void ReadTableState(Input& input, Table& table, const std::string& state) {
  const PlaceGuard guard(table.place());
  const SelectedRows head = ReadSelectedRowsHead(input);
  Require(head.value.dtype() == table.spec().dtype &&
              head.value.dims() == Dims{table.size() + 1, table.spec().state_width(state)} &&
              head.rows.ToVector<int64_t>() == KeysOf(table).ToVector<int64_t>(),
          "it was not saved together with its table");
  const RawRows column = table.State(state, 0);
  ForEachRange(table, head.count(), [&](int64_t begin, int64_t end) {
    const Tensor rows = ReadRows(input, head, end - begin);
    CopyBytes(table.place(), column.row(begin), CPUPlace(), rows.raw(), rows.bytes());
  });
  const Tensor spare = ReadRows(input, head, 1);
  table.State(state,
              spare.dtype() == DType::kFloat32 ? *spare.data<float>() : *spare.data<double>());
}

}  // namespace sparsefluid
