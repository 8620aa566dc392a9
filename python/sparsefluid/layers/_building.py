"""The parts that layers are made from."""

import functools
from collections.abc import Callable, Sequence
from typing import Any, Concatenate, Literal, ParamSpec, TypeVar

from .. import unique_name
from .._calls import suggests_keywords
from .._graph._parameters import ParamAttrLike, create_parameter
from .._graph._program import Variable, all_or_nothing, call_op, new_output
from ..initializer import Constant

_P = ParamSpec("_P")
_R = TypeVar("_R")
_ACTIVATIONS = (
    *("relu", "relu6", "brelu", "leaky_relu", "thresholded_relu", "elu", "selu", "gelu", "mish"),
    *("sigmoid", "logsigmoid", "hard_sigmoid", "swish", "hard_swish", "softmax", "softplus"),
    *("soft_relu", "softsign", "tanh", "stanh", "tanh_shrink", "hard_shrink", "softshrink"),
    *("abs", "sign", "floor", "ceil", "round", "square", "sqrt", "rsqrt", "reciprocal", "exp"),
    *("log", "log1p", "sin", "cos", "asin", "acos", "atan", "erf"),
)


def layer(function: Callable[_P, _R]) -> Callable[_P, _R]:
    """A layer that raises leaves the programs as they were, so the call can be corrected."""

    @functools.wraps(function)
    def building(*args: _P.args, **keywords: _P.kwargs) -> _R:
        with all_or_nothing():
            return function(*args, **keywords)

    return suggests_keywords(building)


def layer_of(
    build: Callable[Concatenate[str, _P], _R], type: str, doc: str, name: str = ""
) -> Callable[_P, _R]:
    """Makes one of a family of layers that differ only in their op, whose type `build` takes."""
    function: Any = functools.partial(build, type)
    function.__name__ = function.__qualname__ = name or type
    function.__module__, function.__doc__ = __package__, doc
    return layer(function)


def unary(type: str, x: Variable, name: str | None = None) -> Variable:
    return call_op(type, name, X=x)


def outputs_of(
    type: str, slots: Sequence[str], prefix: str | None = None, /, **arguments: Any
) -> list[Variable]:
    """Appends an op with a new output in each slot, and returns those. A slot may be repeated."""
    prefix = prefix or unique_name.generate(type)
    names = [new_output(prefix) for _ in slots]
    for slot, name in zip(slots, names, strict=True):
        arguments.setdefault(slot, []).append(name)
    return list(map(call_op(type, **arguments).block.var, names))


def without_gradient(x: Variable) -> Variable:
    x.stop_gradient = True
    return x


def add_bias(x: Variable, attr: ParamAttrLike | Literal[False], prefix: str) -> Variable:
    """Adds a new bias along the last axis, unless `attr` is False."""
    if attr is False:
        return x
    bias = create_parameter(attr, f"{prefix}.b", x.shape[-1:], x.dtype, Constant())
    return call_op("elementwise_add", prefix, X=x, Y=bias, axis=len(x.shape) - 1)


def activate(x: Variable, act: str | None, prefix: str | None) -> Variable:
    if act is None:
        return x
    if act not in _ACTIVATIONS:
        raise ValueError(f"act must be None or one of {', '.join(_ACTIVATIONS)}, not {act!r}")
    return call_op(act, prefix, X=x)
