#include "paddle/operators/common/row_moves.h"
#include "paddle/operators/recurrent/time_steps.h"

namespace sparsefluid::operators {
namespace {

template <class T>
kernels::LstmCell<T> LstmCellOf(const OpContext& c) {
  return {CheckedStateWidth(c, 4), GateActivationOf(c, "gate_activation"),
          GateActivationOf(c, "candidate_activation"), GateActivationOf(c, "cell_activation")};
}

void InferLstm(InferContext& c) {
  const VarMeta& input = c.Meta("Input");
  const int64_t width = LstmCellOf<float>(c).width;
  RequireShapeIfGiven(c, "Bias", {1, Dims{c.Attr<bool>("use_peepholes") ? 7 : 4, width}.numel()});
  for (const char* slot : {"H0", "C0"}) RequireShapeIfGiven(c, slot, OneRowEach(c, width));
  for (const char* slot : {"Hidden", "Cell"})
    c.SetOutput(slot, input.WithDims(input.dims.With(1, width)));
  c.SetOutput("BatchGate", {.dtype = input.dtype, .dims = input.dims});
}

template <class T>
class Lstm {
 public:
  // The gates are by step.
  struct Results {
    Tensor hidden, cells, gates;
  };

  explicit Lstm(const KernelContext& c)
      : c_(c),
        cell_(LstmCellOf<T>(c)),
        steps_(c, *c.Meta("Input").lod, c.Attr<bool>("is_reverse")),
        weights_(c.Values("Weight").template matrix<const T>()),
        bias_(c.Values("Bias").template data<T>()) {
    if (c.Attr<bool>("use_peepholes")) cell_.peepholes = bias_ + 4 * cell_.width;
  }

  Results Forward() const {
    Results results{NewRows(1), NewRows(1), NewRows(4)};
    const Tensor state = Initial("H0"), memory = Initial("C0");
    const Tensor product(c_.place(), DTypeOf<T>(), state.dims().With(1, 4 * cell_.width));
    steps_.Run<T>(kernels::LstmForward<T>{.cell = cell_,
                                          .weights = {{weights_}},
                                          .bias = bias_,
                                          .input = c_.Values("Input").template matrix<const T>(),
                                          .hidden = results.hidden.template matrix<T>(),
                                          .cells = results.cells.template matrix<T>(),
                                          .gates = results.gates.template matrix<T>(),
                                          .state = state.data<T>(),
                                          .memory = memory.data<T>(),
                                          .product = product.data<T>()});
    return results;
  }

  void Backward(const Results& results) const {
    constexpr bool kTransposed = true;
    const auto zeros = [&](int64_t rows) {
      return Tensor::Zeros(c_.place(), DTypeOf<T>(), {rows, cell_.width});
    };
    const Tensor cells_grad =
        c_.Has("Cell@GRAD") ? c_.Values("Cell@GRAD") : zeros(c_.Meta("Input").dims[0]);
    const Tensor previous_cells = steps_.PreviousStates(Initial("C0"), results.cells);
    const Tensor state_grad = zeros(steps_.running_at_first());
    const Tensor memory_grad = zeros(steps_.running_at_first());
    const Tensor gates_grad = NewRows(4);
    const Tensor peephole_terms = NewRows(cell_.peepholes != nullptr ? 3 : 0);
    steps_.Run<T>(
        kernels::LstmBackward<T>{.cell = cell_,
                                 .weights = {{weights_, kTransposed}},
                                 .hidden_grad = c_.Values("Hidden@GRAD").template matrix<const T>(),
                                 .cells_grad = cells_grad.matrix<const T>(),
                                 .cells = results.cells.template matrix<const T>(),
                                 .gates = results.gates.template matrix<const T>(),
                                 .previous_cells = previous_cells.matrix<const T>(),
                                 .gates_grad = gates_grad.matrix<T>(),
                                 .peephole_terms = peephole_terms.matrix<T>(),
                                 .state_grad = state_grad.data<T>(),
                                 .memory_grad = memory_grad.data<T>()});

    const TensorMath<T> math(c_);
    if (c_.Wants("Input@GRAD")) c_.Set("Input@GRAD", steps_.AsRagged(gates_grad));
    if (c_.Wants("H0@GRAD")) c_.Set("H0@GRAD", steps_.BySequence(state_grad));
    if (c_.Wants("C0@GRAD")) c_.Set("C0@GRAD", steps_.BySequence(memory_grad));
    if (c_.Wants("Weight@GRAD")) {
      const Tensor previous = steps_.PreviousStates(Initial("H0"), results.hidden);
      c_.Set("Weight@GRAD", math.Product({previous.matrix<const T>(), kTransposed},
                                         {gates_grad.matrix<const T>()}));
    }
    if (!c_.Wants("Bias@GRAD")) return;
    const auto total = [&](const Tensor& rows) {
      return math.Reduce(rows, rows.dims().With(0, 1)).Reshaped({rows.dims()[1]});
    };
    c_.Set("Bias@GRAD", Stack(c_, {total(gates_grad), total(peephole_terms)}));
  }

