import itertools
import math
from dataclasses import replace

import numpy as np

from values import Dense, Rows

from .case import WIDTHS, OpCase, floats, ids


def ragged(*shape):
    return Dense(floats(*shape), [[0, 1, 1, shape[0]]])


def elementwise(op, combine):
    def reference(X, Y, axis=-1):
        y, rank = Y.values, X.values.ndim
        if axis != -1:
            y = y.reshape(((1,) * axis + y.shape + (1,) * rank)[:rank])
        return Dense(combine(X.values, y), X.lod or Y.lod)

    return OpCase(
        op,
        [
            *({"X": floats(5, w), "Y": floats(5, w)} for w in WIDTHS),
            {"X": ragged(4, 3), "Y": floats(3)},
            {"X": floats(4, 1), "Y": ragged(4, 3)},
            {"X": floats(3), "Y": floats(2, 3)},
            {"X": floats(2, 3, 4), "Y": floats(3), "axis": 1},
            {"X": floats(2, 3), "Y": floats(3, 1), "axis": 1},
            {"X": floats(2, 3, 4, 5), "Y": floats(3, 1, 1), "axis": 1},
            {"X": floats(2, 1, 4, 1), "Y": floats(1, 3, 4, 5)},
            {"X": floats(1), "Y": floats(1)},
            {"X": floats(0, 3), "Y": floats(3)},
            {"X": floats(700, 51), "Y": floats(51)},
        ],
        reference,
        wrt=("X", "Y"),
        errors=[
            ({"X": floats(2, 3), "Y": floats(2, 4)}, "do not broadcast"),
            ({"X": floats(2, 3), "Y": floats(3, 3)}, "do not broadcast"),
            ({"X": floats(2, 3), "Y": floats(3), "axis": 2}, "cannot start at axis 2"),
            ({"X": floats(2, 3), "Y": Rows([0], floats(1, 3), 2)}, "must be a LoDTensor"),
        ],
        tolerance=1e-4,
    )


def pointwise(op, function, extra=()):
    return OpCase(
        op,
        [{"X": ragged(3, w)} for w in WIDTHS] + [{"X": floats(0, 2)}, *extra],
        lambda X, **attrs: replace(X, values=function(X.values, **attrs)),
        wrt=("X",),
        errors=[({"X": ids(3, 2)}, "must be float32 or float64, not int64")],
    )


def mul(X, Y, x_num_col_dims=1, y_num_col_dims=1):
    rows, columns = X.values.shape[:x_num_col_dims], Y.values.shape[y_num_col_dims:]
    inner = math.prod(X.values.shape[x_num_col_dims:])
    product = X.values.reshape(math.prod(rows), inner) @ Y.values.reshape(inner, math.prod(columns))
    return Dense(product.reshape(rows + columns), X.lod)


def matmul(X, Y, trans_x=False, trans_y=False):
    product = (X.values.T if trans_x else X.values) @ (Y.values.T if trans_y else Y.values)
    return Dense(product, [] if trans_x else X.lod)


def reduce_sum(X, dim=(0,), keep_dim=False, reduce_all=False):
    axes = tuple(range(X.values.ndim) if reduce_all else (d % X.values.ndim for d in dim))
    return Dense(np.atleast_1d(X.values.sum(axes, keepdims=keep_dim)), [] if 0 in axes else X.lod)


def softmax(x, axis=-1):
    odds = np.exp(x - x.max(axis, keepdims=True))
    return odds / odds.sum(axis, keepdims=True)


def scale(x, scale=1.0, bias=0.0, bias_after_scale=True):
    return scale * x + bias if bias_after_scale else scale * (x + bias)


def reshape(X, shape):
    out = X.values.reshape([X.values.shape[i] if s == 0 else s for i, s in enumerate(shape)])
    return Dense(out, X.lod if len(out) == len(X.values) else [])


def pool(X, pooltype, pad_value=0.0):
    out = np.full((len(X.lod[-1]) - 1, *X.values.shape[1:]), pad_value)
    for bag, (begin, end) in enumerate(itertools.pairwise(X.lod[-1])):
        if end > begin:
            power = {"SUM": 0, "SQRT": 0.5, "AVERAGE": 1}[pooltype]
            out[bag] = X.values[begin:end].sum(0) / (end - begin) ** power
    return Dense(out, X.lod[:-1])


BAGS = [
    *(Dense(floats(7, w), [[0, 0, 3, 3, 4, 7, 7]]) for w in WIDTHS),
    Dense(floats(5, 2, 2), [[0, 1, 3], [0, 2, 2, 5]]),
    Dense(floats(0, 3), [[0]]),
    Dense(floats(0, 3), [[0, 0]]),
    Dense(floats(3000, 16), [[0, *range(900, 3001, 7)]]),
]

