"""Comparisons, and the layers that combine their results. All give bools, and broadcast."""

from .._graph._program import Variable, call_op
from ._activations import abs
from ._building import layer, layer_of
from ._elementwise import cast
from ._reductions import reduce_all


def _compare(type: str, x: Variable, y: Variable, cond: Variable | None = None) -> Variable:
    x, y = (cast(it, "int32") if getattr(it, "dtype", None) == "bool" else it for it in (x, y))
    return call_op(type, X=x, Y=y, Out=cond)


_COND = "The result goes in `cond`, if that is given."
less_equal = layer_of(_compare, "less_equal", f"x <= y. {_COND}")
greater_than = layer_of(_compare, "greater_than", f"x > y. {_COND}")
greater_equal = layer_of(_compare, "greater_equal", f"x >= y. {_COND}")
equal = layer_of(_compare, "equal", f"x == y, exactly. {_COND}")
not_equal = layer_of(_compare, "not_equal", f"x != y. {_COND}")


@layer
def less_than(
    x: Variable, y: Variable, force_cpu: bool | None = None, cond: Variable | None = None
) -> Variable:
    """x < y. The result goes in `cond`, if that is given."""
    return _compare("less_than", x, y, cond)


@layer
def elementwise_equal(x: Variable, y: Variable, name: str | None = None) -> Variable:
    """Another name for `equal`."""
    return _compare("equal", x, y)


def _connect(
    type: str, x: Variable, y: Variable, out: Variable | None = None, name: str | None = None
) -> Variable:
    return call_op(type, name, X=x, Y=y, Out=out)


logical_and = layer_of(_connect, "logical_and", "Whether both bools are true: `x & y`.")
logical_or = layer_of(_connect, "logical_or", "Whether either bool is true: `x | y`.")
logical_xor = layer_of(_connect, "logical_xor", "Whether just one bool is true: `x ^ y`.")


@layer
def logical_not(x: Variable, out: Variable | None = None, name: str | None = None) -> Variable:
    """Whether a bool is false: `~x`."""
    return call_op("logical_not", name, X=x, Out=out)


def _test(type: str, x: Variable) -> Variable:
    return call_op(type, X=x)


isfinite = layer_of(_test, "isfinite", "One bool: whether all of x is finite.")
has_nan = layer_of(_test, "isnan", "One bool: whether x has a NaN.", "has_nan")
has_inf = layer_of(_test, "isinf", "One bool: whether x has an infinity.", "has_inf")


@layer
def allclose(
    input: Variable,
    other: Variable,
    rtol: float = 1e-05,
    atol: float = 1e-08,
    equal_nan: bool = False,
    name: str | None = None,
) -> Variable:
    """One bool: whether abs(input - other) <= atol + rtol * abs(other) everywhere."""
    excess = abs(input - other) - rtol * abs(other)  # NaN if `other` is infinite.
    is_close = (excess <= atol) | equal(input, other)
    if equal_nan:
        is_close |= not_equal(input, input) & not_equal(other, other)
    return reduce_all(is_close, name=name)