 private:
  Tensor Initial(Key slot) const { return steps_.InitialState(slot, cell_.width); }
  Tensor NewRows(int64_t widths) const {
    return {c_.place(), DTypeOf<T>(), c_.Meta("Input").dims.With(1, widths * cell_.width)};
  }

  const KernelContext& c_;
  kernels::LstmCell<T> cell_;
  TimeSteps steps_;
  Matrix<const T> weights_;
  const T* bias_;
};

template <class T>
struct LstmKernel final : OpKernel {
  void Compute(KernelContext& c) const override {
    const auto [hidden, cells, gates] = Lstm<T>(c).Forward();
    c.Set("Hidden", hidden);
    if (c.Wants("Cell")) c.Set("Cell", cells);
    if (c.Wants("BatchGate")) c.Set("BatchGate", gates);
  }
};

template <class T>
struct LstmGradKernel final : OpKernel {
  void Compute(KernelContext& c) const override {
    const Lstm<T> lstm(c);
    if (!c.Has("Cell") || !c.Has("BatchGate")) return lstm.Backward(lstm.Forward());
    lstm.Backward({c.Values("Hidden"), c.Values("Cell"), c.Values("BatchGate")});
  }
};

}  // namespace

void RegisterLstm(OpRegistry& ops) {
  ops.Add("lstm", "A long short-term memory over each innermost sequence.")
      .Input("Input",
             "[rows, 4 * width]: the inputs of the candidate, and of the input, forget and output "
             "gates.",
             {.rank = 2})
      .Input("H0", "Each sequence's first state, or zeros.", {.rank = 2, .optional = true})
      .Input("C0", "Each sequence's first cell, or zeros.", {.rank = 2, .optional = true})
      .Input("Weight", "[width, 4 * width].", {.rank = 2})
      .Input("Bias", "[1, 4 * width], and then the three gates' peepholes if they are used.",
             {.rank = 2})
      .Output("Hidden", "The state after each row, with Input's LoD.")
      .Output("Cell", "The cell, likewise.", {.optional = true})
      .Output("BatchGate",
              "The activated gates, by step. No gradient flows from it. The gradient computes "
              "these two again if they are left out.",
              {.optional = true})
      .Attr("use_peepholes", true, "The gates also see the cell, by one weight for each number.")
      .Attr("is_reverse", false, "Runs from each sequence's end.")
      .Attr("gate_activation", std::string("sigmoid"), "identity, sigmoid, tanh or relu.")
      .Attr("cell_activation", std::string("tanh"), "One of the same, from the cell to the state.")
      .Attr("candidate_activation", std::string("tanh"), "One of the same.")
      .Ignores({"is_test"})
      .IgnoresOutput("BatchCellPreAct")
      .PerSample()
      .Infer(InferLstm)
      .FloatKernels<LstmKernel>();
  ops.AddGradient("lstm", {.of = {"Input", "H0", "C0", "Weight", "Bias"},
                           .reads = {"Input", "H0", "C0", "Weight", "Bias", "Hidden"}})
      .Input("Cell", "As the op gave it.", {.optional = true})
      .Input("Cell@GRAD", "The gradient of Cell.", {.optional = true})
      .Input("BatchGate", "As the op gave it.", {.optional = true})
      .FloatKernels<LstmGradKernel>();
}

}  // namespace sparsefluid::operators
