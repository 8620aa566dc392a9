"""Arithmetic on each number. Integers are exact, and wrap around as in NumPy."""

import math

from .._graph._program import Variable, call_op, constant_like
from .._types import DTypeLike, VarType, dtype_code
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
elementwise_div = layer_of(
    _binary, "elementwise_div", f"x / y; for integers, towards zero. {_BROADCAST}"
)
elementwise_floordiv = layer_of(
    _binary,
    "elementwise_floordiv",
    f"x // y of integers, which as in Fluid goes towards zero. {_BROADCAST}",
)
elementwise_mod = layer_of(
    _binary,
    "elementwise_mod",
    f"x % y, with the sign of x for integers and of y for floats. {_BROADCAST}",
)
elementwise_pow = layer_of(_binary, "elementwise_pow", f"x ** y. {_BROADCAST}")
elementwise_max = layer_of(_binary, "elementwise_max", f"The larger of x and y. {_BROADCAST}")
elementwise_min = layer_of(_binary, "elementwise_min", f"The smaller of x and y. {_BROADCAST}")


def _has_integers(x: Variable) -> bool:
    return isinstance(x, Variable) and x.dtype.kind in "iu"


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
    if _has_integers(x):  # An attribute has only a float32's digits.
        return activate(x * scale + bias if bias_after_scale else (x + bias) * scale, act, name)
    factor = {"ScaleTensor" if isinstance(scale, Variable) else "scale": scale}
    out = call_op("scale", name, X=x, **factor, bias=bias, bias_after_scale=bias_after_scale)
    return activate(out, act, name)


@layer
def pow(x: Variable, factor: float | Variable = 1.0, name: str | None = None) -> Variable:
    """x to the power `factor`."""
    if isinstance(factor, Variable) or _has_integers(x):
        return x**factor
    return call_op("pow", name, X=x, factor=factor)


@layer
def square(x: Variable, name: str | None = None) -> Variable:
    """x * x."""
    return elementwise_mul(x, x, name=name) if _has_integers(x) else unary("square", x, name)


@layer
def addcmul(
    input: Variable,
    tensor1: Variable,
    tensor2: Variable,
    value: float = 1.0,
    out: Variable | None = None,
    name: str | None = None,
) -> Variable:
    """input + value * tensor1 * tensor2."""
    return call_op("elementwise_add", name, X=input, Y=tensor1 * tensor2 * value, Out=out)


@layer
def increment(x: Variable, value: float = 1.0, in_place: bool = True) -> Variable:
    """x + value. In place, it returns `x`, which has its new value for all later ops."""
    return call_op("increment", X=x, Out=x, step=value) if in_place else x + value


@layer
def clip(x: Variable, min: float, max: float, name: str | None = None) -> Variable:
    """x, held between two bounds. A SelectedRows' repeated ids are added up first."""
    return clamp(x, min, max, name=name)


@layer
def clamp(
    input: Variable,
    min: float | Variable | None = None,
    max: float | Variable | None = None,
    output: Variable | None = None,
    name: str | None = None,
) -> Variable:
    """As `clip`, but a bound may be left out, or be a variable."""
    if not isinstance(min, Variable) and not isinstance(max, Variable):
        if not _has_integers(input):
            return call_op("clip", name, X=input, min=min, max=max, Out=output)
        if min is not None and max is not None and min > max:
            raise ValueError(f"min is {min}, but max is {max}")
    for bound, limit, extreme in (
        (min, -math.inf, elementwise_max),
        (max, math.inf, elementwise_min),
    ):
        if isinstance(bound, Variable):
            input = extreme(input, bound)
        elif bound not in (None, limit):
            input = extreme(input, constant_like(input, bound))
    return call_op("scale", name, X=input, Out=output)


@layer
def clip_by_norm(x: Variable, max_norm: float, name: str | None = None) -> Variable:
    """x, shrunk to an L2 norm of `max_norm` if its own is larger. Takes a SelectedRows too."""
    if not 0 < max_norm < math.inf:
        raise ValueError(f"max_norm must be positive, not {max_norm}")
    is_sparse = x.type == VarType.SELECTED_ROWS
    if is_sparse:
        squares = unary("squared_l2_norm", x)
    else:
        squares = call_op("reduce_sum", X=unary("square", x), reduce_all=True)
    factor = unary("rsqrt", clip(squares / max_norm**2, 1, math.inf))
    return scale(x, factor, name=name) if is_sparse else elementwise_mul(x, factor, name=name)


@layer
def cast(x: Variable, dtype: DTypeLike) -> Variable:
    """x in another type. A float goes towards zero, and stops at an integer type's limits."""
    return call_op("cast", X=x, in_dtype=dtype_code(x.dtype), out_dtype=dtype_code(dtype))


@layer
def masked_fill(x: Variable, mask: Variable, value: float, name: str | None = None) -> Variable:
    """`x`, with `value` wherever `mask`, of any dtype, is not 0. It is broadcast as in NumPy."""
    return call_op("masked_fill", name, X=x, Mask=mask, value=value)
