#include "paddle/io/fluid/table_codec.h"

#include "paddle/table/fluid_view.h"
#include "paddle/table/snapshot.h"

namespace sparsefluid {
namespace {

int64_t RowsInAPiece(const Table& table) {
  return std::max<int64_t>(kPieceBytes / table.spec().decoded_row_bytes(), 1);
}

void ForEachRange(const Table& table, int64_t rows, FunctionRef<void(int64_t, int64_t)> visit) {
  const int64_t rows_each = RowsInAPiece(table);
  for (int64_t first = 0; first < rows; first += rows_each) {
    visit(first, std::min(first + rows_each, rows));
  }
}

void WriteHead(Output& output, const Table& table, const Dims& dims) {
  WriteSelectedRowsHead(output, {FluidView(table).Keys(),
                                 Tensor::ShapeOnly(table.spec().dtype, dims), table.height()});
}

Tensor ReadRows(Input& input, const SelectedRows& head, int64_t count) {
  return ReadValues(input, head.value.dtype(), head.value.dims().With(0, count));
}

}  // namespace

void WriteTable(Output& output, const Table& table) {
  const PlaceGuard guard(table.place());
  WriteHead(output, table, {table.size(), table.spec().width});
  table.Scan(RowsInAPiece(table),
             [&](const Tensor& /*keys*/, const Tensor& rows) { WriteValues(output, rows); });
}

void ReadTable(Input& input, const SelectedRows& head, Table& table) {
  const PlaceGuard guard(table.place());
  const FluidView view(table);
  view.SetKeys(head.rows, head.height);
  ForEachRange(table, head.count(), [&](int64_t begin, int64_t end) {
    view.SetRows(begin, ReadRows(input, head, end - begin));
  });
  ForEachRange(table, head.value_rows() - head.count(),
               [&](int64_t begin, int64_t end) { ReadRows(input, head, end - begin); });
}

void WriteTableState(Output& output, const Table& table, const std::string& state) {
  const PlaceGuard guard(table.place());
  const FluidView view(table);
  const TableSpec& spec = table.spec();
  const int64_t width = spec.state_width(state);
  WriteHead(output, table, {table.size() + 1, width});
  ForEachRange(table, table.size(), [&](int64_t begin, int64_t end) {
    WriteValues(output, view.StateRows(state, begin, end));
  });
  const double initial = view.States().at(state);
  for (int64_t j = 0; j < width; ++j) {
    spec.dtype == DType::kFloat32 ? output.Write(static_cast<float>(initial))
                                  : output.Write(initial);
  }
}

void ReadTableState(Input& input, Table& table, const std::string& state) {
  const PlaceGuard guard(table.place());
  const FluidView view(table);
  const SelectedRows head = ReadSelectedRowsHead(input);
  Require(head.value.dtype() == table.spec().dtype &&
              head.value.dims() == Dims{table.size() + 1, table.spec().state_width(state)} &&
              head.rows.ToVector<int64_t>() == view.Keys().ToVector<int64_t>(),
          "it was not saved together with its table");
  view.SetInitialState(state, 0);
  ForEachRange(table, head.count(), [&](int64_t begin, int64_t end) {
    view.SetStateRows(state, begin, ReadRows(input, head, end - begin));
  });
  const Tensor spare = ReadRows(input, head, 1);
  view.SetInitialState(
      state, spare.dtype() == DType::kFloat32 ? *spare.data<float>() : *spare.data<double>());
}

}  // namespace sparsefluid
