"""What every layer does."""

import functools
from collections.abc import Callable
from typing import Any, Literal, ParamSpec, TypeVar

from .. import _native, unique_name
from .._calls import suggests_keywords
from .._graph._parameters import ParamAttrLike, create_parameter
from .._graph._program import Variable, all_or_nothing, default_main_program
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


def new_output(prefix: str) -> str:
    return default_main_program()._fresh_name(f"{prefix}.tmp")


def call_op(type: str, prefix: str | None = None, /, **arguments: Any) -> Variable:
    """Appends an op to the main program, and returns its first output, named after `prefix`."""
    main = default_main_program()
    slot = _native.schema(type).outputs[0].name
    output = arguments.pop(slot, None) or new_output(prefix or unique_name.generate(type))
    return Variable(main, main._append(type, {slot: output, **arguments}).output(slot)[0])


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
