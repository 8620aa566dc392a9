#include "paddle/operators/optimizers/optimizer.h"

#include <mutex>

#include "paddle/operators/row_moves.h"

namespace sparsefluid::operators {
namespace {

void CheckGradient(const Argument& grad, const Argument& param) {
  if (grad.meta.is_sparse()) return RequireRowsOf(grad, param);
  Require(!param.meta.is_sparse(), param, " is a table, so ", grad, " must be a SelectedRows");
  RequireSameShape(grad, param);
}

void CheckWeightState(const InferContext& c, const OutputSchema& output) {
  const std::string& slot = output.rules.updates;
  const Argument& param = c.In("Param");
  if (param.meta.is_sparse()) {
    return Require(!c.Has(Key(slot)) && !c.Wants(Key(output.name)), param,
                   " is a table, which keeps its own state; leave ", slot, " out");
  }
  Require(c.Has(Key(slot)) && c.Wants(Key(output.name)), "a dense parameter needs ", slot, " and ",
          output.name);
  RequireSameShape(c.In(Key(slot)), param);
}

// The optional inputs are the weights' states, and the rest after Param and Grad are scalars.
void Infer(InferContext& c) {
  const Argument& param = c.In("Param");
  CheckGradient(c.In("Grad"), param);
  Require(!param.meta.is_sparse() || c.Out("ParamOut").name == param.name, param,
          " is a table, so it must also be ParamOut");
  for (const InputSchema& input : c.schema().inputs) {
    if (input.rules.optional || input.rules.form != Form::kDense) continue;
    const Argument& scalar = c.In(Key(input.name));
    Require(SizesFit(scalar.meta.dims.numel(), 1), scalar, " must be one number, but has shape ",
            scalar.meta.dims);
  }
  for (const OutputSchema& output : c.schema().outputs) {
    const Key source(output.rules.updates);
    if (c.RulesOf(source).optional) CheckWeightState(c, output);
    if (c.Has(source)) c.SetOutput(Key(output.name), c.Meta(source));
  }
}

template <class T>
void UpdateTable(const KernelContext& c, Table& table, const kernels::UpdateRule<T>& rule,
                 WeightStates states, double initial_state) {
  const Argument& grad = c.In("Grad");
  if (grad.meta.has_no_rows()) return;
  const std::unique_lock lock(table.mutex());
  const Tensor slots = FindSlots(c, c.In("Param"), table, {grad, *grad.meta.rows});
  kernels::UpdateTarget<T> target{
      reinterpret_cast<T*>(table.rows().data), {}, table.rows().rows, table.width(), c.gate()};
  T** next_state = target.states;
  for (const WeightState& state : states) {
    *next_state++ = reinterpret_cast<T*>(table.State(state.column, initial_state).data);
  }
  const kernels::SparseRows<T> by_slot{slots.span<const int64_t>(), c.Values(grad).data<T>()};
  c.kernels<T>().merge->UpdateRows({&by_slot, 1}, rule, target);
}

}  // namespace

OpSchema& AddOptimizer(OpRegistry& ops, const char* type, const char* doc, WeightStates states) {
  OpSchema& schema = ops.Add(type, doc)
                         .Input("Param", "A tensor or a growing table.",
                                {.form = Form::kDenseOrTable, .changed = true})
                         .Input("Grad", "Of a SelectedRows, repeated ids are added up first.",
                                {.form = Form::kEither})
                         .Input("LearningRate", "Of shape [1].")
                         .Output("ParamOut", "Normally Param itself.", {.updates = "Param"})
                         .Infer(Infer)
                         .NoGrad();
  for (const WeightState& state : states) {
    const std::string input(state.input.text());
    schema.Input(input, "Of Param's shape. A table keeps its own.", {.optional = true})
        .Output(std::string(state.output.text()), "", {.optional = true, .updates = input});
  }
  return schema;
}

OpSchema& AddScalarState(OpSchema& schema, const std::string& name, const char* doc) {
  return schema.Input(name, doc).Output(name + "Out", "", {.optional = true, .updates = name});
}

template <class T>
void Update(const KernelContext& c, const kernels::UpdateRule<T>& rule, WeightStates states,
            UpdateOptions options) {
  if (Table* table = c.TableIn("Param")) {
    return UpdateTable(c, *table, rule, states, options.initial_state);
  }
  const Tensor& param = c.Updated("ParamOut");
  kernels::UpdateTarget<T> target{
      param.data<T>(), {}, param.dims()[0], param.dims().row_size(), c.gate()};
  T** next_state = target.states;
  for (const WeightState& state : states) *next_state++ = c.Updated(state.output).data<T>();

  const Argument& grad = c.In("Grad");
  const kernels::FloatKernels<T>& math = c.kernels<T>();
  if (!grad.meta.is_sparse()) return math.dense->UpdateAll(c.Values(grad).data<T>(), rule, target);
  CheckRowsOf(c, grad, c.In("Param"));
  const kernels::SparseRows<T> rows = SparseRowsOf<T>(grad);
  if (!options.every_row) return math.merge->UpdateRows({&rows, 1}, rule, target);
  const Tensor dense = Tensor::Zeros(c.place(), param.dtype(), param.dims());
  AddRowsInto<T>(c, {rows}, dense);
  math.dense->UpdateAll(dense.data<T>(), rule, target);
}

template void Update(const KernelContext&, const kernels::UpdateRule<float>&, WeightStates,
                     UpdateOptions);
template void Update(const KernelContext&, const kernels::UpdateRule<double>&, WeightStates,
                     UpdateOptions);

}  // namespace sparsefluid::operators
