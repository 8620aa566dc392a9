"""Rules for the ops that look rows up in a table, or search it."""

import numpy as np

from .._graph import END, Value
from .._ragged import Level
from .._tables import KeyedTable, NumberedTable
from ._call import Call, rule
from ._indices import rows_at
from ._shapes import top_k


@rule("lookup_table", "lookup_table_v2", "lookup_sparse_table")
def _lookup(c: Call) -> Value:
    ids, table, padding = c["Ids"].cast(np.int64), c.held("W"), c.attrs["padding_idx"]
    if c.rank("Out") == c.rank("Ids"):
        ids = ids.op("Squeeze", [c.rank("Ids") - 1])
    if padding == -1 and not c.attrs["literal_padding"]:
        padding = None
    if isinstance(table, KeyedTable | NumberedTable):
        return table.look_up(ids, padding, may_be_absent=c.attrs["is_test"])
    if padding is None:
        return rows_at(c["W"], ids)
    is_padding = ids.op("Equal", padding)
    rows = rows_at(c["W"], ids.replaced(is_padding, 0))
    return rows.replaced(is_padding.unsqueeze(c.rank("Out") - 1), 0)


@rule("search_top_k")
def _search_top_k(c: Call) -> dict[str, Value]:
    """Unlike the op, it holds the score of every item for every query."""
    graph, k = c.graph, c.attrs["k"]
    rows, keys = _items_by_key(c)
    scores = c["Query"].op("MatMul", rows.op("Transpose"))
    scores = scores.replaced(scores.op("IsNaN"), -np.inf)
    if "Exclude" in c:
        excluded = c["Exclude"].cast(np.int64).reshape(-1)
        scores = scores.replaced(_is_among(keys, excluded, c.lod("Exclude")[-1]), -np.inf)
    fillers = graph.full([scores.sizes(0, 1), k], -np.inf, scores.dtype)
    best, places = top_k(graph.concat([scores, fillers], 1), k)
    found = graph.concat([keys, graph.full([k], -1, np.int64)], 0).op("Gather", places)
    return {"Scores": best, "Found": found.replaced(best.op("Equal", -np.inf), -1)}


@rule("tied_softmax_loss")
def _tied_softmax_loss(c: Call) -> Value:
    """Unlike the op, it holds every logit. A growing table's row 0 stands for a missing label."""
    query, last = c["Query"], c.rank("Query") - 1
    labels = c["Label"].cast(np.int64).reshape(-1, 1)
    is_padding = labels.op("Equal", c.attrs["padding_idx"]).op(
        "And", np.bool_(c.attrs["has_padding"])
    )
    table = c.held("W")
    rows = table.rows if isinstance(table, KeyedTable) else c["W"]
    logits = query.op("Flatten", axis=last).op("MatMul", rows.op("Transpose"))
    if isinstance(table, KeyedTable):
        labels = table.row_numbers(labels)
        unseen = logits.slice(0, 1, axis=1).replaced(labels.op("Greater", 0), -np.inf)
        logits = c.graph.concat([unseen, logits.slice(1, axis=1)], 1)
    labels = labels.replaced(labels.op("Less", 0), END).replaced(is_padding, 0)
    losses = logits.op("LogSoftmax", axis=1).op("GatherElements", labels, axis=1).op("Neg")
    return losses.replaced(is_padding, 0).reshape(query.sizes(0, last), 1)


def _items_by_key(c: Call) -> tuple[Value, Value]:
    """Returns the rows and their keys, ascending, since of equal scores the lower key must win."""
    if isinstance(table := c.held("W"), KeyedTable):
        rows, keys = table.rows.slice(1), table.keys.slice(1)
    elif "Keys" in c:
        rows, keys = c["W"], c["Keys"].cast(np.int64).reshape(-1)
    else:
        return c["W"], c.graph.op("Range", 0, c["W"].sizes(0, 1).reshape(), 1)
    keys, order = top_k(keys, keys.sizes(), largest=False)
    return rows.op("Gather", order), keys


def _is_among(keys: Value, excluded: Value, level: Level) -> Value:
    """Returns [sequences, keys]: whether each sequence of `excluded` has each key."""
    graph, count = keys.graph, keys.sizes()
    distinct, _, codes = graph.node("Unique", [graph.concat([keys, excluded], 0)], [keys.dtype] * 3)
    sequences, width = level.lengths.sizes(), distinct.sizes()
    marks = graph.full([sequences * width], False, bool).op(
        "ScatterElements",
        level.owners * width + codes.slice(count),
        graph.full([excluded.sizes()], True, bool),
    )
    return marks.reshape(sequences, width).op("Gather", codes.slice(0, count), axis=1)
