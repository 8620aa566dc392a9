// `gru` runs over ragged sequences, and `gru_unit` is one of its steps.
#include "paddle/operators/recurrent/time_steps.h"

namespace sparsefluid::operators {
namespace {

// Fluid names the same slots differently in the two ops.
struct GruForm {
  bool is_unit;
  const char* initial;
  const char* initial_grad;
  const char* gates;
  const char* reset_state;
};
constexpr GruForm kGruOfSequences{false, "H0", "H0@GRAD", "BatchGate", "BatchResetHiddenPrev"};
constexpr GruForm kGruUnit{true, "HiddenPrev", "HiddenPrev@GRAD", "Gate", "ResetHiddenPrev"};

const GruForm& GruFormOf(const OpContext& c) {
  return c.schema().FindAttr("is_reverse") != nullptr ? kGruOfSequences : kGruUnit;
}

kernels::GateActivation GruActivationOf(const OpContext& c, Key attr) {
  if (!GruFormOf(c).is_unit) return GateActivationOf(c, attr);
  const int32_t code = c.Attr<int32_t>(attr);
  Require(0 <= code && code <= kernels::GateActivation::kRelu, attr.text(),
          " must be from 0 to 3, not ", code);
  return {static_cast<kernels::GateActivation::Kind>(code)};
}

kernels::GruCell GruCellOf(const OpContext& c) {
  return {CheckedStateWidth(c, 3), GruActivationOf(c, "gate_activation"),
          GruActivationOf(c, "activation"), c.Attr<bool>("origin_mode")};
}

void InferGru(InferContext& c) {
  const GruForm& form = GruFormOf(c);
  const VarMeta& input = c.Meta("Input");
  const int64_t width = GruCellOf(c).width;
  const Dims states = input.dims.With(1, width);
  RequireShapeIfGiven(c, "Bias", input.dims.With(0, 1));
  RequireShapeIfGiven(c, form.initial, form.is_unit ? states : OneRowEach(c, width));
  c.SetOutput("Hidden", input.WithDims(states));
  c.SetOutput(form.gates, {.dtype = input.dtype, .dims = input.dims});
  c.SetOutput(form.reset_state, {.dtype = input.dtype, .dims = states});
}

template <class T>
class Gru {
 public:
  // All but `hidden` are by step.
  struct Results {
    Tensor hidden, gates, reset_states;
  };

  explicit Gru(const KernelContext& c)
      : c_(c),
        form_(GruFormOf(c)),
        cell_(GruCellOf(c)),
        steps_(form_.is_unit ? TimeSteps(c, c.Meta("Input").dims[0])
                             : TimeSteps(c, *c.Meta("Input").lod, c.Attr<bool>("is_reverse"))),
        initial_(steps_.InitialState(form_.initial, cell_.width)),
        gate_weights_{c.Values("Weight").template data<T>(), cell_.width, 2 * cell_.width},
        candidate_weights_{gate_weights_.row(cell_.width), cell_.width, cell_.width} {}

  Results Forward() const {
    Results results{NewRows(1), NewRows(3), NewRows(1)};
    const Tensor state = NewState(1), of_gates = NewState(2), of_candidate = NewState(1);
    steps_.Run<T>(kernels::GruForward<T>{
        .cell = cell_,
        .weights = {{gate_weights_}, {candidate_weights_}},
        .bias = c_.Has("Bias") ? c_.Values("Bias").template data<T>() : nullptr,
        .input = c_.Values("Input").template matrix<const T>(),
        .hidden = results.hidden.template matrix<T>(),
        .gates = results.gates.template matrix<T>(),
        .reset_states = results.reset_states.template matrix<T>(),
        .initial = initial_.data<T>(),
        .state = state.data<T>(),
        .gate_products = of_gates.data<T>(),
        .candidate_products = of_candidate.data<T>()});
    return results;
  }

  void Backward(const Results& results) const {
    constexpr bool kTransposed = true;
    const Tensor previous = steps_.PreviousStates(initial_, results.hidden);
    const Tensor gates_grad = NewRows(2), candidate_grad = NewRows(1), input_grad = NewRows(3);
    const Tensor carried = Tensor::Zeros(c_.place(), DTypeOf<T>(), initial_.dims());
    const Tensor product = Tensor::Zeros(c_.place(), DTypeOf<T>(), initial_.dims());
    steps_.Run<T>(kernels::GruBackward<T>{
        .cell = cell_,
        .weights = {{gate_weights_, kTransposed}, {candidate_weights_, kTransposed}},
        .hidden_grad = c_.Values("Hidden@GRAD").template matrix<const T>(),
        .input_grad = input_grad.matrix<T>(),
        .gates = results.gates.template matrix<const T>(),
        .previous = previous.matrix<const T>(),
        .gates_grad = gates_grad.matrix<T>(),
        .candidate_grad = candidate_grad.matrix<T>(),
        .carried = carried.data<T>(),
        .product = product.data<T>()});

    const TensorMath<T> math(c_);
    if (c_.Wants("Input@GRAD")) c_.Set("Input@GRAD", input_grad);
    if (c_.Wants("Bias@GRAD")) c_.Set("Bias@GRAD", math.Reduce(input_grad, {1, 3 * cell_.width}));
    if (c_.Wants(form_.initial_grad))
      c_.Set(form_.initial_grad, steps_.BySequence(math.Zip(kernels::Add{}, carried, product)));
    if (!c_.Wants("Weight@GRAD")) return;
    T* const out = c_.Allocate("Weight@GRAD").template data<T>();
    MultiplyInto<T>(c_, {previous.matrix<const T>(), kTransposed}, {gates_grad.matrix<const T>()},
                    out);
    MultiplyInto<T>(c_, {results.reset_states.template matrix<const T>(), kTransposed},
                    {candidate_grad.matrix<const T>()}, out + gate_weights_.flat().size);
  }

