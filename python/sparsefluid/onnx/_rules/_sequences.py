"""Rules for the ops on ragged values."""

import numpy as np

from .._graph import END, Value
from .._ragged import Level, Ragged, after_a_zero_row, as_column
from ._call import Call, rule
from ._indices import count_to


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
    return Ragged(_runs_of(x, copies.spread(items.starts), level), (level,))


def _runs_of(rows: Value, starts: Value, level: Level) -> Value:
    """Returns, for each sequence of the level, as many rows from its entry of `starts` on."""
    return rows.op("Gather", level.positions + level.spread(starts - level.starts))


@rule("sequence_expand_as")
def _sequence_expand_as(c: Call) -> Ragged:
    return Ragged(c.lod("Y")[-1].spread(c["X"]), c.lod("Y"))


@rule("sequence_reverse")
def _sequence_reverse(c: Call) -> Value:
    level = c.lod("X")[-1]
    return c["X"].op("Gather", level.spread(level.starts + level.ends - 1) - level.positions)


@rule("sequence_concat")
def _sequence_concat(c: Call) -> Ragged:
    levels = [lod[-1] for lod in c.lods("X")]
    starts, earlier = [], c.graph.vector(0)
    for level in levels:
        starts.append((level.starts + earlier).unsqueeze(1))
        earlier += level.offsets.slice(-1)
    lengths = c.graph.concat([level.lengths.unsqueeze(1) for level in levels], 1)
    parts = Level.of_lengths(lengths.reshape(-1))
    rows = _runs_of(c.graph.concat(c.all("X"), 0), c.graph.concat(starts, 1).reshape(-1), parts)
    joined = Level(parts.offsets.op("Slice", [0], [END], [0], [len(levels)]))
    return Ragged(rows, (*c.lod("X")[:-1], joined))


@rule("sequence_slice")
def _sequence_slice(c: Call) -> Ragged:
    offsets, lengths = (c[slot].cast(np.int64).reshape(-1) for slot in ("Offset", "Length"))
    (*outer, whole), level = c.lod("X"), Level.of_lengths(lengths)
    return Ragged(_runs_of(c["X"], whole.starts + offsets, level), (*outer, level))


@rule("sequence_unpad")
def _sequence_unpad(c: Call) -> Ragged:
    x, level = c["X"], Level.of_lengths(c["Length"].cast(np.int64).reshape(-1))
    rows = x.reshape(x.sizes(0, 1) * x.sizes(1, 2), x.sizes(2) if c.rank("X") > 2 else 1)
    return Ragged(_runs_of(rows, count_to(x.sizes(0, 1)) * x.sizes(1, 2), level), (level,))


@rule("sequence_pad")
def _sequence_pad(c: Call) -> dict[str, Value | Ragged]:
    x, level = c["X"], c.lod("X")[-1]
    steps = count_to(_width(c, "padded_length", level.lengths))
    padding = c["PadValue"].op("Expand", c.graph.vector(1, x.sizes(1)))
    sources = level.starts.unsqueeze(1) + steps
    out = Ragged(_rows_or(x, padding, sources, level.ends), c.lod("X")[:-1])
    return {"Out": out, "Length": level.lengths}


@rule("sequence_enumerate")
def _sequence_enumerate(c: Call) -> Value:
    x, level = c["X"].reshape(-1), c.lod("X")[-1]
    sources = level.positions.unsqueeze(1) + np.arange(c.attrs["win_size"])
    padding = c.graph.constant([c.attrs["pad_value"]], x.dtype)
    return _rows_or(x, padding, sources, level.spread(level.ends))


def _rows_or(rows: Value, padding: Value, sources: Value, ends: Value) -> Value:
    """Gathers the rows that a matrix lists, and `padding` from each line's entry of `ends` on."""
    is_beyond = sources.op("GreaterOrEqual", ends.unsqueeze(1))
    return rows.graph.concat([rows, padding], 0).op("Gather", sources.replaced(is_beyond, -1))


def _width(c: Call, attr: str, lengths: Value) -> Value:
    """Returns the attribute as a vector, or for -1 the largest of the lengths."""
    [width] = c.sizes(attr)
    longest = c.graph.vector(0, lengths.reshape(-1)).op("ReduceMax")
    return longest if width == -1 else c.graph.vector(width)


@rule("sequence_reshape")
def _sequence_reshape(c: Call) -> Ragged:
    x, width, (*outer, level) = c["X"], c.attrs["new_dim"], c.lod("X")
    offsets = level.offsets * x.op("Flatten").sizes(1) / width
    return Ragged(x.reshape(-1, width), (*outer, Level(offsets)))


@rule("lod_reset")
def _lod_reset(c: Call) -> Ragged:
    if "Y" in c:
        lod = c.lod("Y") or (Level(c["Y"].cast(np.int64).reshape(-1)),)
    else:
        lod = (Level(c.graph.vector(*c.attrs["target_lod"])),)
    return Ragged(c["X"], c.lod("X") + lod if c.attrs["append"] else lod)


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
    places = count_to(_width(c, "maxlen", lengths))
    return places.op("Less", lengths.unsqueeze(c.rank("X"))).cast(c.dtype("Y"))
