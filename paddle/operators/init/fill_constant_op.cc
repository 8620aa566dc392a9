#include <bit>
#include <charconv>
#include <cmath>
#include <cstring>

#include "paddle/operators/common/windows.h"
#include "paddle/operators/init/initializer_attrs.h"
#include "paddle/operators/tensor_math.h"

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
  if (c.Has("ValueTensor")) RequireOneNumber(c.In("ValueTensor"));
  c.SetOutput("Out", out);
}

void InferFillBatchSizeLike(InferContext& c) {
  const VarMeta& like = c.Meta("Input");
  const int from = like.dims.Axis(c.Attr<int32_t>("input_dim_idx"));
  Dims dims(c.Sizes("shape"));
  const int to = dims.Axis(c.Attr<int32_t>("output_dim_idx"));
  Require(dims.With(to, 1).numel() != kUnknown, "only size ", to, " of the shape ", dims,
          " may be -1");
  dims[to] = like.dims[from];
  if (from == 0 && like.lod_level > 0)
    dims[to] = like.lod != nullptr ? like.lod->sequence_count() : kUnknown;
  c.SetOutput("Out", {.dtype = DTypeAttr(c), .dims = dims});
}

void InferFillAnyLike(InferContext& c) {
  VarMeta out = c.Meta("X");
  if (c.Attr<int32_t>("dtype") != -1) out.dtype = DTypeAttr(c);
  c.SetOutput("Out", out);
}

struct FillKernel : OpKernel {
  void Compute(KernelContext& c) const override {
    const Tensor out = c.Allocate("Out");
    c.Launch([rows = &c.row_kernels(), cells = out.raw_rows(out.dims().rank()),
              bits = ValueBits(c, out.dtype())] { rows->Fill(cells, bits); });
  }
};

struct FillConstantKernel final : FillKernel {
  void Compute(KernelContext& c) const override {
    Argument& out = c.Out("Out");
    if (out.meta.is_sparse()) {
      return c.SetRows(out, Tensor(c.place(), DType::kInt64, {0}),
                       Tensor(c.place(), out.meta.dtype, {0}));
    }
    if (!c.Has("ValueTensor")) return FillKernel::Compute(c);
    const Tensor value = Cast(c, c.Values("ValueTensor"), out.meta.dtype);
    c.Set(out, ReadWindow(c, value, Window::Repeating({1}, out.meta.dims.numel())));
  }
};

OpSchema& AddValueAttrs(OpSchema& schema) {
  return schema.Attr("value", 0.0, "The value.")
      .Attr("str_value", std::string(),
            "The value in decimal, if it needs more digits than a float32.")
      .Ignores({"force_cpu", "place_type"});
}

}  // namespace

void RegisterFillConstant(OpRegistry& ops) {
  AddValueAttrs(AddSourceOp(ops, "fill_constant",
                            "Makes a tensor of one value, or a SelectedRows with no rows."))
      .RunTimeSizes("shape", "ShapeTensor", "ShapeTensorList")
      .Input("ValueTensor", "Replaces `value`.", {.elements = Elements::kAny, .optional = true})
      .Batch({.takes_own_sizes = true})
      .Infer(InferFillConstant)
      .KernelForAnyType<FillConstantKernel>();

  AddValueAttrs(
      AddSourceOp<int32_t>(ops, "fill_constant_batch_size_like",
                           "Makes a tensor of one value, and takes one of its sizes from Input."))
      .Input("Input", "Only its shape is read. With a LoD, its first size counts its sequences.",
             {.elements = Elements::kAny, .shape_only = true})
      .Attr("input_dim_idx", int32_t{0}, "The axis of Input whose size is taken.")
      .Attr("output_dim_idx", int32_t{0}, "The axis of Out that gets it.")
      .Replayable()
      .Infer(InferFillBatchSizeLike)
      .KernelForAnyType<FillKernel>();

  AddValueAttrs(ops.Add("fill_any_like", "Makes a tensor of one value, in the shape of X."))
      .Input("X", "Only its shape is read.", {.elements = Elements::kAny, .shape_only = true})
      .Output("Out", "Of X's shape and LoD.")
      .Attr("dtype", int32_t{-1}, "As `fill_constant` numbers it, or -1 for that of X.")
      .PerSample()
      .Replayable()
      .Infer(InferFillAnyLike)
      .NoGrad()
      .KernelForAnyType<FillKernel>();
}

}  // namespace sparsefluid::operators
