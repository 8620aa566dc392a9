#include <bit>
#include <charconv>
#include <cmath>
#include <cstring>

#include "paddle/operators/init/initializer_attrs.h"

namespace sparsefluid::operators {
namespace {

template <class T>
uint64_t BitsOf(const std::string& text) {
  T value{};
  const char* end = text.data() + text.size();
  const std::from_chars_result parsed = std::from_chars(text.data(), end, value);
  Require(parsed.ec == std::errc() && parsed.ptr == end, "the value ", text, " is not a valid ",
          DTypeOf<T>());
  uint64_t bits = 0;
  std::memcpy(&bits, &value, sizeof value);
  return bits;
}

uint64_t ValueBits(const OpContext& c, DType dtype) {
  std::string text = c.Attr<std::string>("str_value");
  if (text.empty()) {
    const double value = c.Attr<double>("value");
    const bool is_whole = !IsFloat(dtype) && value == std::trunc(value) && std::abs(value) < 0x1p63;
    text = is_whole ? Str(static_cast<int64_t>(value)) : Str(value);
  }
  switch (dtype) {
    case DType::kFloat32:
      return BitsOf<float>(text);
    case DType::kFloat64:
      return BitsOf<double>(text);
    case DType::kInt32:
      return BitsOf<int32_t>(text);
    case DType::kInt64:
      return BitsOf<int64_t>(text);
    case DType::kBool:
      return std::bit_cast<double>(BitsOf<double>(text)) != 0 ? 1 : 0;
    case DType::kUInt64:
      break;
  }
  return BitsOf<uint64_t>(text);
}

void InferFillConstant(InferContext& c) {
  VarMeta out = SourceMeta(c);
  out.kind = c.DeclaredKind("Out");
  c.SetOutput("Out", out);
}

struct FillConstantKernel final : OpKernel {
  void Compute(KernelContext& c) const override {
    if (Argument& sparse = c.Out("Out"); sparse.meta.is_sparse()) {
      return c.SetRows(sparse, Tensor(c.place(), DType::kInt64, {0}),
                       Tensor(c.place(), sparse.meta.dtype, {0}));
    }
    const Tensor out = c.Allocate("Out");
    c.row_kernels().Fill(out.raw_rows(out.dims().rank()), ValueBits(c, out.dtype()));
  }
};

}  // namespace

void RegisterFillConstant(OpRegistry& ops) {
  AddSourceOp(ops, "fill_constant", "Makes a tensor of one value, or a SelectedRows with no rows.")
      .PerSample()
      .Infer(InferFillConstant)
      .Attr("value", 0.0, "The value.")
      .Attr("str_value", std::string(),
            "The value in decimal, if it needs more digits than a float32.")
      .Ignores({"force_cpu", "place_type"})
      .KernelForAnyType<FillConstantKernel>();
}

}  // namespace sparsefluid::operators
