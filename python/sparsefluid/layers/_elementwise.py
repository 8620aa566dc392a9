"""Layers that treat each number alike."""

from .._graph._program import Variable, call_op
from .._types import DTypeLike, dtype_code
from ._building import activate, layer


@layer
def elementwise_add(
    x: Variable, y: Variable, axis: int = -1, act: str | None = None, name: str | None = None
) -> Variable:
    """x + y. The one of lower rank starts at `axis`, or at -1 is aligned with the other's end."""
    return activate(call_op("elementwise_add", name, X=x, Y=y, axis=axis), act, name)


@layer
def elementwise_sub(
    x: Variable, y: Variable, axis: int = -1, act: str | None = None, name: str | None = None
) -> Variable:
    """x - y, broadcast as in `elementwise_add`."""
    return activate(call_op("elementwise_sub", name, X=x, Y=y, axis=axis), act, name)


@layer
def elementwise_mul(
    x: Variable, y: Variable, axis: int = -1, act: str | None = None, name: str | None = None
) -> Variable:
    """x * y, broadcast as in `elementwise_add`."""
    return activate(call_op("elementwise_mul", name, X=x, Y=y, axis=axis), act, name)


@layer
def elementwise_div(
    x: Variable, y: Variable, axis: int = -1, act: str | None = None, name: str | None = None
) -> Variable:
    """x / y, broadcast as in `elementwise_add`."""
    return activate(call_op("elementwise_div", name, X=x, Y=y, axis=axis), act, name)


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
def relu(x: Variable, name: str | None = None) -> Variable:
    """max(x, 0)."""
    return call_op("relu", name, X=x)


@layer
def sigmoid(x: Variable, name: str | None = None) -> Variable:
    """1 / (1 + exp(-x))."""
    return call_op("sigmoid", name, X=x)


@layer
def tanh(x: Variable, name: str | None = None) -> Variable:
    """The hyperbolic tangent."""
    return call_op("tanh", name, X=x)


@layer
def exp(x: Variable, name: str | None = None) -> Variable:
    """e to the power x."""
    return call_op("exp", name, X=x)


@layer
def log(x: Variable, name: str | None = None) -> Variable:
    """The natural logarithm."""
    return call_op("log", name, X=x)


@layer
def sqrt(x: Variable, name: str | None = None) -> Variable:
    """The square root."""
    return call_op("sqrt", name, X=x)


@layer
def square(x: Variable, name: str | None = None) -> Variable:
    """x * x."""
    return call_op("square", name, X=x)


@layer
def cos(x: Variable, name: str | None = None) -> Variable:
    """The cosine."""
    return call_op("cos", name, X=x)


@layer
def floor(x: Variable, name: str | None = None) -> Variable:
    """The greatest integer that is at most x. It has no gradient."""
    return call_op("floor", name, X=x)


@layer
def pow(x: Variable, factor: float = 1.0, name: str | None = None) -> Variable:
    """x to the power `factor`."""
    return call_op("pow", name, X=x, factor=factor)


@layer
def clip(x: Variable, min: float, max: float, name: str | None = None) -> Variable:
    """x, held between two bounds. Of a SelectedRows, repeated ids are added up first."""
    return call_op("clip", name, X=x, min=min, max=max)


@layer
def cast(x: Variable, dtype: DTypeLike) -> Variable:
    """x in another type. A float goes towards zero, and stops at an integer type's limits."""
    return call_op("cast", X=x, in_dtype=dtype_code(x.dtype), out_dtype=dtype_code(dtype))


@layer
def masked_fill(x: Variable, mask: Variable, value: float, name: str | None = None) -> Variable:
    """`x`, with `value` wherever `mask`, of any dtype, is not 0. It is broadcast as in NumPy."""
    return call_op("masked_fill", name, X=x, Mask=mask, value=value)
