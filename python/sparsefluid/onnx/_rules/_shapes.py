"""Rules for the ops that make, pick and rearrange numbers."""

import numpy as np

from .._graph import END, Value
from .._ragged import Ragged
from ._call import Call, rule


@rule("fill_constant")
def _fill_constant(c: Call) -> Value:
    dtype = c.dtype("Out")
    return c.graph.full(c.shape("Out"), dtype.type(c.attrs["str_value"] or c.attrs["value"]), dtype)


@rule("fill_zeros_like")
def _fill_zeros_like(c: Call) -> Value:
    return c.graph.full([c["X"].sizes()], 0, c["X"].dtype)


@rule("reshape2")
def _reshape(c: Call) -> Value:
    shape = c.shape("Out")
    if shape.count(-1) > 1:
        return c["X"].op("Reshape", c.attrs["shape"])
    # The inferred shape is the better one, since a -1 beside an empty batch has no solution.
    return c["X"] if shape == c.shape("X") else c["X"].reshape(*shape)


@rule("transpose2")
def _transpose(c: Call) -> Value:
    return c["X"].op("Transpose", perm=[axis % c.rank("X") for axis in c.attrs["axis"]])


@rule("concat")
def _concat(c: Call) -> Value:
    return c.graph.concat(c.all("X"), c.attrs["axis"])


@rule("slice")
def _slice(c: Call) -> Value:
    x, dropped = c["Input"], c.attrs["decrease_axis"]
    if c.attrs["axes"]:
        x = x.op("Slice", c.attrs["starts"], c.attrs["ends"], c.attrs["axes"])
    if len(dropped) == c.rank("Input"):
        return x.reshape(1)
    return x.op("Squeeze", dropped) if dropped else x


@rule("split")
def _split(c: Call) -> list[Value]:
    x, axis, count = c["X"], c.attrs["axis"] % c.rank("X"), c.count("Out")
    size, sections = x.sizes(axis, axis + 1), c.attrs["sections"]
    if c.attrs["num"]:
        sections = [size / count] * count
    else:
        sections = [size - (sum(sections) + 1) if it == -1 else it for it in sections]
    return c.graph.node("Split", [x, c.graph.vector(*sections)], [x.dtype] * count, axis=axis)


@rule("gather")
def _gather(c: Call) -> Ragged:
    return Ragged(rows_at(c["X"], c["Index"].cast(np.int64).reshape(-1)), c.lod("Index"))


def rows_at(rows: Value, numbers: Value) -> Value:
    """A negative number fails the run, where ONNX would count it from the end."""
    return rows.op("Gather", numbers.replaced(numbers.op("Less", 0), END))


@rule("top_k")
def _top_k(c: Call) -> dict[str, Value]:
    return dict(zip(("Out", "Indices"), top_k(c["X"], c.attrs["k"]), strict=True))


def top_k(x: Value, k: int | Value, largest: bool = True) -> list[Value]:
    """Returns the values and their places along the last axis. Of equals, the first wins."""
    inputs, dtypes = [x, x.graph.vector(k)], [x.dtype, np.dtype(np.int64)]
    return x.graph.node("TopK", inputs, dtypes, largest=int(largest))
