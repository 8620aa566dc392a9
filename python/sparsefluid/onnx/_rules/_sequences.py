"""Rules for the ops on ragged values."""

import numpy as np

from .._graph import Value
from .._ragged import Level, Ragged, after_a_zero_row, as_column
from ._call import Call, rule


@rule("sequence_pool")
def _sequence_pool(c: Call) -> Ragged:
    x, rank, level, kind = c["X"], c.rank("X"), c.lod("X")[-1], c.attrs["pooltype"]
    if "Weights" in c:
        x *= c["Weights"].reshape(-1, *[1] * (rank - 1))
    lengths = as_column(level.lengths, rank)
    if kind in ("FIRST", "LAST"):
        from_one = (level.starts + 1).op("Min", level.ends) if kind == "FIRST" else level.ends
        pooled = after_a_zero_row(x).op("Gather", from_one)
    else:
        pooled = level.max(x, rank) if kind == "MAX" else level.sum(x, rank)
    if kind in ("AVERAGE", "SQRT"):
        divisor = lengths.cast(x.dtype).op("Max", 1)
        pooled /= divisor.op("Sqrt") if kind == "SQRT" else divisor
    if c.attrs["pad_value"] or kind in ("FIRST", "LAST", "MAX"):
        pooled = pooled.replaced(lengths.op("Equal", 0), c.attrs["pad_value"])
    return Ragged(pooled, c.lod("X")[:-1])


@rule("sequence_softmax")
def _sequence_softmax(c: Call) -> Value:
    x, rank, level = c["X"], c.rank("X"), c.lod("X")[-1]
    odds = (x - level.spread(level.max(x, rank))).op("Exp")
    return odds / level.spread(level.sum(odds, rank))


@rule("sequence_expand")
def _sequence_expand(c: Call) -> Ragged:
    x, copies = c["X"], c.lod("Y")[c.attrs["ref_level"]]
    if not c.lod("X"):
        return Ragged(copies.spread(x), c.lod("Y") if copies is c.lod("Y")[-1] else ())
    [items] = c.lod("X")
    level = Level.of_lengths(copies.spread(items.lengths))
    shifts = copies.spread(items.starts) - level.starts
    return Ragged(x.op("Gather", level.positions + level.spread(shifts)), (level,))


@rule("sequence_conv")
def _sequence_conv(c: Call) -> Value:
    level, first = c.lod("X")[-1], c.attrs["contextStart"]
    sources = level.positions.unsqueeze(1) + np.arange(first, first + c.attrs["contextLength"])
    starts, ends = (level.spread(bound).unsqueeze(1) for bound in (level.starts, level.ends))
    is_outside = sources.op("Less", starts).op("Or", sources.op("GreaterOrEqual", ends))
    windows = after_a_zero_row(c["X"]).op("Gather", (sources + 1).replaced(is_outside, 0))
    return windows.op("Flatten").op("MatMul", c["Filter"])


@rule("sequence_mask")
def _sequence_mask(c: Call) -> Value:
    lengths = c["X"].cast(np.int64)
    if c.attrs["maxlen"] == -1:
        width = c.graph.vector(0, lengths.reshape(-1)).op("ReduceMax", keepdims=0)
    else:
        width = c.graph.constant(c.attrs["maxlen"], np.int64)
    places = c.graph.op("Range", 0, width, 1)
    return places.op("Less", lengths.unsqueeze(c.rank("X"))).cast(c.dtype("Y"))
