import numpy as np

from values import INT64_MAX, INT64_MIN, Dense, Rows

from .case import WIDTHS, OpCase, floats, ids, skewed_ids


def rows(ids, width=2, height=10):
    return Rows(ids, floats(len(ids), width), height)


def stacked(parts, height):
    values = [part.values[: len(part.ids)] for part in parts]
    return Rows(np.concatenate([part.ids for part in parts]), np.concatenate(values), height)


def add(X, merge=True, height=-1, by_position=False):
    dense = [x for x in X if isinstance(x, Dense) and x.values.size] or [
        x for x in X if isinstance(x, Dense)
    ]
    sparse = [x for x in X if isinstance(x, Rows)]
    if dense:
        total = sum(x.values for x in dense)
        for x in sparse:
            total = x.added_into(total)
        return Dense(total, dense[0].lod)
    if by_position:
        return Rows(X[0].ids, sum(x.values for x in X), X[0].height)
    joined = stacked(sparse, X[0].height if height < 0 else height)
    return joined.merged() if merge else joined


def split(X, Out, rows_sections=(), height_sections=()):
    heights = height_sections or [X.height] * Out
    sizes = rows_sections or height_sections
    coordinate = np.arange(len(X.ids)) if rows_sections else X.ids
    parts = []
    for start, size, height in zip(np.cumsum([0, *sizes]), sizes, heights, strict=False):
        inside = (start <= coordinate) & (coordinate < start + size)
        parts.append(
            Rows(X.ids[inside] - (0 if rows_sections else start), X.values[inside], height)
        )
    return parts


def split_ids(Ids, Out):
    if isinstance(x := Ids[0], Rows):
        owners = x.ids.astype(np.uint64) % Out
        return [Rows(x.ids[owners == i], x.values[owners == i], x.height) for i in range(Out)]
    distinct = np.unique(np.concatenate([x.values.ravel() for x in Ids])).astype(np.int64)
    return [distinct[distinct.astype(np.uint64) % Out == i, None] for i in range(Out)]


def merge_ids(Ids, Rows, X, Out):
    keys = [key for shard in Rows for key in shard.values.ravel().tolist()]
    vectors = np.concatenate([x.values for x in X])
    return [Dense(vectors[[*map(keys.index, x.values.ravel().tolist())]], x.lod) for x in Ids]


SHARDS = {"Rows": [np.array([[0], [2]]), ids(1, 0, 1), np.array([[-5]])]}
SHARDS["X"] = [floats(2, 3), floats(0, 3), floats(1, 3)]
WIDE_KEYS = np.concatenate([[INT64_MAX, -1, INT64_MIN, 0], ids(2**63, 3000) - ids(2**63, 3000)])
CLUSTERED_KEYS = (ids(3, 9000) << 60) + (ids(4, 9000) << 30) + ids(50, 9000)

