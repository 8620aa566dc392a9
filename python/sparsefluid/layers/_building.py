"""What every layer does."""

import functools
from collections.abc import Callable
from typing import Literal, ParamSpec, TypeVar

from .._calls import suggests_keywords
from .._graph._parameters import ParamAttrLike, create_parameter
from .._graph._program import Variable, all_or_nothing, call_op
from ..initializer import Constant

_P = ParamSpec("_P")
_R = TypeVar("_R")
_ACTIVATIONS = ("relu", "sigmoid", "softmax", "tanh")


def layer(function: Callable[_P, _R]) -> Callable[_P, _R]:
    """A layer that raises leaves the programs as they were, so the call can be corrected."""

    @functools.wraps(function)
    def building(*args: _P.args, **keywords: _P.kwargs) -> _R:
        with all_or_nothing():
            return function(*args, **keywords)

    return suggests_keywords(building)


def add_bias(x: Variable, attr: ParamAttrLike | Literal[False], prefix: str) -> Variable:
    """Along the last axis, unless `attr` is False."""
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
