"""Rules for reductions, and for the norms that are made of them."""

import math
from collections.abc import Sequence

import numpy as np

from .._graph import Value
from ._call import Call, rule

_KINDS = {
    "reduce_sum": "ReduceSum",
    "reduce_mean": "ReduceSum",
    "reduce_max": "ReduceMax",
    "reduce_min": "ReduceMin",
    "reduce_prod": "ReduceProd",
    "reduce_logsumexp": "ReduceLogSumExp",
}


@rule(*_KINDS, "reduce_all", "reduce_any")
def _reduce(c: Call) -> Value:
    rank, keeps = c.rank("X"), c.attrs["keep_dim"]
    named = {axis % rank for axis in c.attrs["dim"]}
    axes = sorted(range(rank) if c.attrs["reduce_all"] or not named else named)
    x = c["X"].cast(c.dtype("Out"))
    if c.type in ("reduce_all", "reduce_any"):
        reduced = (
            _any(x.op("Not"), axes, keeps).op("Not")
            if c.type == "reduce_all"
            else _any(x, axes, keeps)
        )
    else:
        reduced = x.op(_KINDS[c.type], axes, keepdims=int(keeps))
    if c.type == "reduce_mean":
        reduced /= _count(c, axes)
    return reduced.reshape(1) if len(axes) == rank and not keeps else reduced


def _any(bools: Value, axes: Sequence[int] = (), keeps: bool = False) -> Value:
    return bools.cast(np.float32).sum(*axes, keepdims=keeps).cast(bool)


@rule("isfinite", "isnan", "isinf")
def _not_finite(c: Call) -> Value:
    x = c["X"] if c["X"].dtype.kind == "f" else c["X"].cast(np.float32)
    has_nan, has_inf = (_any(x.op(kind)).reshape(1) for kind in ("IsNaN", "IsInf"))
    return {"isnan": has_nan, "isinf": has_inf, "isfinite": has_nan.op("Or", has_inf).op("Not")}[
        c.type
    ]


@rule("cumsum")
def _cumsum(c: Call) -> Value:
    flags = {name: int(c.attrs[name]) for name in ("exclusive", "reverse")}
    return c["X"].cast(c.dtype("Out")).op("CumSum", np.int64(c.attrs["axis"]), **flags)


@rule("arg_max", "arg_min")
def _position(c: Call) -> Value:
    x = c["X"].cast(np.int64) if c["X"].dtype == np.uint64 else c["X"]
    kind, keeps = "ArgMax" if c.type == "arg_max" else "ArgMin", c.rank("Out") == c.rank("X")
    return x.op(kind, axis=c.attrs["axis"] % c.rank("X"), keepdims=int(keeps)).cast(c.dtype("Out"))


@rule("argsort")
def _argsort(c: Call) -> dict[str, Value]:
    x, axis = c["X"].cast(c.dtype("Out")), c.attrs["axis"] % c.rank("X")
    inputs, dtypes = [x, x.sizes(axis, axis + 1)], [x.dtype, np.dtype(np.int64)]
    values, indices = c.graph.node(
        "TopK", inputs, dtypes, axis=axis, largest=int(c.attrs["descending"])
    )
    return {"Out": values, "Indices": indices}


@rule("mean")
def _mean(c: Call) -> Value:
    return c["X"].sum().reshape(1) / _count(c, range(c.rank("X")))


def _count(c: Call, axes: Sequence[int]) -> Value | int:
    """Returns how many numbers X has along the axes, but at least 1, so that an empty mean is 0."""
    sizes = [c.shape("X")[axis] for axis in axes]
    if -1 not in sizes:
        return max(math.prod(sizes), 1)
    count = c["X"].sizes().op("Gather", list(axes)).op("ReduceProd", keepdims=0)
    return count.op("Max", 1).cast(c["X"].dtype)


@rule("squared_l2_norm")
def _squared_l2_norm(c: Call) -> Value:
    return (c["X"] * c["X"]).sum().reshape(1)


@rule("sum_and_squares")
def _sum_and_squares(c: Call) -> Value:
    x = c["X"]
    return c.graph.concat([x.sum(1, keepdims=True), (x * x).sum(1, keepdims=True)], 1)


@rule("softmax", "log_softmax")
def _softmax(c: Call) -> Value:
    return c["X"].op("Softmax" if c.type == "softmax" else "LogSoftmax", axis=c.attrs["axis"])


@rule("norm")
def _norm(c: Call) -> Value:
    x, axis = c["X"], c.attrs["axis"] % c.rank("X")
    return x / ((x * x).sum(axis, keepdims=True) + float(c.attrs["epsilon"])).op("Sqrt")


@rule("cos_sim")
def _cos_sim(c: Call) -> Value:
    x, y = c["X"].op("Flatten"), c["Y"].op("Flatten")
    x_length, y_length = ((it * it).sum(1, keepdims=True).op("Sqrt") for it in (x, y))
    lengths = x_length * y_length
    return ((x * y).sum(1, keepdims=True) / lengths).replaced(lengths.op("Equal", 0), 0)


@rule("layer_norm")
def _layer_norm(c: Call) -> Value:
    """ONNX's own op is not used, since runtimes take its variance in float32 and in one pass."""
    x, first = c["X"], c.attrs["begin_norm_axis"] % c.rank("X")
    axes = range(first, c.rank("X"))
    centred = x - x.sum(*axes, keepdims=True) / _count(c, axes)
    variance = (centred * centred).sum(*axes, keepdims=True) / _count(c, axes)
    y = centred / (variance + float(c.attrs["epsilon"])).op("Sqrt")
    if "Scale" in c:
        y *= c["Scale"].reshape(*c.shape("X")[first:])
    return y + c["Bias"].reshape(*c.shape("X")[first:]) if "Bias" in c else y
