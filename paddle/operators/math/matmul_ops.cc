// `matmul` and `matmul_v2`, which differ only in their attributes.
#include "paddle/operators/op.h"
#include "paddle/operators/tensor_math.h"

namespace sparsefluid::operators {
namespace {

// A batch of matrices. The values are there only in a kernel.
struct Operand {
  Dims dims;
  bool transposed = false;
  Tensor values = {};

  int64_t rows() const { return dims[dims.rank() - (transposed ? 1 : 2)]; }
  int64_t columns() const { return dims[dims.rank() - (transposed ? 2 : 1)]; }
  Dims batch() const { return dims.First(dims.rank() - 2); }
  Operand Flipped() const { return {dims, !transposed, values}; }
};

// Both operands at one rank. A vector X is a row, and a vector Y a column.
struct Operands {
  explicit Operands(const OpContext& c) {
    const bool is_v2 = c.schema().FindAttr("trans_x") != nullptr;
    const Dims& x_dims = c.Meta("X").dims;
    const Dims& y_dims = c.Meta("Y").dims;
    x.transposed = x_dims.rank() > 1 && c.Attr<bool>(is_v2 ? "trans_x" : "transpose_X");
    y.transposed = y_dims.rank() > 1 && c.Attr<bool>(is_v2 ? "trans_y" : "transpose_Y");
    alpha = is_v2 ? 1 : c.Attr<double>("alpha");
    const int rank = std::max({x_dims.rank(), y_dims.rank(), 2});
    x.dims = AtRank(x_dims, rank);
    y.dims = AtRank(y_dims.rank() == 1 ? Dims{y_dims[0], 1} : y_dims, rank);

    bool fits = SizesFit(x.columns(), y.rows());
    for (int axis = 0; axis < rank - 2; ++axis) {
      const std::optional<int64_t> size = BroadcastSize(x.dims[axis], y.dims[axis]);
      fits = fits && size;
      product.Append(size.value_or(0));
    }
    Require(fits, c.In("X"), " of shape ", x_dims, " gives ", x.columns(),
            " columns in a batch of ", x.batch(), ", but ", c.In("Y"), " of shape ", y_dims,
            " gives ", y.rows(), " rows in a batch of ", y.batch());
    product.Append(x.rows()).Append(y.columns());
  }

  explicit Operands(const KernelContext& c) : Operands(static_cast<const OpContext&>(c)) {
    x.values = c.Values("X").Reshaped(x.dims);
    y.values = c.Values("Y").Reshaped(y.dims);
  }

  static Dims AtRank(const Dims& dims, int rank) {
    Dims longer;
    for (int axis = dims.rank() - rank; axis < dims.rank(); ++axis)
      longer.Append(axis < 0 ? 1 : dims[axis]);
    return longer;
  }

  // Then X's batch is only more rows of one product.
  bool is_one_product() const {
    return y.batch().numel() == 1 && (!x.transposed || x.batch().numel() == 1);
  }

  Operand x, y;
  Dims product;
  double alpha;
};

void InferMatmul(InferContext& c) {
  const VarMeta& x = c.Meta("X");
  const Operands operands(c);
  const Dims& product = operands.product;
  Dims dims = product.First(product.rank() - 2);
  if (x.dims.rank() > 1) dims.Append(operands.x.rows());
  if (c.Meta("Y").dims.rank() > 1) dims.Append(operands.y.columns());
  if (dims.rank() == 0) dims = {1};
  const bool keeps_rows = x.dims.rank() == product.rank() && SizesFit(x.dims[0], dims[0]) &&
                          (x.dims.rank() > 2 || !operands.x.transposed);
  c.SetOutput("Out", keeps_rows ? x.WithDims(dims) : VarMeta{.dtype = x.dtype, .dims = dims});
}

template <class T>
class Multiplier {
 public:
  Multiplier(const KernelContext& c, const Operands& operands) : math_(c), operands_(operands) {}

