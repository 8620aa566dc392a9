#include "paddle/operators/optimizers/finite_gradient.h"

#include <map>

#include "paddle/framework/runtime/finite.h"
#include "paddle/operators/op.h"

namespace sparsefluid::operators {
namespace {

[[noreturn]] void FailOnGradient(const std::string& parameter, const NonFinite& bad,
                                 const std::string& where) {
  Fail("the gradient of \"", parameter, "\" is not finite: it has ", bad.value, where,
       ". FLAGS_sparsefluid_check_nan_inf=1 names the op where that began");
}

void RequireFiniteRows(const SelectedRows& merged, const std::string& parameter) {
  if (const std::optional<NonFinite> bad = FirstNonFinite(merged.value)) {
    const int64_t id = merged.rows.ToVector<int64_t>()[bad->position[0]];
    FailOnGradient(parameter, *bad, Str(" in the row of id ", id));
  }
}

struct CheckGradientKernel final : OpKernel {
  void Compute(KernelContext& /*c*/) const override {}
  void CheckFinite(const KernelContext& c) const override {
    RequireFiniteGradient(c, c.In("Grad"), c.Attr<std::string>("parameter"));
  }
};

}  // namespace

void RequireFiniteRate(const Argument& rate) {
  if (const std::optional<NonFinite> bad = FirstNonFinite(KernelContext::Values(rate))) {
    Fail("the learning rate \"", rate.name, "\" is not finite: it is ", bad->value, " as a ",
         rate.meta.dtype);
  }
}

void RequireFiniteGradient(const KernelContext& c, const Argument& gradient,
                           const std::string& parameter) {
  if (gradient.meta.has_no_rows()) return;
  if (gradient.meta.is_sparse()) {
    const bool is_single = gradient.meta.dtype == DType::kFloat32;
    RequireFiniteRows(is_single ? Merged<float>(c, gradient) : Merged<double>(c, gradient),
                      parameter);
  } else if (const std::optional<NonFinite> bad = FirstNonFinite(c.Values(gradient))) {
    FailOnGradient(parameter, *bad, Str(" at ", bad->position));
  }
}

// Numbers the distinct ids in ascending order, and so adds up what an explicit gradient would hold.
template <class T>
void RequireFiniteGradient(const KernelContext& c, const std::vector<LookupGradient<T>>& lookups,
                           const Argument& parameter) {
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
  RequireFiniteRows({Tensor::FromVector(distinct), sums}, parameter.name);
}

template void RequireFiniteGradient(const KernelContext&, const std::vector<LookupGradient<float>>&,
                                    const Argument&);
template void RequireFiniteGradient(const KernelContext&,
                                    const std::vector<LookupGradient<double>>&, const Argument&);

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
