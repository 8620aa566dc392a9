"""The rule for attention. Unlike the op, it pads ragged sequences, and holds every score."""

import numpy as np

from .._graph import Value
from .._ragged import Level, after_a_zero_row
from ._call import Call, rule


@rule("attention")
def _attention(c: Call) -> Value:
    q, k, v = c["Q"], c["K"], c["V"]
    key_rows = query_rows = ragged_queries = None
    if c.rank("K") == 2:
        level = c.lod("K")[-1]
        k, v, key_rows = _padded(k, level), _padded(v, level), level.lengths
    if c.rank("K") == 2 and c.lod("Q"):
        ragged_queries = c.lod("Q")[-1]
        q, query_rows = _padded(q, ragged_queries), ragged_queries.lengths
    elif c.rank("Q") == 2:
        q = q.unsqueeze(1)

    is_hidden = _hidden_keys(c, q, k, query_rows or q.sizes(1, 2), key_rows or k.sizes(1, 2))
    queries, keys, values = (_by_head(x, c.attrs["heads"]) for x in (q, k, v))
    scores = queries.op("MatMul", keys.op("Transpose", perm=[0, 1, 3, 2])) * float(c.attrs["scale"])
    weights = scores.replaced(is_hidden, -np.inf).op("Softmax", axis=3).replaced(is_hidden, 0)
    out = weights.op("MatMul", values).op("Transpose", perm=[0, 2, 1, 3])
    out = out.reshape(q.sizes(0, 1) * q.sizes(1, 2), v.sizes(2))
    if ragged_queries is None:
        return out.reshape(c["Q"].sizes(0, -1), v.sizes(2))
    steps = ragged_queries.positions - ragged_queries.spread(ragged_queries.starts)
    return out.op("Gather", ragged_queries.owners * q.sizes(1, 2) + steps)


def _by_head(x: Value, heads: int) -> Value:
    """Returns [sequences, heads, length, a head's width]."""
    return x.reshape(x.sizes(0, 2), heads, x.sizes(2) / heads).op("Transpose", perm=[0, 2, 1, 3])


def _hidden_keys(c: Call, q: Value, k: Value, query_rows: Value, key_rows: Value) -> Value:
    """Returns the mask, which broadcasts to [sequences, heads, queries, keys]."""
    counts = c["KeyLengths"].cast(np.int64) if "KeyLengths" in c else key_rows
    seen = counts.reshape(-1, 1, 1, 1)
    if c.attrs["causal"]:
        reach = (key_rows - query_rows).reshape(-1, 1, 1, 1)
        seen = seen.op("Min", _count_to(q.sizes(1, 2)).unsqueeze(1) + reach + 1)
    return _count_to(k.sizes(1, 2)).op("GreaterOrEqual", seen)


def _padded(rows: Value, level: Level) -> Value:
    """Returns [sequences, the longest length, width], filled up with zeros."""
    steps = _count_to(rows.graph.vector(1, level.lengths).op("ReduceMax"))
    is_padding = steps.op("GreaterOrEqual", level.lengths.unsqueeze(1))
    numbers = (level.starts.unsqueeze(1) + steps + 1).replaced(is_padding, 0)
    return after_a_zero_row(rows).op("Gather", numbers)


def _count_to(end: Value) -> Value:
    return end.graph.op("Range", 0, end.reshape(), 1)
