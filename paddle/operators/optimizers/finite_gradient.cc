#include "paddle/operators/optimizers/finite_gradient.h"

#include <algorithm>
#include <cmath>
#include <map>

#include "paddle/framework/runtime/finite.h"
#include "paddle/operators/op.h"

namespace sparsefluid::operators {
namespace {

struct CheckGradientKernel final : OpKernel {
  void Compute(KernelContext& /*c*/) const override {}
  void CheckFinite(const KernelContext& c) const override {
    RequireFiniteGradient(c, c.In("Grad"), c.Attr<std::string>("parameter"), DBL_MAX);
  }
};

}  // namespace

void RequireFiniteGradient(const KernelContext& c, const Argument& gradient,
                           const std::string& parameter, double limit) {
  if (gradient.meta.has_no_rows()) return;
  if (gradient.meta.is_sparse()) {
    const bool is_single = gradient.meta.dtype == DType::kFloat32;
    sparsefluid::RequireFiniteGradient(
        is_single ? Merged<float>(c, gradient) : Merged<double>(c, gradient), parameter, limit);
  } else {
    sparsefluid::RequireFiniteGradient(c.Values(gradient), parameter, limit);
  }
}

// Numbers the distinct ids in ascending order, and so adds up what an explicit gradient would hold.
template <class T>
void RequireFiniteGradient(const KernelContext& c, const std::vector<LookupGradient<T>>& lookups,
                           const Argument& parameter, double limit) {
  std::map<int64_t, int64_t> numbers;
  for (const LookupGradient<T>& lookup : lookups) {
    for (const int64_t id : lookup.ids.template ToVector<int64_t>()) numbers[id];
  }
  std::vector<int64_t> distinct;
  for (auto& [id, number] : numbers) {
    number = std::ssize(distinct);
    distinct.push_back(id);
  }

  std::vector<Tensor> numbered;
  std::vector<kernels::SparseRows<T>> parts;
  for (const LookupGradient<T>& lookup : lookups) {
    std::vector<int64_t> ids = lookup.ids.template ToVector<int64_t>();
    for (int64_t& id : ids) id = lookup.padding.Is(id) ? kernels::kNoSlot : numbers[id];
    numbered.push_back(Tensor::FromVector(ids).CopyTo(c.place()));
    parts.emplace_back(lookup.rows).ids = numbered.back().span<const int64_t>();
  }
  const Tensor sums =
      Tensor::Zeros(c.place(), DTypeOf<T>(), {std::ssize(distinct), parameter.meta.dims[1]});
  AddRowsInto(c, parts, sums);
  sparsefluid::RequireFiniteGradient(SelectedRows{Tensor::FromVector(distinct), sums},
                                     parameter.name, limit);
}

template void RequireFiniteGradient(const KernelContext&, const std::vector<LookupGradient<float>>&,
                                    const Argument&, double);
template void RequireFiniteGradient(const KernelContext&,
                                    const std::vector<LookupGradient<double>>&, const Argument&,
                                    double);

void RegisterCheckGradient(OpRegistry& ops) {
  ops.Add("check_gradient",
          "Stands for a gradient that is clipped or accumulated before its optimizer sees it.")
      .Input("Grad", "As the backward pass left it.", {.form = Form::kEither, .finite = true})
      .Attr("parameter", std::string(), "Whose it is, for the error.")
      .NoGrad()
      .Internal()
      .KernelForAnyType<CheckGradientKernel>();
}

}  // namespace sparsefluid::operators