 private:
  Tensor NewRows(int64_t widths) const {
    return {c_.place(), DTypeOf<T>(), c_.Meta("Input").dims.With(1, widths * cell_.width)};
  }
  Tensor NewState(int64_t widths) const {
    return {c_.place(), DTypeOf<T>(), {steps_.running_at_first(), widths * cell_.width}};
  }

  const KernelContext& c_;
  const GruForm& form_;
  kernels::GruCell cell_;
  TimeSteps steps_;
  Tensor initial_;
  Matrix<const T> gate_weights_, candidate_weights_;
};

template <class T>
struct GruKernel final : OpKernel {
  void Compute(KernelContext& c) const override {
    const GruForm& form = GruFormOf(c);
    const auto [hidden, gates, reset_states] = Gru<T>(c).Forward();
    c.Set("Hidden", hidden);
    if (c.Wants(form.gates)) c.Set(form.gates, gates);
    if (c.Wants(form.reset_state)) c.Set(form.reset_state, reset_states);
  }
};

template <class T>
struct GruGradKernel final : OpKernel {
  void Compute(KernelContext& c) const override {
    const GruForm& form = GruFormOf(c);
    const Gru<T> gru(c);
    if (!c.Has(form.gates) || !c.Has(form.reset_state)) return gru.Backward(gru.Forward());
    gru.Backward({c.Values("Hidden"), c.Values(form.gates), c.Values(form.reset_state)});
  }
};

void FinishGruSchema(OpRegistry& ops, OpSchema& schema, const GruForm& form) {
  schema
      .Input("Weight",
             "[width, 3 * width], though its memory holds the gates' [width, 2 * width] matrix and "
             "then the candidate's [width, width].",
             {.rank = 2})
      .Input("Bias", "[1, 3 * width].", {.rank = 2, .optional = true})
      .Output("Hidden", "The state after each row, with Input's LoD.")
      .Output(form.gates, "The activated gates and candidate, by step. No gradient flows from it.",
              {.optional = true})
      .Output(form.reset_state,
              "The previous state times the reset gate, likewise. The gradient computes these two "
              "again if they are left out.",
              {.optional = true})
      .Attr("origin_mode", false,
            "The update gate is the share of the previous state, and not of the candidate.")
      .PerSample()
      .Infer(InferGru)
      .FloatKernels<GruKernel>();
  ops.AddGradient(schema.type, {.of = {"Input", form.initial, "Weight", "Bias"},
                                .reads = {"Input", form.initial, "Weight", "Bias", "Hidden"}})
      .Input(form.gates, "As the op gave it.", {.optional = true})
      .Input(form.reset_state, "As the op gave it.", {.optional = true})
      .FloatKernels<GruGradKernel>();
}

}  // namespace

void RegisterGruOps(OpRegistry& ops) {
  constexpr const char* kInput =
      "[rows, 3 * width]: the inputs of the update gate, the reset gate and the candidate.";
  FinishGruSchema(
      ops,
      ops.Add("gru", "A gated recurrent unit over each innermost sequence.")
          .Input("Input", kInput, {.rank = 2})
          .Input("H0", "Each sequence's first state, or zeros.", {.rank = 2, .optional = true})
          .Attr("activation", std::string("tanh"),
                "Of the candidate: identity, sigmoid, tanh or relu.")
          .Attr("gate_activation", std::string("sigmoid"), "One of the same.")
          .Attr("is_reverse", false, "Runs from each sequence's end.")
          .Ignores({"is_test"})
          .IgnoresOutput("BatchHidden"),
      kGruOfSequences);
  FinishGruSchema(ops,
                  ops.Add("gru_unit", "One step of a gated recurrent unit.")
                      .Input("Input", kInput, {.rank = 2})
                      .Input("HiddenPrev", "The previous state of each row.", {.rank = 2})
                      .Attr("activation", int32_t{2},
                            "Of the candidate: 0 is identity, 1 sigmoid, 2 tanh and 3 relu.")
                      .Attr("gate_activation", int32_t{1}, "One of the same.")
                      .Replayable(),
                  kGruUnit);
}

}  // namespace sparsefluid::operators
