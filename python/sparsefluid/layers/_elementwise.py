"""Layers that treat each number alike."""

from .._graph._program import Variable, call_op
from .._types import DTypeLike, dtype_code
from ._building import activate, layer, layer_of, unary


def _binary(
    type: str,
    x: Variable,
    y: Variable,
    axis: int = -1,
    act: str | None = None,
    name: str | None = None,
) -> Variable:
    return activate(call_op(type, name, X=x, Y=y, axis=axis), act, name)


_BROADCAST = "The one of lower rank starts at `axis`, or at -1 is aligned with the other's end."
elementwise_add = layer_of(_binary, "elementwise_add", f"x + y. {_BROADCAST}")
elementwise_sub = layer_of(_binary, "elementwise_sub", f"x - y. {_BROADCAST}")
elementwise_mul = layer_of(_binary, "elementwise_mul", f"x * y. {_BROADCAST}")
elementwise_div = layer_of(_binary, "elementwise_div", f"x / y. {_BROADCAST}")

relu = layer_of(unary, "relu", "max(x, 0).")
sigmoid = layer_of(unary, "sigmoid", "1 / (1 + exp(-x)).")
tanh = layer_of(unary, "tanh", "The hyperbolic tangent.")
exp = layer_of(unary, "exp", "e to the power x.")
log = layer_of(unary, "log", "The natural logarithm.")
sqrt = layer_of(unary, "sqrt", "The square root.")
square = layer_of(unary, "square", "x * x.")
cos = layer_of(unary, "cos", "The cosine.")
floor = layer_of(unary, "floor", "The greatest integer that is at most x. It has no gradient.")


@layer
def scale(
    x: Variable,
    scale: float | Variable = 1.0,
    bias: float = 0.0,
    bias_after_scale: bool = True,
    act: str | None = None,
    name: str | None = None,
) -> Variable:
    """scale * x + bias, or else scale * (x + bias). Takes a SelectedRows too.

    A `scale` that is a variable holds one number, and takes no gradient.
    """
    factor = {"ScaleTensor" if isinstance(scale, Variable) else "scale": scale}
    out = call_op("scale", name, X=x, **factor, bias=bias, bias_after_scale=bias_after_scale)
    return activate(out, act, name)


@layer
def pow(x: Variable, factor: float = 1.0, name: str | None = None) -> Variable:
    """x to the power `factor`."""
    return call_op("pow", name, X=x, factor=factor)


@layer
def clip(x: Variable, min: float, max: float, name: str | None = None) -> Variable:
    """x, held between two bounds. A SelectedRows' repeated ids are added up first."""
    return call_op("clip", name, X=x, min=min, max=max)


@layer
def cast(x: Variable, dtype: DTypeLike) -> Variable:
    """x in another type. A float goes towards zero, and stops at an integer type's limits."""
    return call_op("cast", X=x, in_dtype=dtype_code(x.dtype), out_dtype=dtype_code(dtype))


@layer
def masked_fill(x: Variable, mask: Variable, value: float, name: str | None = None) -> Variable:
    """`x`, with `value` wherever `mask`, of any dtype, is not 0. It is broadcast as in NumPy."""
    return call_op("masked_fill", name, X=x, Mask=mask, value=value)
