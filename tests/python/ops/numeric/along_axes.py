"""Reductions, scans and sorts."""

import numpy as np

from values import Dense

from ..case import OpCase, floats, ids
from ..dense import ragged
from .arithmetic import bools

NO_AXIS = "has no axis 2"
LARGE = ids(99, 3, 4) + 2**55  # A float64 cannot tell these apart.


def reduction(op, fold, samples, wrt=()):
    def reference(X, dim=(0,), keep_dim=False, reduce_all=False):
        axes = None if reduce_all else tuple(axis % X.values.ndim for axis in dim)
        out = np.atleast_1d(fold(X.values, axes, keepdims=keep_dim))
        return Dense(out, [] if reduce_all or 0 in axes else X.lod)

    wrong = {"X": samples[0]["X"], "dim": [2]}
    return OpCase(op, samples, reference, wrt, [(wrong, NO_AXIS)])


def each_way(x):
    return [
        {"X": Dense(x, [[0, 1, len(x)]]), "dim": [-1], "keep_dim": True},
        {"X": x},
        {"X": x, "reduce_all": True},
        {"X": x[:0], "dim": [1 if x.dtype.kind == "f" else 0]},
    ]


def smallest(x, axes, keepdims):
    return x.min(axes, keepdims=keepdims, initial=np.inf if x.dtype.kind == "f" else 2**63 - 1)


def along_axis(op, compute, samples, wrt=(), errors=()):
    def reference(X, axis=-1, **attrs):
        keeps_lod = axis % X.values.ndim > 0 or op == "cumsum"
        return Dense(np.atleast_1d(compute(X.values, axis, **attrs)), X.lod if keeps_lod else [])

    common = [
        {"X": ragged(3, 5)},
        {"X": ragged(300, 2), "axis": 0},
        {"X": floats(2, 37, 3), "axis": 1},
        {"X": floats(1)},
        {"X": floats(0, 3)},
        {"X": LARGE},
    ]
    wrong = {"X": floats(2, 3), "axis": 2}
    return OpCase(op, common + samples, reference, wrt, [(wrong, NO_AXIS), *errors])


def cumsum(x, axis, exclusive=False, reverse=False):
    if reverse:
        return np.flip(cumsum(np.flip(x, axis), axis, exclusive), axis)
    return x.cumsum(axis, x.dtype) - x * exclusive


def sort(x, axis, descending=False):
    return -np.sort(-x, axis) if descending else np.sort(x, axis)


def of_all(op, test):
    samples = [[1.0, np.nan], [-np.inf, 1.0], [1.0, 2.0], [], [1, 2]]
    return OpCase(
        op,
        [{"X": np.array(numbers)} for numbers in samples],
        lambda X: np.array([test(X.values)]),
        errors=[({"X": bools(2)}, "must be floats or integers")],
    )


CASES = [
    reduction("reduce_min", smallest, [*each_way(floats(3, 40)), *each_way(LARGE)], ("X",)),
    reduction(
        "reduce_prod",
        np.prod,
        [
            *each_way(floats(3, 4)),
            {"X": np.array([[2.0, 0, 0], [3, 5, 0]])},
            {"X": np.array([3**20, -(3**9)])},
        ],
        ("X",),
    ),
    reduction("reduce_all", np.all, each_way(floats(4, 3) > -0.7)),
    reduction("reduce_any", np.any, each_way(floats(4, 3) > 0.7)),
    of_all("isfinite", lambda x: np.isfinite(x).all()),
    of_all("isnan", lambda x: np.isnan(x).any()),
    of_all("isinf", lambda x: np.isinf(x).any()),
    along_axis(
        "cumsum",
        cumsum,
        [
            {"X": floats(2, 3), "exclusive": True},
            {"X": floats(2, 3), "reverse": True},
            {"X": ids(9, 600, 2).astype(np.int32), "axis": 0, "exclusive": True, "reverse": True},
            {"X": ids(9, 70000)},
        ],
        wrt=("X",),
    ),
    *(
        along_axis(
            op,
            lambda x, axis, keepdims=False, find=find: find(x, axis, keepdims=keepdims),
            [{"X": ids(9999, 70000)}, {"X": ids(2, 4, 9), "keepdims": True}],
            errors=[({"X": floats(2, 0)}, "has no numbers along axis 1")],
        )
        for op, find in [("arg_max", np.argmax), ("arg_min", np.argmin)]
    ),
    along_axis("argsort", sort, [{"X": floats(2, 33), "descending": True}], wrt=("X",)),
]
