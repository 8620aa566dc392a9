// One op with its arguments laid out by its schema. A program being built fills in what it has
// declared, a running op what its variables hold, and the same checks and inference serve both.
#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "paddle/framework/schema/op_schema.h"

namespace sparsefluid {

// While a program is built, this stands for an integer that a variable will give in a run.
inline constexpr int64_t kNotYet = INT64_MIN;

// A variable's metadata: everything except its values.
struct VarMeta {
  VarKind kind = VarKind::kLoDTensor;
  DType dtype = DType::kFloat32;
  Dims dims;  // A SelectedRows has its height first.
  int lod_level = 0;

  // Known only at run time. They point into an input, and pass to outputs along with the rest.
  const LoD* lod = nullptr;
  const Tensor* rows = nullptr;

  bool is_sparse() const { return kind == VarKind::kSelectedRows; }
  int64_t row_count() const { return rows != nullptr ? rows->numel() : kUnknown; }
  // Such a SelectedRows fits anywhere: its type and width may never have been set.
  bool has_no_rows() const { return row_count() == 0; }

  VarMeta WithDims(const Dims& other) const {
    VarMeta changed = *this;
    changed.dims = other;
    return changed;
  }
};

struct Argument {
  std::string name;
  std::string slot;  // Such as "W", or "X[2]" in a list.
  VarMeta meta;

  // Null while a program is built, and for an output that nobody wants.
  Variable* variable = nullptr;
  // For one run. An input's own form if it differs from its variable's; an output's value until
  // the op has succeeded.
  Variable held;

  bool wanted() const { return !name.empty(); }
};

// As messages name it: W ("user_emb").
std::string ToString(const Argument& argument);

struct OpFrame {
  // Normalizes the op.
  explicit OpFrame(OpDesc desc);
  OpFrame(const OpFrame&) = delete;
  OpFrame& operator=(const OpFrame&) = delete;

  // Checks the inputs' metas against the schema, then sets the outputs' and `dtype`. On entry, an
  // output's meta has the kind that its variable was declared with.
  void Infer();

  // Whether an input gives an attribute, so that shapes depend on values.
  bool HasRunTimeSizes() const;

  OpDesc op;
  const OpSchema& schema;
  std::vector<std::vector<Argument>> inputs;  // These three are in the schema's order.
  std::vector<std::vector<Argument>> outputs;
  std::vector<const Attribute*> attrs;
  DType dtype = DType::kFloat32;  // Of the kernel to run.

  // For a derived gradient, pairs of slot numbers. Each `checks` pairs an output of the forward
  // op with an input that must be like it, and each `mirrors` an output with the input it is like.
  std::vector<std::pair<size_t, size_t>> checks;
  std::vector<std::pair<size_t, size_t>> mirrors;
};

// What inference and kernels can both ask of their op.
class OpContext {
 public:
  explicit OpContext(OpFrame& frame) : frame_(frame) {}

  const OpSchema& schema() const { return frame_.schema; }
  // The type that an op with inputs of floats or numbers computes in. Integers give int32 if all
  // are int32, and otherwise int64.
  DType dtype() const { return frame_.dtype; }

  template <class T>
  const T& Attr(Key name) const {
    return std::get<T>(*frame_.attrs[IndexOf(frame_.schema.attrs, name)]);
  }

  // The integers of an attribute, or those of the input that replaces it, for which CUDA waits.
  std::vector<int64_t> Sizes(Key attr) const;

  // An optional input that was left out has no arguments.
  const std::vector<Argument>& Inputs(Key slot) const {
    return frame_.inputs[IndexOf(frame_.schema.inputs, slot)];
  }
  const InputRules& RulesOf(Key slot) const {
    return frame_.schema.inputs[IndexOf(frame_.schema.inputs, slot)].rules;
  }
  bool Has(Key slot) const { return !Inputs(slot).empty(); }
  const Argument& In(Key slot) const { return Inputs(slot).at(0); }
  const VarMeta& Meta(Key slot) const { return In(slot).meta; }

  // An optional output that was left out has none either.
  std::vector<Argument>& Outputs(Key slot) const {
    return frame_.outputs[IndexOf(frame_.schema.outputs, slot)];
  }
  Argument& Out(Key slot) const { return Outputs(slot).at(0); }
  bool Wants(Key slot) const { return !Outputs(slot).empty() && Out(slot).wanted(); }

 protected:
  template <class Named>
  static size_t IndexOf(const std::vector<Named>& declared, Key name) {
    for (size_t i = 0; i < declared.size(); ++i) {
      if (declared[i].key == name.hash()) return i;
    }
    Fail("its schema declares no ", name.text());
  }

  OpFrame& frame_;
};

class InferContext : public OpContext {
 public:
  // With `for_gradient`, the frame is a derived gradient's, and the forward op's inference runs
  // over it: what it would output is checked against the gradients that come in.
  InferContext(OpFrame& frame, bool for_gradient) : OpContext(frame), for_gradient_(for_gradient) {}

  int64_t OutputCount(Key slot) const;
  VarKind DeclaredKind(Key slot) const;
  // Does nothing for an optional output that was left out.
  void SetOutput(Key slot, const VarMeta& meta, int64_t index = 0);

 private:
  // The arguments that stand for an output slot.
  const std::vector<Argument>& Standing(Key slot) const;

  bool for_gradient_;
};

}  // namespace sparsefluid
