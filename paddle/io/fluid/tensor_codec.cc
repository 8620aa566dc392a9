#include "paddle/io/fluid/tensor_codec.h"

#include "paddle/table/piece.h"
#include "sparsefluid_program.pb.h"

namespace sparsefluid {
namespace {

constexpr uint32_t kRecordVersion = 0;
constexpr int32_t kLongestDescription = 1024;
constexpr int64_t kWordBytes = sizeof(int64_t);

void ReadVersion(Input& input) {
  const auto version = input.Read<uint32_t>();
  Require(version == kRecordVersion, "it is not in Fluid's format: a record starts with ", version,
          ", not ", kRecordVersion);
}

// The tensor's values come next, and are all there.
Tensor ReadShape(Input& input) {
  ReadVersion(input);
  const auto bytes = input.Read<int32_t>();
  proto::TensorDesc wire;
  Require(0 < bytes && bytes <= kLongestDescription &&
              wire.ParsePartialFromString(input.ReadString(bytes)) && wire.IsInitialized(),
          "its description of a tensor is damaged");
  const Dims dims = wire.dims_size() > 0
                        ? Dims(wire.dims().data(), wire.dims().data() + wire.dims_size())
                        : Dims{1};
  Tensor shape = Tensor::ShapeOnly(DTypeWithFluidCode(wire.data_type()), dims);
  input.Expect(shape.numel(), SizeOf(shape.dtype()), "values");
  return shape;
}

void WriteShape(Output& output, const Tensor& tensor) {
  proto::TensorDesc wire;
  wire.set_data_type(FluidCodeOf(tensor.dtype()));
  wire.mutable_dims()->Add(tensor.dims().begin(), tensor.dims().end());
  const std::string bytes = wire.SerializeAsString();
  output.Write(kRecordVersion);
  output.Write(static_cast<int32_t>(bytes.size()));
  output.Write(bytes.data(), std::ssize(bytes));
}

LoD ReadLoD(Input& input) {
  LoD::Levels levels(input.Expect(input.Read<uint64_t>(), 2 * kWordBytes, "levels of LoD"));
  for (std::vector<int64_t>& level : levels) {
    const int64_t bytes = input.Expect(input.Read<uint64_t>(), 1, "bytes of LoD");
    Require(bytes % kWordBytes == 0, "a level of its LoD has ", bytes, " bytes");
    level.resize(bytes / kWordBytes);
    input.Read(level.data(), bytes);
  }
  return LoD(std::move(levels));
}

}  // namespace

LoDTensor ReadLoDTensor(Input& input) {
  const LoDTensor head = ReadLoDTensorHead(input);
  return {ReadValues(input, head.dtype(), head.dims()), head.lod()};
}

LoDTensor ReadLoDTensorHead(Input& input) {
  ReadVersion(input);
  const LoD lod = ReadLoD(input);
  const Tensor shape = ReadShape(input);
  Require(LoDTensor(shape, lod).lod_fits(), "its LoD does not fit its shape ", shape.dims());
  return {shape, lod};
}

SelectedRows ReadSelectedRows(Input& input) {
  SelectedRows sparse = ReadSelectedRowsHead(input);
  sparse.value = ReadValues(input, sparse.value.dtype(), sparse.value.dims());
  return sparse;
}

SelectedRows ReadSelectedRowsHead(Input& input) {
  ReadVersion(input);
  const int64_t count = input.Expect(input.Read<uint64_t>(), kWordBytes, "ids");
  SelectedRows head{.rows = ReadValues(input, DType::kInt64, {count})};
  head.height = input.Read<int64_t>();
  Require(head.height >= 0, "its height is ", head.height);
  head.value = ReadShape(input);
  Require(head.value_rows() >= count, "it has ", count, " ids, but only ", head.value_rows(),
          " rows of values");
  return head;
}

Tensor ReadValues(Input& input, DType dtype, const Dims& dims) {
  Tensor values(CPUPlace(), dtype, dims);
  input.Read(values.raw(), values.bytes());
  return values;
}

void ScanValues(Input& input, const SelectedRows& head,
                FunctionRef<void(int64_t, const Tensor&)> visit) {
  const Dims& dims = head.value.dims();
  const int64_t row_bytes = std::max<int64_t>(dims.row_size(), 1) * SizeOf(head.value.dtype());
  ForEachRange(head.count(), CeilDiv(kPieceBytes / 4, row_bytes), [&](int64_t begin, int64_t end) {
    visit(begin, ReadValues(input, head.value.dtype(), dims.With(0, end - begin)));
  });
}

void WriteLoDTensor(Output& output, const LoDTensor& tensor) {
  Require(tensor.lod_fits(), "its LoD does not fit its shape ", tensor.dims());
  output.Write(kRecordVersion);
  output.Write(int64_t{tensor.lod().depth()});
  for (const std::vector<int64_t>& level : tensor.lod().offsets()) {
    output.Write(std::ssize(level) * kWordBytes);
    output.Write(level.data(), std::ssize(level) * kWordBytes);
  }
  WriteShape(output, tensor);
  WriteValues(output, tensor);
}

void WriteSelectedRowsHead(Output& output, const SelectedRows& head) {
  Require(head.value.dims().rank() > 0 && head.value_rows() >= head.count(), "it has ",
          head.count(), " ids, but values of shape ", head.value.dims());
  output.Write(kRecordVersion);
  output.Write(head.count());
  WriteValues(output, head.rows);
  output.Write(head.height);
  WriteShape(output, head.value);
}

void WriteValues(Output& output, const Tensor& values) {
  if (values.place().is_cpu()) return output.Write(values.raw(), values.bytes());
  constexpr int64_t kValuesAtOnce = 1 << 22;
  const Tensor flat = values.Reshaped({values.numel()});
  ForEachRange(flat.numel(), kValuesAtOnce, [&](int64_t begin, int64_t end) {
    WriteValues(output, flat.SliceRows(begin, end).CopyTo(CPUPlace()));
  });
}

}  // namespace sparsefluid
