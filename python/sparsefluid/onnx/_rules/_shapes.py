"""Rules for the ops that pick and rearrange numbers."""

import functools

import numpy as np

from .._graph import END, Value
from ._call import Call, rule


@rule("reshape2")
def _reshape(c: Call) -> Value:
    shape = c.shape("Out")
    if shape.count(-1) > 1 or "Shape" in c:
        return c["X"].op("Reshape", c.sizes("shape"))
    # The inferred shape is the better one, since a -1 beside an empty batch has no solution.
    return c["X"] if shape == c.shape("X") else c["X"].reshape(*shape)


@rule("assign")
def _assign(c: Call) -> Value:
    return c["X"]


@rule("flatten2")
def _flatten(c: Call) -> Value:
    return c["X"].op("Flatten", axis=c.attrs["axis"])


@rule("squeeze2")
def _squeeze(c: Call) -> Value:
    axes = c.attrs["axes"] or [axis for axis, size in enumerate(c.shape("X")) if size == 1]
    return _without_axes(c["X"], c.rank("X"), axes)


def _without_axes(x: Value, rank: int, axes: list[int]) -> Value:
    if len(distinct := sorted({axis % rank for axis in axes})) == rank:
        return x.reshape(1)
    return x.op("Squeeze", distinct) if distinct else x


@rule("unsqueeze2")
def _unsqueeze(c: Call) -> Value:
    return functools.reduce(Value.unsqueeze, c.attrs["axes"], c["X"])


@rule("shape")
def _shape(c: Call) -> Value:
    return c["Input"].sizes().cast(np.int32)


@rule("size")
def _size(c: Call) -> Value:
    return c["Input"].op("Size").reshape(1)


@rule("transpose2")
def _transpose(c: Call) -> Value:
    return c["X"].op("Transpose", perm=[axis % c.rank("X") for axis in c.attrs["axis"]])


@rule("concat")
def _concat(c: Call) -> Value:
    return c.graph.concat(c.all("X"), c.attrs["axis"])


@rule("stack")
def _stack(c: Call) -> Value:
    return c.graph.concat([x.unsqueeze(c.attrs["axis"]) for x in c.all("X")], c.attrs["axis"])


@rule("unstack")
def _unstack(c: Call) -> list[Value]:
    x, axis, count = c["X"], c.attrs["axis"], c.count("Y")
    parts = c.graph.node("Split", [x, c.graph.vector(*[1] * count)], [x.dtype] * count, axis=axis)
    return [_without_axes(part, c.rank("X"), [axis]) for part in parts]


@rule("slice", "strided_slice")
def _slice(c: Call) -> Value:
    x, axes, dropped = c["Input"], c.attrs["axes"], c.attrs["decrease_axis"]
    if axes:
        steps = c.sizes("strides") if "strides" in c.attrs else [1] * len(axes)
        starts, ends = (c.graph.vector(*c.sizes(bound)) for bound in ("starts", "ends"))
        # Fluid has two ends that mean "to the edge", where ONNX would keep nothing.
        if "strides" in c.attrs:
            is_backward = c.graph.vector(*steps).op("Less", 0)
            ends = ends.replaced(is_backward.op("And", ends.op("Equal", -1)), -END)
        if dropped:
            is_last = starts.op("Equal", -1).op("And", ends.op("Equal", 0))
            ends = ends.replaced(is_last.op("And", np.isin(axes, dropped)), END)
        x = x.op("Slice", starts, ends, axes, steps)
    return _without_axes(x, c.rank("Input"), dropped)


@rule("reverse")
def _reverse(c: Call) -> Value:
    count = len(axes := c.attrs["axis"])
    return c["X"].op("Slice", [-1] * count, [-END] * count, axes, [-1] * count) if axes else c["X"]


@rule("pad")
def _pad(c: Call) -> Value:
    paddings = c.sizes("paddings")
    return c["X"].op("Pad", paddings[::2] + paddings[1::2], c.attrs["pad_value"])


@rule("expand")
def _expand(c: Call) -> Value:
    return c["X"].op("Tile", c.sizes("expand_times"))


@rule("expand_as")
def _expand_as(c: Call) -> Value:
    return c["X"].op("Tile", c["target_tensor"].sizes() / c["X"].sizes().op("Max", 1))


@rule("split")
def _split(c: Call) -> list[Value]:
    x, axis, count = c["X"], c.attrs["axis"] % c.rank("X"), c.count("Out")
    size, sections = x.sizes(axis, axis + 1), c.sizes("sections")
    if c.attrs["num"]:
        sections = [size / count] * count
    else:
        given = c.graph.vector(*sections)
        sections = [given.replaced(given.op("Equal", -1), size - given.sum() - 1)]
    return c.graph.node("Split", [x, c.graph.vector(*sections)], [x.dtype] * count, axis=axis)


@rule("top_k")
def _top_k(c: Call) -> dict[str, Value]:
    return dict(zip(("Out", "Indices"), top_k(c["X"], c.sizes("k")[0]), strict=True))


def top_k(x: Value, k: int | Value, largest: bool = True) -> list[Value]:
    """Returns the values and their places along the last axis. Of equals, the first wins."""
    inputs, dtypes = [x, x.graph.vector(k)], [x.dtype, np.dtype(np.int64)]
    return x.graph.node("TopK", inputs, dtypes, largest=int(largest))
