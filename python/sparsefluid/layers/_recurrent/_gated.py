"""GRUs and LSTMs. All but `lstm_unit` take inputs that a layer such as `fc` has projected."""

from typing import Literal

from ... import unique_name
from ..._graph._parameters import ParamAttrLike, create_parameter
from ..._graph._program import Variable
from ..._types import DTypeLike, dtype_name
from ...initializer import Constant, Xavier
from .._activations import sigmoid, tanh
from .._building import layer, outputs_of, without_gradient
from .._dense import fc
from .._shapes import concat, split

_ACTIVATIONS = ("identity", "sigmoid", "tanh", "relu")  # In the order of gru_unit's codes.


@layer
def dynamic_gru(
    input: Variable,
    size: int,
    param_attr: ParamAttrLike = None,
    bias_attr: ParamAttrLike | Literal[False] = None,
    is_reverse: bool = False,
    gate_activation: str = "sigmoid",
    candidate_activation: str = "tanh",
    h_0: Variable | None = None,
    origin_mode: bool = False,
) -> Variable:
    """A gated recurrent unit over each sequence: the state, of width `size`, after each row.

    `input` is ragged and [rows, 3 * size], for the update gate u, the reset gate and the candidate
    c. The state becomes (1 - u) * h + u * c, or with `origin_mode` u * h + (1 - u) * c. It starts
    from the sequence's row of `h_0`, or from zeros. An activation is "identity", "sigmoid", "tanh"
    or "relu".
    """
    prefix = unique_name.generate("gru")
    hidden, *kept = outputs_of(
        "gru",
        ["Hidden", "BatchGate", "BatchResetHiddenPrev"],
        prefix,
        Input=input,
        H0=h_0,
        **_parameters(prefix, input, size, 3, 3, param_attr, bias_attr),
        is_reverse=is_reverse,
        gate_activation=gate_activation,
        activation=candidate_activation,
        origin_mode=origin_mode,
    )
    for output in kept:
        without_gradient(output)
    return hidden


@layer
def gru_unit(
    input: Variable,
    hidden: Variable,
    size: int,
    param_attr: ParamAttrLike = None,
    bias_attr: ParamAttrLike | Literal[False] = None,
    activation: str = "tanh",
    gate_activation: str = "sigmoid",
    origin_mode: bool = False,
) -> tuple[Variable, Variable, Variable]:
    """One step of `dynamic_gru`. Here `size` is the width of `input`, three times the state's.

    Returns the new state, the old one times the reset gate, and the activated gates and candidate.
    Only the first passes a gradient back.
    """
    prefix = unique_name.generate("gru_unit")
    gates, reset, state = outputs_of(
        "gru_unit",
        ["Gate", "ResetHiddenPrev", "Hidden"],
        prefix,
        Input=input,
        HiddenPrev=hidden,
        **_parameters(prefix, input, _state_width(size, 3), 3, 3, param_attr, bias_attr),
        activation=_code_of(activation),
        gate_activation=_code_of(gate_activation),
        origin_mode=origin_mode,
    )
    return state, without_gradient(reset), without_gradient(gates)


@layer
def dynamic_lstm(
    input: Variable,
    size: int,
    h_0: Variable | None = None,
    c_0: Variable | None = None,
    param_attr: ParamAttrLike = None,
    bias_attr: ParamAttrLike = None,
    use_peepholes: bool = True,
    is_reverse: bool = False,
    gate_activation: str = "sigmoid",
    cell_activation: str = "tanh",
    candidate_activation: str = "tanh",
    dtype: DTypeLike = "float32",
    name: str | None = None,
) -> tuple[Variable, Variable]:
    """A long short-term memory over each sequence: the state and the cell after each row.

    `input` is ragged and [rows, size], for the candidate and the input, forget and output gates, so
    the state is a quarter as wide. With `use_peepholes` the gates also see the cell.
    """
    if dtype_name(dtype) != input.dtype.name:
        raise ValueError(f"dtype is {dtype_name(dtype)}, but the input is {input.dtype}")
    prefix = name or unique_name.generate("lstm")
    biases = 7 if use_peepholes else 4
    hidden, cell, gates = outputs_of(
        "lstm",
        ["Hidden", "Cell", "BatchGate"],
        prefix,
        Input=input,
        H0=h_0,
        C0=c_0,
        **_parameters(prefix, input, _state_width(size, 4), 4, biases, param_attr, bias_attr),
        use_peepholes=use_peepholes,
        is_reverse=is_reverse,
        gate_activation=gate_activation,
        cell_activation=cell_activation,
        candidate_activation=candidate_activation,
    )
    without_gradient(gates)
    return hidden, cell


@layer
def lstm_unit(
    x_t: Variable,
    hidden_t_prev: Variable,
    cell_t_prev: Variable,
    forget_bias: float = 0.0,
    param_attr: ParamAttrLike = None,
    bias_attr: ParamAttrLike | Literal[False] = None,
    name: str | None = None,
) -> tuple[Variable, Variable]:
    """One step of an LSTM with no peepholes: the new state and the new cell.

    An `fc` of `x_t` and the state gives the input, forget and output gates, and the candidate.
    """
    if len(cell_t_prev.shape) != 2 or hidden_t_prev.shape[1:] != cell_t_prev.shape[1:]:
        raise ValueError(
            f"the state and the cell must be matrices of one width, not {hidden_t_prev.shape} and "
            f"{cell_t_prev.shape}"
        )
    joined = concat([x_t, hidden_t_prev], 1)
    gates = fc(joined, 4 * cell_t_prev.shape[1], param_attr=param_attr, bias_attr=bias_attr)
    admit, forget, emit, candidate = split(gates, 4, 1)
    cell = sigmoid(forget + forget_bias) * cell_t_prev + sigmoid(admit) * tanh(candidate)
    return sigmoid(emit) * tanh(cell), cell


def _parameters(
    prefix: str,
    input: Variable,
    width: int,
    gates: int,
    biases: int,
    param_attr: ParamAttrLike,
    bias_attr: ParamAttrLike | Literal[False],
) -> dict[str, Variable]:
    """Returns the op's Weight and Bias, which have that many blocks of `width` columns."""
    shape = [width, gates * width]
    slots = {"Weight": create_parameter(param_attr, f"{prefix}.w", shape, input.dtype, Xavier())}
    if bias_attr is not False:
        shape = [1, biases * width]
        slots["Bias"] = create_parameter(bias_attr, f"{prefix}.b", shape, input.dtype, Constant())
    return slots


def _state_width(size: int, gates: int) -> int:
    if size % gates:
        raise ValueError(f"size must be {gates} times the state's width, not {size}")
    return size // gates


def _code_of(activation: str) -> int:
    if activation not in _ACTIVATIONS:
        raise ValueError(f"an activation is one of {', '.join(_ACTIVATIONS)}, not {activation!r}")
    return _ACTIVATIONS.index(activation)
