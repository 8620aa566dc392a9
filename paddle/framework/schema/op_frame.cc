#include "paddle/framework/schema/op_frame.h"

#include <algorithm>
#include <utility>

#include "paddle/framework/schema/op_registry.h"

namespace sparsefluid {
namespace {

template <class Slot>
std::vector<std::vector<Argument>> LayOut(const std::vector<Slot>& declared, const SlotMap& given,
                                          bool is_fused) {
  std::vector<std::vector<Argument>> slots;
  for (const Slot& slot : declared) {
    std::vector<Argument>& arguments = slots.emplace_back();
    const auto names = given.find(slot.name);
    if (names == given.end()) continue;
    for (const std::string& name : names->second) {
      arguments.push_back({name, slot.rules.list && !is_fused
                                     ? Str(slot.name, "[", arguments.size(), "]")
                                     : slot.name});
    }
  }
  return slots;
}

void CheckRules(const Argument& input, const InputRules& rules) {
  const VarMeta& meta = input.meta;
  const bool needs_sparse = rules.form == Form::kSparse || rules.form == Form::kTable;
  Require(meta.is_sparse() ? rules.form != Form::kDense : !needs_sparse, input, " is a ", meta.kind,
          ", but must be a ", needs_sparse ? VarKind::kSelectedRows : VarKind::kLoDTensor);
  Require(meta.dims.rank() > 0, input, " has no shape: no op has written it");
  if (rules.elements == Elements::kIds) {
    Require(meta.is_sparse() || IsInteger(meta.dtype), input,
            " must be int64, int32 or uint64, not ", meta.dtype);
  }
  Require(rules.rank == 0 || rules.rank == meta.dims.rank(), input, " must have ", rules.rank,
          " dimensions, but its shape is ", meta.dims);
}

void CheckIsLike(const Argument& given, const VarMeta& expected) {
  const VarMeta& meta = given.meta;
  Require(meta.kind == expected.kind, given, " must be a ", expected.kind);
  Require(SizesFit(meta.row_count(), expected.row_count()), given, " has ", meta.row_count(),
          " rows, but must have ", expected.row_count());
  if (meta.has_no_rows()) return;
  const Dims dims = meta.is_sparse() ? expected.dims.With(0, kUnknown) : expected.dims;
  Require(meta.dims.Fits(dims), given, " has shape ", meta.dims, ", but must have ", dims);
}

std::vector<int64_t> IntegersOf(const Attribute& attr) {
  if (const auto* one = std::get_if<int32_t>(&attr)) return {*one};
  if (const auto* list = std::get_if<std::vector<int32_t>>(&attr))
    return {list->begin(), list->end()};
  return std::get<std::vector<int64_t>>(attr);
}

// Returns the `count` integers of an input, which are kNotYet while the program is built.
std::vector<int64_t> IntegersOf(const Argument& input, int64_t count) {
  Require(count != kUnknown, input, " must have a fixed length, but its shape is ",
          input.meta.dims);
  Require(SizesFit(input.meta.dims.numel(), count), input, " must hold ", count,
          count == 1 ? " integer" : " integers", ", but has shape ", input.meta.dims);
  std::vector<int64_t> integers(count, kNotYet);
  if (input.variable == nullptr) return integers;
  const Tensor& values = *input.variable->tensor();
  if (values.dtype() == DType::kInt32) {
    std::ranges::copy(values.ToVector<int32_t>(), integers.begin());
  } else {
    integers = values.Reinterpreted(DType::kInt64).ToVector<int64_t>();
    std::ranges::replace(integers, kNotYet, kNotYet + 1);
  }
  return integers;
}

}  // namespace

std::string ToString(const Argument& argument) {
  return Str(argument.slot, " (\"", argument.name, "\")");
}

OpFrame::OpFrame(OpDesc desc) : op(std::move(desc)), schema(OpRegistry::Global().Get(op.type)) {
  schema.Normalize(op);
  inputs = LayOut(schema.inputs, op.inputs, !op.parts.empty());
  outputs = LayOut(schema.outputs, op.outputs, !op.parts.empty());
  for (const AttrSchema& attr : schema.attrs) attrs.push_back(&op.attrs.at(attr.name));
  if (schema.forward == nullptr) return;

  for (size_t in = 0; in < inputs.size(); ++in) {
    const std::string& name = schema.inputs[in].name;
    for (size_t out = 0; out < schema.forward->outputs.size(); ++out) {
      const std::string& result = schema.forward->outputs[out].name;
      if (name == result || name == GradName(result)) checks.emplace_back(out, in);
    }
    for (size_t out = 0; out < outputs.size(); ++out) {
      if (schema.outputs[out].name != GradName(name) || outputs[out].empty()) continue;
      if (outputs[out].size() != inputs[in].size()) {
        FailIn(op, Str(GradName(name), " must list as many variables as ", name));
      }
      mirrors.emplace_back(out, in);
    }
  }
}

void OpFrame::Infer() {
  const Argument* typed = nullptr;
  for (size_t slot = 0; slot < inputs.size(); ++slot) {
    const InputRules& rules = schema.inputs[slot].rules;
    for (const Argument& input : inputs[slot]) {
      CheckRules(input, rules);
      const bool is_number = rules.elements == Elements::kNumber;
      if ((rules.elements != Elements::kFloat && !is_number) || input.meta.has_no_rows()) continue;
      const DType own = input.meta.dtype;
      Require(IsFloat(own) || (is_number && IsInteger(own)), input, " must be ",
              is_number ? "floats or integers" : "float32 or float64", ", not ", own);
      if (typed == nullptr) typed = &input, dtype = own;
      Require(own == dtype || (IsInteger(own) && IsInteger(dtype)), input, " is ", own, ", but ",
              *typed, " is ", typed->meta.dtype);
      if (IsInteger(own) && own != DType::kInt32) dtype = DType::kInt64;
    }
  }

  if (schema.forward != nullptr) {
    InferContext context(*this, /*for_gradient=*/true);
    schema.forward->infer(context);
    for (const auto& [out, in] : mirrors) {
      for (size_t i = 0; i < outputs[out].size(); ++i) outputs[out][i].meta = inputs[in][i].meta;
    }
  }
  if (schema.infer != nullptr) {
    InferContext context(*this, /*for_gradient=*/false);
    schema.infer(context);
  }

  if (typed == nullptr && !outputs.empty() && !outputs[0].empty()) dtype = outputs[0][0].meta.dtype;
}

bool OpFrame::HasRunTimeSizes() const {
  for (size_t slot = 0; slot < inputs.size(); ++slot) {
    if (!inputs[slot].empty() && !schema.inputs[slot].rules.gives.empty()) return true;
  }
  return false;
}

std::vector<int64_t> OpContext::Sizes(Key attr) const {
  const Attribute& written = *frame_.attrs[IndexOf(frame_.schema.attrs, attr)];
  std::vector<int64_t> sizes = IntegersOf(written);
  for (size_t slot = 0; slot < frame_.inputs.size(); ++slot) {
    const std::vector<Argument>& given = frame_.inputs[slot];
    const InputSchema& declared = frame_.schema.inputs[slot];
    if (given.empty() || declared.rules.gives != attr.text()) continue;
    if (declared.rules.list) {
      Require(given.size() == sizes.size(), declared.name, " needs a variable for each of the ",
              sizes.size(), " entries of ", attr.text());
      for (size_t i = 0; i < sizes.size(); ++i) {
        if (sizes[i] == -1) sizes[i] = IntegersOf(given[i], 1)[0];
      }
    } else if (std::holds_alternative<int32_t>(written)) {
      sizes = IntegersOf(given[0], 1);
    } else if (sizes.empty() || given[0].variable != nullptr) {
      sizes = IntegersOf(given[0], sizes.empty() ? given[0].meta.dims.numel() : std::ssize(sizes));
    } else {
      std::ranges::replace(sizes, int64_t{-1}, kNotYet);  // The rest say what to expect.
    }
  }
  return sizes;
}

const std::vector<Argument>& InferContext::Standing(Key slot) const {
  if (!for_gradient_) return Outputs(slot);
  const size_t wanted = IndexOf(frame_.schema.forward->outputs, slot);
  for (const auto& [out, in] : frame_.checks) {
    if (out == wanted) return frame_.inputs[in];
  }
  static const std::vector<Argument> none;
  return none;
}

int64_t InferContext::OutputCount(Key slot) const { return std::ssize(Standing(slot)); }

VarKind InferContext::DeclaredKind(Key slot) const { return Standing(slot).at(0).meta.kind; }

void InferContext::SetOutput(Key slot, const VarMeta& meta, int64_t index) {
  if (!for_gradient_) {
    std::vector<Argument>& outputs = Outputs(slot);
    if (!outputs.empty()) outputs.at(index).meta = meta;
    return;
  }
  const size_t wanted = IndexOf(frame_.schema.forward->outputs, slot);
  for (const auto& [out, in] : frame_.checks) {
    if (out == wanted && !frame_.inputs[in].empty()) CheckIsLike(frame_.inputs[in].at(index), meta);
  }
}

}  // namespace sparsefluid
