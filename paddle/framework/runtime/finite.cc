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

}  // namespace

std::string BadNumber::text() const { return std::isnan(value) ? "nan" : Str(value); }

std::optional<BadNumber> FirstBadNumber(Tensor values, double limit) {
  if (!values.defined() || !IsFloat(values.dtype())) return std::nullopt;
  values.MoveTo(CPUPlace());
  return values.dtype() == DType::kFloat32 ? FirstAmong<float>(values, limit)
                                           : FirstAmong<double>(values, limit);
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
