"""The ops that pick, rearrange and mask numbers."""

import numpy as np

from values import Dense

from .case import WIDTHS, OpCase, floats, ids
from .dense import ragged


def split(X, axis=0, num=0, sections=(), **_):
    sizes = [X.values.shape[axis] - sum(sections) - 1 if s == -1 else s for s in sections]
    parts = np.split(X.values, num or np.cumsum(sizes)[:-1], axis)
    return [Dense(part, X.lod if axis % part.ndim else []) for part in parts]


def reduction(op, ufunc):
    def reference(X, dim=(0,), keep_dim=False, reduce_all=False):
        axes = tuple(range(X.values.ndim) if reduce_all else (d % X.values.ndim for d in dim))
        out = ufunc.reduce(X.values, axes, keepdims=keep_dim, initial=-np.inf)
        return Dense(np.atleast_1d(out), [] if 0 in axes else X.lod)

    return OpCase(
        op,
        [
            *({"X": ragged(4, w), "dim": [1], "keep_dim": True} for w in WIDTHS),
            *({"X": ragged(3, 4, 5), "dim": dim} for dim in ([0], [-2], [0, 2], [0, 1, 2])),
            {"X": floats(3, 4) * 512, "reduce_all": True},
            {"X": floats(0, 3), "dim": [1]},
        ],
        reference,
        wrt=("X",),
        errors=[({"X": floats(2, 3), "dim": [2]}, "has no axis 2")],
    )


def sequence_mask(X, maxlen=-1, out_dtype=3):
    width = X.values.max(initial=0) if maxlen == -1 else maxlen
    return Dense((np.arange(width) < X.values[..., None]).astype(np.int64), X.lod)


CASES = [
    OpCase(
        "gather",
        [
            *({"X": floats(5, w), "Index": np.array([4, 0, 4, 2])} for w in WIDTHS),
            {"X": ragged(3, 2, 2), "Index": Dense(ids(3, 4, 1), [[0, 3, 4]])},
            {"X": floats(3), "Index": np.int32([2, 2])},
            {"X": ids(2**62, 4, 1), "Index": ids(4, 6)},
            *({"X": floats(rows, 2), "Index": ids(1, 0)} for rows in (0, 3)),
            {"X": floats(3, 0), "Index": ids(3, 2)},
        ],
        lambda X, Index: Dense(X.values[Index.values.ravel()], Index.lod),
        wrt=("X",),
        errors=[
            ({"X": floats(3, 2), "Index": np.array([0, 3])}, r"Index\[1\] is 3.*has 3 rows"),
            ({"X": floats(3, 2), "Index": np.array([-1])}, r"Index\[0\] is -1"),
            ({"X": floats(0, 2), "Index": np.array([0])}, "has 0 rows"),
            ({"X": floats(3, 2), "Index": ids(3, 2, 2)}, "must be one column"),
        ],
    ),
    OpCase(
        "transpose2",
        [
            *({"X": ragged(4, w), "axis": [1, 0]} for w in WIDTHS),
            *({"X": ragged(2, 3, 4), "axis": axis} for axis in ([0, 2, 1], [1, 2, 0], [-1, 0, 1])),
            {"X": floats(3), "axis": [0]},
            {"X": floats(0, 3), "axis": [1, 0]},
            *({"X": ids(2**30, 2, 3).astype(t), "axis": [1, 0]} for t in (np.int32, np.int64)),
        ],
        lambda X, axis: Dense(X.values.transpose(axis), [] if axis[0] else X.lod),
        wrt=("X",),
        errors=[({"X": floats(2, 3), "axis": axis}, "each axis") for axis in ([0], [1, 1], [])],
    ),
    OpCase(
        "split",
        [
            *({"X": ragged(4, 2 * w), "axis": 1, "num": 2, "Out": 2} for w in WIDTHS),
            {"X": ragged(5, 2), "sections": [1, -1, 2], "Out": 3},
            {"X": floats(2, 3, 2), "axis": -2, "sections": [3, 0], "Out": 2},
            {"X": floats(0, 3), "axis": 1, "num": 3, "Out": 3},
            {"X": ids(2**62, 2, 3), "axis": 1, "sections": [1, 2], "Out": 2},
        ],
        split,
        wrt=("X",),
        errors=[
            ({"X": floats(3, 2), "num": 2, "Out": 2}, "size 3, which is no multiple of 2"),
            ({"X": floats(3, 2), "sections": [4, -1], "Out": 2}, "add up to 4"),
            ({"X": floats(3, 2), "sections": [1, 1], "Out": 2}, "add up to 2"),
            ({"X": floats(3, 2), "sections": [-1, -1], "Out": 2}, "one section may be -1"),
            ({"X": floats(3, 2), "num": 3, "Out": 2}, "3 parts, but 2 outputs"),
            ({"X": floats(3, 2)}, "either a positive num"),
        ],
    ),
    reduction("reduce_max", np.maximum),
    reduction("reduce_logsumexp", np.logaddexp),
    OpCase(
        "masked_fill",
        [
            *({"X": ragged(4, w), "Mask": ids(2, 4, w), "value": -3.0} for w in WIDTHS),
            {"X": floats(2, 3, 4), "Mask": ids(2, 2, 1, 4) * -0.5},
            {"X": floats(2, 3, 4), "Mask": np.int32([[1], [0], [7]]), "value": 0.5},
            {"X": floats(0, 3), "Mask": ids(2, 3)},
        ],
        lambda X, Mask, value=0.0: Dense(np.where(Mask.values, value, X.values), X.lod),
        wrt=("X",),
        errors=[
            ({"X": floats(1, 3), "Mask": ids(2, *shape)}, "does not broadcast")
            for shape in ([2], [2, 3], [1, 1, 3])
        ],
    ),
    OpCase(
        "sequence_mask",
        [
            {"X": np.array([2, 0, 5, -1])},
            {"X": Dense(ids(9, 3, 2), [[0, 1, 3]]), "maxlen": 4, "out_dtype": 5},
            {"X": np.int32([1, 3]), "maxlen": 0},
            {"X": ids(1, 0)},
        ],
        sequence_mask,
        errors=[({"X": ids(3, 2), "maxlen": -2}, "maxlen is -2"), ({"X": floats(2)}, "be int64")],
    ),
]
