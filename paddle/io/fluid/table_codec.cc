#include "paddle/io/fluid/table_codec.h"

#include "paddle/table/fluid_view.h"
#include "paddle/table/piece.h"

namespace sparsefluid {
namespace {

int64_t RowsInAPiece(const Table& table) {
  return std::max<int64_t>(kPieceBytes / table.spec().decoded_row_bytes(), 1);
}

void WriteHead(Output& output, const Table& table, const Dims& dims) {
  WriteSelectedRowsHead(output, {FluidView(table).Keys(),
                                 Tensor::ShapeOnly(table.spec().dtype, dims), table.height()});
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
  view.Start(head.count(), head.height);
  ScanValues(input, head, [&](int64_t first, const Tensor& rows) {
    const int64_t end = first + rows.dims()[0];
    view.Append(head.rows.SliceRows(first, end), rows);
    Require(table.size() == end, "the keys of a table must differ, but some occur twice");
  });
  input.Skip((head.value_rows() - head.count()) * table.spec().decoded_row_bytes());
}

void WriteTableState(Output& output, const Table& table, const std::string& state) {
  const PlaceGuard guard(table.place());
  const FluidView view(table);
  const TableSpec& spec = table.spec();
  const int64_t width = spec.state_width(state);
  WriteHead(output, table, {table.size() + 1, width});
  ForEachRange(table.size(), RowsInAPiece(table), [&](int64_t begin, int64_t end) {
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
  ScanValues(input, head,
             [&](int64_t first, const Tensor& rows) { view.SetStateRows(state, first, rows); });
  const Tensor spare = ReadValues(input, head.value.dtype(), {head.value.dims()[1]});
  view.SetInitialState(
      state, spare.dtype() == DType::kFloat32 ? *spare.data<float>() : *spare.data<double>());
}

}  // namespace sparsefluid