CASES = [
    elementwise("elementwise_add", np.add),
    elementwise("elementwise_sub", np.subtract),
    elementwise("elementwise_mul", np.multiply),
    pointwise(
        "clip",
        lambda x, min=-np.inf, max=np.inf: np.clip(x, min, max),
        [{"X": floats(6, 7), "min": -0.3001, "max": 0.4001}],
    ),
    OpCase(
        "matmul_v2",
        [
            *({"X": ragged(4, w), "Y": floats(w, 3)} for w in WIDTHS),
            {"X": floats(2, 3, 4), "Y": floats(5, 4), "trans_y": True},
            {"X": ragged(4, 3), "Y": floats(4, 2), "trans_x": True},
            {"X": floats(4, 3), "Y": floats(2, 4), "trans_x": True, "trans_y": True},
            {"X": floats(0, 3), "Y": floats(3, 2)},
        ],
        matmul,
        wrt=("X", "Y"),
        errors=[
            ({"X": floats(2, 3), "Y": floats(2, 3)}, "gives 3 columns"),
            ({"X": floats(2, 3, 4), "Y": floats(3, 3), "trans_x": True}, "two dimensions"),
        ],
        tolerance=1e-4,
    ),
    pointwise("relu", lambda x: np.maximum(x, 0)),
    pointwise("sigmoid", lambda x: (1 + np.tanh(x / 2)) / 2, [{"X": np.array([-1e3, 1e3])}]),
    pointwise(
        "softmax",
        softmax,
        [{"X": floats(2, 40, 3), "axis": 1}, {"X": floats(2, 5000)}, {"X": floats(2, 3) + 128}],
    ),
    pointwise(
        "scale",
        scale,
        [
            {"X": floats(2, 3), "scale": 0.1, "bias": -2.5},
            {"X": floats(2, 3), "scale": 3, "bias": 1.0, "bias_after_scale": False},
            {"X": Rows([4, 1, 4], floats(3, 2), 7), "scale": -2.0},
            {"X": Rows([], floats(0, 2), 7), "scale": -2.0},
        ],
    ),
    OpCase(
        "mul",
        [
            *({"X": ragged(5, w), "Y": floats(w, 3)} for w in WIDTHS),
            {"X": floats(2, 3, 4), "Y": floats(4, 1), "x_num_col_dims": 2},
            {"X": floats(2, 3, 4), "Y": floats(6, 2, 5), "y_num_col_dims": 2},
            {"X": floats(0, 3), "Y": floats(3, 2)},
            {"X": floats(300, 20), "Y": floats(20, 270)},
        ],
        mul,
        wrt=("X", "Y"),
        errors=[
            ({"X": floats(2, 3), "Y": floats(4, 2)}, "has 3 columns, but .* has 4 rows"),
            ({"X": floats(3), "Y": floats(3, 2)}, "x_num_col_dims is 1, but"),
        ],
        tolerance=1e-4,
    ),
    OpCase(
        "reduce_sum",
        [
            *({"X": ragged(4, w), "dim": [1], "keep_dim": True} for w in WIDTHS),
            *({"X": ragged(3, 4, 5), "dim": dim} for dim in ([0], [-2], [0, 2], [1, 2], [0, 1, 2])),
            {"X": floats(3, 4), "reduce_all": True, "keep_dim": True},
            {"X": floats(0, 3)},
            {"X": floats(3, 0), "dim": [1]},
            {"X": floats(20000, 3)},
            {"X": floats(2, 9001), "dim": [1]},
        ],
        reduce_sum,
        wrt=("X",),
        errors=[({"X": floats(2, 3), "dim": [2]}, "has no axis 2")],
        tolerance=1e-4,
    ),
    OpCase(
        "mean",
        [{"X": ragged(3, w)} for w in WIDTHS] + [{"X": floats(0, 2)}, {"X": floats(50001)}],
        lambda X: np.array([X.values.sum() / max(X.values.size, 1)]),
        wrt=("X",),
        errors=[({"X": ids(3, 2)}, "must be float32 or float64")],
    ),
    OpCase(
        "concat",
        [
            {"X": [ragged(4, w) for w in WIDTHS], "axis": 1},
            {"X": [floats(4, 8), floats(4, 0), floats(4, 4)], "axis": -1},
            {"X": [ragged(2, 3), floats(0, 3), floats(4, 3)]},
            {"X": [floats(2, 1, 3), floats(2, 2, 3)], "axis": 1},
            {"X": [floats(0, 2), floats(0, 3)], "axis": 1},
            {"X": [ids(2**62, 3, 1), ids(2**62, 3, 2)], "axis": 1},
        ],
        lambda X, axis=0: Dense(np.concatenate([x.values for x in X], axis), X[0].lod * bool(axis)),
        wrt=("X",),
        errors=[
            ({"X": [floats(2, 3), floats(3, 3)], "axis": 1}, "may differ only along axis 1"),
            ({"X": [floats(2), ids(3, 2)]}, "is int64, but"),
            ({"X": [floats(2)], "axis": 1}, "has no axis 1"),
        ],
    ),
    OpCase(
        "reshape2",
        [
            {"X": ragged(4, 6), "shape": [0, 2, -1]},
            {"X": ragged(4, 2, 3), "shape": [-1, 6]},
            {"X": ragged(4, 6), "shape": [-1, 3]},
            {"X": floats(4, 6), "shape": [24]},
            {"X": floats(0, 6), "shape": [-1, 3]},
            {"X": ids(9, 4, 1), "shape": [-1]},
        ],
        reshape,
        wrt=("X",),
        errors=[
            ({"X": floats(2, 3), "shape": [0, 4]}, r"cannot become \[0, 4\]"),
            ({"X": floats(2, 3), "shape": [-1, 4]}, r"cannot become \[-1, 4\]"),
            ({"X": floats(2, 3), "shape": [-1, -1]}, "at most one -1"),
            ({"X": floats(6), "shape": [6, 0]}, "no size to copy"),
        ],
    ),
    OpCase(
        "sequence_pool",
        [{"X": x, "pooltype": kind} for x in BAGS for kind in ("SUM", "AVERAGE", "SQRT")]
        + [{"X": BAGS[1], "pooltype": "AVERAGE", "pad_value": 2.5}],
        pool,
        wrt=("X",),
        errors=[
            ({"X": floats(2, 3), "pooltype": "SUM"}, "has no LoD"),
            ({"X": BAGS[0], "pooltype": "MEDIAN"}, "must be SUM, AVERAGE or SQRT"),
        ],
        tolerance=1e-4,
    ),
]
