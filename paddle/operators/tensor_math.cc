#include "paddle/operators/tensor_math.h"

#include <algorithm>

#include "paddle/framework/runtime/elementwise_chain.h"

namespace sparsefluid::operators {
namespace {

// Leaves a call in the kernel's chain, if that is possible and pays. With no layout, nothing is
// broadcast.
template <class T, class Formula>
bool JoinsChain(const KernelContext& c, const Formula& formula, const Tensor& x, const Tensor& y,
                const Tensor& out, const kernels::Broadcast* layout = nullptr) {
  if constexpr (std::is_integral_v<T>) {
    return false;
  } else {
    if (c.chain() == nullptr || !ElementwiseChain::Suits(out)) return false;
    if (x.dtype() != out.dtype() || y.dtype() != out.dtype()) return false;  // The call will fail.
    if (layout != nullptr && layout->rank > kernels::ChainLink::kMostAxes) return false;
    const Dims flat{out.numel()};
    c.chain()->Add(formula, layout != nullptr ? *layout : kernels::Broadcast(flat, flat, flat), x,
                   y, out);
    return true;
  }
}

}  // namespace

template <class T>
Tensor NumberMath<T>::Map(const typename Formulas::Unary& formula, const Tensor& x) const {
  Tensor out = New(x.dims());
  if (JoinsChain<T>(c_, formula, x, x, out)) return out;
  const ElementwiseChain::Overtaking ahead(c_.chain(), x, x);
  Launch<&Numbers::Map>(formula, x.span<const T>(), out.data<T>());
  return out;
}

template <class T>
Tensor NumberMath<T>::Zip(const typename Formulas::Binary& formula, const Tensor& x,
                          const Tensor& y) const {
  Dims dims = x.dims();
  for (int axis = 0; axis < dims.rank(); ++axis) {
    if (dims[axis] == 1) dims[axis] = y.dims()[axis];
  }
  Tensor out = New(dims);
  const kernels::Broadcast layout(dims, x.dims(), y.dims());
  if (JoinsChain<T>(c_, formula, x, y, out, &layout)) return out;
  const ElementwiseChain::Overtaking ahead(c_.chain(), x, y);
  Launch<&Numbers::Zip>(formula, layout, x.data<T>(), y.data<T>(), out.data<T>());
  return out;
}

template <class T>
Tensor NumberMath<T>::Expand(const Tensor& x, const Dims& larger) const {
  if (x.dims() == larger) return x;
  Tensor out = New(larger);
  const typename Formulas::Binary first = kernels::First{};
  const kernels::Broadcast layout(larger, x.dims(), x.dims());
  if (JoinsChain<T>(c_, first, x, x, out, &layout)) return out;
  Launch<&Numbers::Zip>(first, layout, x.data<T>(), x.data<T>(), out.data<T>());
  return out;
}

template <class T>
Tensor NumberMath<T>::Reduce(Tensor x, const Dims& smaller,
                             const typename Formulas::Fold& fold) const {
  if (x.numel() == 0) return Tensor::Zeros(c_.place(), DTypeOf<T>(), smaller);
  const ElementwiseChain::Overtaking ahead(c_.chain(), x, x);
  // One pass for each run of neighbouring axes that are reduced.
  for (int first = 0, last = 0; first < smaller.rank(); first = std::max(last, first + 1)) {
    Dims dims = x.dims();
    for (last = first; last < dims.rank() && smaller[last] == 1; ++last) dims[last] = 1;
    if (dims == x.dims()) continue;
    const Tensor out = New(dims);
    Launch<&Numbers::Reduce>(
        fold,
        kernels::AroundAxis{dims.Product(0, first), x.dims().Product(first, last),
                            dims.Product(last, dims.rank())},
        x.data<T>(), out.data<T>());
    x = out;
  }
  return x;
}

template class NumberMath<float>;
template class NumberMath<double>;
template class NumberMath<int64_t>;

template <class T>
Tensor TensorMath<T>::MapGradient(const kernels::UnaryFormula& formula, const Tensor& at,
                                  const Tensor& grads) const {
  Tensor out = this->New(at.dims());
  if (JoinsChain<T>(this->c_, kernels::GradientOf{formula}, at, grads, out)) return out;
  this->template Launch<&Dense::MapGradient>(formula, at.span<const T>(), grads.data<T>(),
                                             out.data<T>());
  return out;
}

template <class T>
Tensor TensorMath<T>::Mean(const Tensor& x, const Dims& smaller) const {
  const Tensor sums = this->Reduce(x, smaller);
  return x.numel() == 0 ? sums
                        : this->Scale(sums, static_cast<double>(sums.numel()) /
                                                static_cast<double>(x.numel()));
}

template <class T>
Tensor TensorMath<T>::Product(kernels::Factor<T> x, kernels::Factor<T> y,
                              const kernels::Epilogue<T>& then) const {
  Tensor out = this->New({x.rows(), y.columns()});
  const Products<T> product{x, y, out.data<T>(), 1, 1, this->c_.precision()};
  if (out.numel() > 0) this->template Launch<&Dense::Multiply>(product, then);
  return out;
}

template <class T>
Tensor TensorMath<T>::BatchProduct(kernels::Factor<T> x, kernels::Factor<T> y, int64_t count,
                                   double scale) const {
  Tensor out = this->New({count, x.rows(), y.columns()});
  const Products<T> products{
      x, y, out.data<T>(), count, static_cast<T>(scale), this->c_.precision()};
  if (out.numel() > 0) this->template Launch<&Dense::Multiply>(products, kernels::Epilogue<T>{});
  return out;
}

template class TensorMath<float>;
template class TensorMath<double>;

Tensor Cast(const KernelContext& c, const Tensor& x, DType dtype) {
  if (x.dtype() == dtype) return x;
  if (x.dtype() == DType::kUInt64 && dtype == DType::kInt64) return x.Reinterpreted(dtype);
  Tensor out(c.place(), dtype, x.dims());
  LaunchOnCells<float>(c, kernels::ConvertCells{x.raw(), x.dtype(), out.raw(), dtype}, 1, x.numel(),
                       1);
  return out;
}

}  // namespace sparsefluid::operators
