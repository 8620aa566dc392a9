"""Rules for arithmetic and comparisons number by number, and for matrix products."""

import functools
import operator
from collections.abc import Callable

import numpy as np

from .._graph import END, Value
from .._ragged import Ragged
from ._call import Call, rule


@rule("clip")
def _clip(c: Call) -> Value:
    return c["X"].op("Clip", c.attrs["min"], c.attrs["max"])


@rule("scale")
def _scale(c: Call) -> Value:
    x, bias, is_after = c["X"].cast(c.dtype("Out")), c.attrs["bias"], c.attrs["bias_after_scale"]
    if bias and not is_after:
        x += bias
    if "ScaleTensor" in c:
        x *= c["ScaleTensor"].cast(x.dtype).reshape()
    elif c.attrs["scale"] != 1:
        x *= c.attrs["scale"]
    return x + bias if bias and is_after else x


@rule("dropout")
def _dropout(c: Call) -> Value:
    """The program is set for test, so nothing is dropped."""
    if c.attrs["dropout_implementation"] == "upscale_in_train":
        return c["X"]
    return c["X"] * (1 - float(c.attrs["dropout_prob"]))


@rule("cast")
def _cast(c: Call) -> Value:
    x, dtype = c["X"], c.dtype("Out")
    if x.dtype.kind != "f" or dtype.kind in "fb":
        return x.cast(dtype)
    # ONNX leaves the result open for NaN and for numbers beyond the integer's limits.
    limits = np.iinfo(dtype)
    whole = x.replaced(x.op("IsNaN"), 0).op("Max", limits.min).cast(dtype)
    return whole.replaced(x.op("GreaterOrEqual", float(limits.max)), limits.max)


@rule("masked_fill")
def _masked_fill(c: Call) -> Value:
    return c["X"].replaced(c["Mask"].cast(bool), c.attrs["value"])


@rule("sum")
def _sum(c: Call) -> Value:
    return functools.reduce(operator.add, c.all("X"))


@rule("increment")
def _increment(c: Call) -> Value:
    return c["X"].op("Add", c.attrs["step"])


def _divide(x: Value, y: Value) -> Value:
    """Runtimes may crash on an integer divisor of 0 or -1, so 0 becomes a bad index instead."""
    if x.dtype.kind == "f":
        return x / y
    index = y.op("Equal", 0).cast(np.int64) * END
    y += x.graph.constant([0], y.dtype).op("Gather", index)
    negates = y.op("Equal", -1)
    return x.graph.op("Where", negates, x * -1, x / y.replaced(negates, 1))


def _remainder(x: Value, y: Value) -> Value:
    if x.dtype.kind != "f":
        return x - _divide(x, y) * y
    rest = x.op("Mod", y, fmod=1)
    return x.graph.op("Where", (rest.op("Sign") * y).op("Less", 0), rest + y, rest)


def _power(x: Value, y: Value) -> Value:
    """Runtimes take a power of integers in floats, so this squares and multiplies instead."""
    if x.dtype.kind == "f":
        return x.op("Pow", y)
    vanishes = y.op("Less", 0).op("And", x.op("Abs").op("Equal", 1).op("Not"))
    power, y = x.graph.constant(1, x.dtype), y.op("Abs")
    y = x.graph.op(
        "Where", y.op("Less", 64), y, y.op("Mod", 2) + 62
    )  # Only -1, 0 and 1 get so far.
    for _ in range(6):
        power *= x.replaced(y.op("Mod", 2).op("Equal", 0), 1)
        x, y = x * x, y / 2
    return power.replaced(vanishes, 0)


def _extreme(kind: str, comparison: str) -> Callable[[Value, Value], Value]:
    """ONNX Runtime's Max and Min misorder some int64 values."""
    return lambda x, y: (
        x.op(kind, y) if x.dtype.kind == "f" else x.graph.op("Where", x.op(comparison, y), x, y)
    )


_BINARY: dict[str, str | Callable[[Value, Value], Value]] = {
    "elementwise_add": "Add",
    "elementwise_sub": "Sub",
    "elementwise_mul": "Mul",
    "elementwise_div": _divide,
    "elementwise_floordiv": _divide,
    "elementwise_mod": _remainder,
    "elementwise_pow": _power,
    "elementwise_max": _extreme("Max", "Greater"),
    "elementwise_min": _extreme("Min", "Less"),
    "less_than": "Less",
    "less_equal": "LessOrEqual",
    "greater_than": "Greater",
    "greater_equal": "GreaterOrEqual",
    "equal": "Equal",
    "not_equal": lambda x, y: x.op("Equal", y).op("Not"),
    "logical_and": "And",
    "logical_or": "Or",
    "logical_xor": "Xor",
}


@rule(*_BINARY)
def _binary(c: Call) -> Ragged:
    x, y, how = _aligned(c, "X"), _aligned(c, "Y"), _BINARY[c.type]
    if x.dtype != y.dtype or x.dtype == np.uint64:
        x, y = x.cast(np.int64), y.cast(np.int64)
    result = x.op(how, y) if isinstance(how, str) else how(x, y)
    lods = [c.lod(slot) for slot in ("X", "Y") if c.rank(slot) == c.rank("Out")]
    return Ragged(result, next(filter(None, lods), ()))


@rule("logical_not")
def _logical_not(c: Call) -> Value:
    return c["X"].op("Not")


def _aligned(c: Call, slot: str) -> Value:
    """ONNX aligns operands by their last axes, so one that starts at `axis` gets its 1s here."""
    axis, shape, rank = c.attrs.get("axis", -1), c.shape(slot), c.rank("Out")
    if axis == -1:
        return c[slot]
    if len(shape) == rank:
        pairs = zip(shape, c.shape("X"), strict=False)
        fits_x = all(ours == theirs or -1 in (ours, theirs) for ours, theirs in pairs)
        if fits_x or c.rank("X") < rank:
            return c[slot]
    end = axis + len(shape)
    if end > rank:
        return c[slot].op("Squeeze", list(range(rank - axis, len(shape))))
    return c[slot].unsqueeze(*range(len(shape), rank - axis))


@rule("mul")
def _mul(c: Call) -> Value:
    x, y = c["X"], c["Y"]
    x_axis, y_axis = c.attrs["x_num_col_dims"], c.attrs["y_num_col_dims"]
    if c.rank("X") == x_axis + 1 and c.rank("Y") == 2:
        return x.op("MatMul", y)
    product = x.op("Flatten", axis=x_axis).op("MatMul", y.op("Flatten", axis=y_axis))
    return product.reshape(x.sizes(0, x_axis), y.sizes(y_axis))


@rule("matmul", "matmul_v2")
def _matmul(c: Call) -> Value:
    def matrices(slot: str, new_axis: int) -> Value:
        if (rank := c.rank(slot)) == 1:  # ONNX Runtime 1.32 misreads a vector beside a transpose.
            return c[slot].unsqueeze(new_axis)
        if c.attrs.get(f"transpose_{slot}") or c.attrs.get(f"trans_{slot.lower()}"):
            return c[slot].op("Transpose", perm=[*range(rank - 2), rank - 1, rank - 2])
        return c[slot]

    product, alpha = matrices("X", 0).op("MatMul", matrices("Y", 1)), c.attrs.get("alpha", 1)
    if 1 in (c.rank("X"), c.rank("Y")):
        product = product.op("Squeeze", [c.rank("Out") - (c.rank("Y") > 1)])
    return product if alpha == 1 else product * alpha
