#include "paddle/framework/runtime/finite.h"

#include <algorithm>
#include <cmath>

namespace sparsefluid {
namespace {

template <class T>
std::optional<BadNumber> FirstAmong(const Tensor& values, double limit) {
  const Span<const T> all = values.span<const T>();
  const T* const bad =
      std::find_if(all.begin(), all.end(), [&](T x) { return !(std::fabs(x) <= limit); });
  if (bad == all.end()) return std::nullopt;
  Dims position = values.dims();
  for (int64_t rest = bad - all.begin(), axis = position.rank() - 1; axis >= 0; --axis) {
    position[static_cast<int>(axis)] = rest % values.dims()[static_cast<int>(axis)];
    rest /= values.dims()[static_cast<int>(axis)];
  }
  return BadNumber{*bad, position};
}

void RequireFinite(const Argument& argument, const Variable& variable, const char* verb) {
  Tensor values;
  if (const LoDTensor* dense = variable.tensor()) values = *dense;
  if (const SelectedRows* sparse = variable.selected_rows()) values = sparse->value;
  if (const auto bad = FirstBadNumber(values))
    Fail(argument, verb, bad->text(), " at ", bad->position);
}

// A number that is not finite tells more than an earlier one that is only large.
std::optional<BadNumber> FirstBadGradient(const Tensor& values, double limit) {
  const std::optional<BadNumber> not_finite = FirstBadNumber(values);
  return not_finite ? not_finite : FirstBadNumber(values, limit);
}

[[noreturn]] void FailOnGradient(const std::string& parameter, const BadNumber& bad,
                                 const std::string& where) {
  const bool overflows = std::isfinite(bad.value);
  const std::string problem =
      overflows ? Str("would overflow its update: it has ", bad.text(), where,
                      ". Lower the learning rate, or clip the gradients")
                : Str("is not finite: it has ", bad.text(), where,
                      ". FLAGS_sparsefluid_check_nan_inf=1 names the op where that began");
  throw Error(overflows ? ErrorKind::kOverflow : ErrorKind::kNotFinite,
              Str("the gradient of \"", parameter, "\" ", problem), parameter);
}

}  // namespace

std::string BadNumber::text() const { return std::isnan(value) ? "nan" : Str(value); }

std::optional<BadNumber> FirstBadNumber(Tensor values, double limit) {
  if (!values.defined() || !IsFloat(values.dtype())) return std::nullopt;
  values.MoveTo(CPUPlace());
  return values.dtype() == DType::kFloat32 ? FirstAmong<float>(values, limit)
                                           : FirstAmong<double>(values, limit);
}

double LargestGradientFor(const Tensor& rate, std::string_view name_of_rate, bool has_state) {
  const Tensor value = rate.CopyTo(CPUPlace());
  if (const std::optional<BadNumber> bad = FirstBadNumber(value)) {
    FailAs(ErrorKind::kNotFinite, "the learning rate \"", name_of_rate, "\" is not finite: it is ",
           bad->text(), " as a ", rate.dtype());
  }
  const bool is_single = value.dtype() == DType::kFloat32;
  const double largest = is_single ? FLT_MAX : DBL_MAX;
  const double factor = std::fabs(is_single ? *value.data<float>() : *value.data<double>());
  return std::min(largest / std::max(factor, 1.0), has_state ? std::sqrt(largest) : largest);
}

void RequireFiniteGradient(const Tensor& gradient, const std::string& parameter, double limit) {
  if (const std::optional<BadNumber> bad = FirstBadGradient(gradient, limit)) {
    FailOnGradient(parameter, *bad, Str(" at ", bad->position));
  }
}

void RequireFiniteGradient(const SelectedRows& merged, const std::string& parameter, double limit) {
  if (const std::optional<BadNumber> bad = FirstBadGradient(merged.value, limit)) {
    const int64_t id = merged.rows.ToVector<int64_t>()[bad->position[0]];
    FailOnGradient(parameter, *bad, Str(" in the row of id ", id));
  }
}

void RequireFiniteInputs(const OpFrame& frame) {
  for (size_t slot = 0; slot < frame.inputs.size(); ++slot) {
    const InputRules& rules = frame.schema.inputs[slot].rules;
    if (rules.shape_only || rules.form == Form::kDenseOrTable || rules.elements == Elements::kIds)
      continue;
    for (const Argument& input : frame.inputs[slot]) {
      RequireFinite(input, input.held.empty() ? *input.variable : input.held, " already has ");
    }
  }
}

void RequireFiniteOutputs(const OpFrame& frame) {
  for (const std::vector<Argument>& slot : frame.outputs) {
    for (const Argument& output : slot) RequireFinite(output, output.held, " would get ");
  }
}

}  // namespace sparsefluid