  // alpha * a * b, with the product's batch unless the op is one product.
  Tensor Multiply(const Operand& a, const Operand& b) const {
    if (!operands_.is_one_product()) return InBatches(a, b);
    return math_.BatchProduct(AsFactor(a), AsFactor(b), 1, operands_.alpha);
  }

  // For an operand whose gradient, before any transposition, is a * b.
  Tensor GradientOf(const Operand& operand, const Operand& a, const Operand& b) const {
    const Tensor whole = operand.transposed ? Multiply(b.Flipped(), a.Flipped()) : Multiply(a, b);
    return operands_.is_one_product() ? whole : math_.Reduce(whole, operand.dims);
  }

 private:
  static kernels::Factor<T> AsFactor(const Operand& a) {
    return {a.values.matrix<const T>(a.dims.rank() - 1), a.transposed};
  }

  Dims InEveryBatch(int64_t rows, int64_t columns) const {
    return operands_.product.First(operands_.product.rank() - 2).Append(rows).Append(columns);
  }

  Tensor InBatches(const Operand& a, const Operand& b) const {
    std::vector<Tensor> held;
    const auto factor = [&](const Operand& m) -> kernels::Factor<T> {
      const int64_t height = m.dims[m.dims.rank() - 2];
      const int64_t width = m.dims.back();
      const bool is_batched = m.batch().numel() != 1;
      const Tensor& all = held.emplace_back(
          is_batched ? math_.Expand(m.values, InEveryBatch(height, width)) : m.values);
      return {{all.data<T>(), height, width}, m.transposed, is_batched};
    };
    const Dims dims = InEveryBatch(a.rows(), b.columns());
    return math_
        .BatchProduct(factor(a), factor(b), dims.Product(0, dims.rank() - 2), operands_.alpha)
        .Reshaped(dims);
  }

  TensorMath<T> math_;
  const Operands& operands_;
};

template <class T>
struct MatmulKernel final : OpKernel {
  void Compute(KernelContext& c) const override {
    const Operands operands(c);
    c.Set("Out", Multiplier<T>(c, operands).Multiply(operands.x, operands.y));
  }
};

template <class T>
struct MatmulGradKernel final : OpKernel {
  void Compute(KernelContext& c) const override {
    const Operands operands(c);
    const Multiplier<T> multiplier(c, operands);
    const auto& [x, y, product, alpha] = operands;
    const Operand grad{product, false, c.Values("Out@GRAD").Reshaped(product)};
    if (c.Wants("X@GRAD")) c.Set("X@GRAD", multiplier.GradientOf(x, grad, y.Flipped()));
    if (c.Wants("Y@GRAD")) c.Set("Y@GRAD", multiplier.GradientOf(y, x.Flipped(), grad));
  }
};

OpSchema& AddMatmul(OpRegistry& ops, const char* type, const char* doc, const char* transposes_x,
                    const char* transposes_y) {
  return ops.Add(type, doc)
      .Input("X", "A vector, a matrix or a batch of matrices.")
      .Input("Y", "The same. Batches are broadcast.")
      .Output("Out", "Keeps X's LoD if it keeps X's first axis.")
      .Attr(transposes_x, false, "Transposes X's matrices first.")
      .Attr(transposes_y, false, "The same for Y.")
      .PerSample()
      .Replayable()
      .Infer(InferMatmul)
      .FloatKernels<MatmulKernel>();
}

}  // namespace

void RegisterMatmul(OpRegistry& ops) {
  AddMatmul(ops, "matmul", "alpha times the matrix product, as NumPy's matmul gives it.",
            "transpose_X", "transpose_Y")
      .Attr("alpha", 1.0, "A factor for the product.");
  AddMatmul(ops, "matmul_v2", "`matmul` as Paddle 2 writes it.", "trans_x", "trans_y");
  for (const char* type : {"matmul", "matmul_v2"}) {
    ops.AddGradient(type, {.of = {"X", "Y"}, .reads = {"X", "Y"}}).FloatKernels<MatmulGradKernel>();
  }
}

}  // namespace sparsefluid::operators