CASES = [
    OpCase(
        "sum",
        [
            *({"X": [rows([3, 9, 3], w), rows([0, 3], w)]} for w in WIDTHS),
            *({"X": [rows([3, 9, 3], w), floats(10, w), rows([0, 3], w)]} for w in WIDTHS),
            {"X": [floats(2, 3)]},
            *({"X": [ids(99, 2, 3).astype(t) for _ in range(3)]} for t in (np.int32, np.int64)),
            {"X": [ids(2**60, 5, 2), Rows([3, 1, 3], ids(2**60, 3, 2), 5)]},
            *(
                {"X": [Rows([3, 1, 3], np.int32(ids(9, 3, 2)), 5)] * 2, **how}
                for how in ({}, {"merge": False}, {"by_position": True})
            ),
            {"X": [Dense(floats(4, 3), [[0, 1, 4]]), floats(4, 3), floats(4, 3)]},
            {"X": [floats(0, 3), floats(2, 3)]},
            {"X": [floats(0, 3), floats(0, 3)]},
            {"X": [floats(10, 2), rows([]), floats(10, 2), rows([4], height=0)]},
            {"X": [rows([5, 1])]},
            {"X": [rows([]), rows([2, 2])]},
            {"X": [rows([]), rows([])]},
            {"X": [rows([k] * n) for k, n in enumerate([33, 32, 1025, 1024, 64, 2048, 2081])]},
            {"X": [Rows([3, 1, 3], floats(3, 2, 2), 5), floats(5, 2, 2)]},
            {"X": [Rows([3, 1, 3], floats(3, 2, 2), 5)]},
            {"X": [rows(np.tile(WIDE_KEYS, 2), height=0)]},
            {"X": [rows(CLUSTERED_KEYS, 1, height=0)]},
            {"X": [rows(skewed_ids(5000, n), 16, 5000) for n in (20000, 3, 17000)]},
            {"X": [floats(5000, 4), rows(skewed_ids(5000, 40000), 4, 5000)]},
            {"X": [rows([3, 1]), rows([]), rows([1, 1])], "merge": False},
            {"X": [rows([]), rows([])], "merge": False},
            {"X": [rows([3], height=4), rows([1], height=6)], "merge": False, "height": 10},
            {"X": [rows([3, 1, 3]), rows([3, 1, 3])], "by_position": True},
        ],
        add,
        wrt=("X",),
        errors=[
            ({"X": [floats(2, 3), floats(3, 2)]}, r"X\[1\] .* has shape \[(3|-1), 2\]"),
            ({"X": [floats(2, 3), floats(1, 3)]}, r"has shape \[1, 3\]"),
            ({"X": [rows([1], 2), rows([1], 3)]}, r"has shape \[10, 3\]"),
            ({"X": [rows([1], height=4), rows([1], height=5)]}, r"has shape \[5, 2\]"),
            ({"X": [floats(4, 2), rows([1], height=5)]}, r"rows of a \[5, 2\] matrix"),
            ({"X": [floats(10, 2), rows([1, 10])]}, r"X\[1\].rows\[1\] is 10 .* has 10 rows"),
            ({"X": [floats(10, 2), rows([-1])]}, r"rows\[0\] is -1 "),
            ({"X": [Rows([1, 2], floats(1, 2), 5)]}, "2 ids, but only 1 rows"),
            ({"X": [floats(2), ids(5, 2)]}, r"is int64, but .* is float32"),
            ({"X": [np.int32([1]), ids(5, 1)]}, r"is int64, but .* is int32"),
            ({"X": [rows([1]), rows([1, 2])], "by_position": True}, "equally many rows"),
        ],
        tolerance=2e-4,
    ),
    OpCase(
        "merge_selected_rows",
        [{"X": rows([7, 1, 7, 0], w)} for w in WIDTHS] + [{"X": rows([])}],
        lambda X: X.merged(),
        wrt=("X",),
        errors=[({"X": floats(2, 2)}, "must be a SelectedRows")],
    ),
    OpCase(
        "split_selected_rows",
        [
            *(
                {"X": rows([7, 1, 4, 7], w), "height_sections": [4, 2, 1, 3], "Out": 4}
                for w in WIDTHS
            ),
            {"X": rows([9, 0]), "height_sections": [0, 5, 0, 20], "Out": 4},
            {"X": rows([9, 0]), "height_sections": [10], "Out": 1},
            {"X": rows([]), "height_sections": [5, 5], "Out": 2},
            {"X": rows([2**40, 3, 2**31], 2, 2**41), "height_sections": [2**31, 2**41], "Out": 2},
            {"X": rows(skewed_ids(700, 40000), 3, 700), "height_sections": [100] * 7, "Out": 7},
            {"X": rows([7, 1, 4, 7]), "rows_sections": [1, 0, 3], "Out": 3},
            {"X": rows([7, 1, 4]), "rows_sections": [2, 1], "height_sections": [8, 9], "Out": 2},
            {"X": rows([]), "rows_sections": [0, 0], "Out": 2},
        ],
        split,
        wrt=("X",),
        errors=[
            ({"X": rows([1, 8]), "height_sections": [4, 4], "Out": 2}, r"\[1\] is 8 .*\[0, 8\)"),
            ({"X": rows([10]), "height_sections": [9, 9], "Out": 2}, r"\[0\] is 10 .*\[0, 10\)"),
            ({"X": rows([3, -2]), "height_sections": [5, 5], "Out": 2}, r"rows\[1\] is -2 "),
            ({"X": rows([1]), "height_sections": [5, 5], "Out": 3}, "2 entries, but there are 3"),
            ({"X": rows([1, 2]), "rows_sections": [1, 2], "Out": 2}, "adds up to 3, but .* 2 rows"),
            ({"X": rows([1]), "rows_sections": [2, -1], "Out": 2}, "cannot hold the size -1"),
            ({"X": rows([1]), "Out": 2}, "needs rows_sections or height_sections"),
        ],
    ),
    OpCase(
        "split_ids",
        [
            {"Ids": [np.array([[5], [0], [-1], [5]]), np.int32([[3], [0]])], "Out": 3},
            {"Ids": [ids(1, 0, 1)], "Out": 2},
            {"Ids": [rows([7, 0, 4, 7, 3])], "Out": 3},
            {"Ids": [rows([])], "Out": 2},
        ],
        split_ids,
        errors=[({"Ids": [floats(2, 1)]}, "must be a tensor of integers")],
    ),
    OpCase(
        "merge_ids",
        [{"Ids": [Dense([[2], [-5], [2]], [[0, 1, 3]]), ids(1, 0, 1)], **SHARDS, "Out": 2}],
        merge_ids,
        errors=[
            ({"Ids": [np.array([[9]])], **SHARDS}, "has the id 9, which Rows lacks"),
            ({"Ids": [ids(1, 1, 1)], **SHARDS, "X": [floats(2, 3)] * 3}, r"shape \[0, 3\]"),
            ({"Ids": [ids(1, 1, 1)], **SHARDS, "Out": 2}, "Out lists 2"),
        ],
    ),
    OpCase(
        "get_tensor_from_selected_rows",
        [{"X": rows([4, 4, 1])}, {"X": rows([])}],
        lambda X: X.values,
        wrt=("X",),
        errors=[({"X": floats(2, 2)}, "must be a SelectedRows")],
    ),
]
