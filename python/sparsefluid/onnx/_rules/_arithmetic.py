"""Rules for the ops that work number by number, and for matrix products."""

import functools
import operator

import numpy as np

from .._graph import Value
from .._ragged import Ragged
from ._call import Call, rule

_UNARY = ("cos", "exp", "floor", "log", "relu", "sigmoid", "sign", "sqrt", "tanh")


@rule(*_UNARY)
def _unary(c: Call) -> Value:
    return c["X"].op(c.type.capitalize())


@rule("square")
def _square(c: Call) -> Value:
    return c["X"] * c["X"]


@rule("pow")
def _pow(c: Call) -> Value:
    return c["X"].op("Pow", c.attrs["factor"])


@rule("clip")
def _clip(c: Call) -> Value:
    return c["X"].op("Clip", c.attrs["min"], c.attrs["max"])


@rule("scale")
def _scale(c: Call) -> Value:
    x, bias, is_after = c["X"], c.attrs["bias"], c.attrs["bias_after_scale"]
    if bias and not is_after:
        x += bias
    if "ScaleTensor" in c:
        x *= c["ScaleTensor"].reshape()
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


@rule("elementwise_add", "elementwise_sub", "elementwise_mul", "elementwise_div")
def _elementwise(c: Call) -> Ragged:
    kind = c.type.removeprefix("elementwise_").capitalize()
    lods = [c.lod(slot) for slot in ("X", "Y") if c.rank(slot) == c.rank("Out")]
    return Ragged(_aligned(c, "X").op(kind, _aligned(c, "Y")), next(filter(None, lods), ()))


def _aligned(c: Call, slot: str) -> Value:
    """ONNX aligns operands by their last axes, so one that starts at `axis` gets its 1s here."""
    axis, shape, rank = c.attrs["axis"], c.shape(slot), c.rank("Out")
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
