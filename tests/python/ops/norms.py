from dataclasses import replace

import numpy as np

from values import Dense, Rows

from .case import WIDTHS, OpCase, floats
from .dense import ragged


def norm(X, axis=1, epsilon=1e-10):
    return replace(X, values=X.values / np.sqrt((X.values**2).sum(axis, keepdims=True) + epsilon))


def cosine(X, Y):
    axes = tuple(range(1, X.values.ndim))
    x, y = (m / np.sqrt((m**2).sum(axes, keepdims=True)) for m in (X.values, Y.values))
    return Dense((x * y).sum(axes)[:, None], X.lod)


def layer_norm(X, Scale=None, Bias=None, begin_norm_axis=1, epsilon=1e-5):
    x, axes = X.values, tuple(range(begin_norm_axis, X.values.ndim))
    y = (x - x.mean(axes, keepdims=True)) / np.sqrt(x.var(axes, keepdims=True) + epsilon)
    if Scale:
        y = y * Scale.values.reshape(x.shape[begin_norm_axis:])
    return Dense(y + (Bias.values.reshape(x.shape[begin_norm_axis:]) if Bias else 0), X.lod)


def squared_norm(X):
    return np.array([((X.merged() if isinstance(X, Rows) else X).values ** 2).sum()])


CASES = [
    OpCase(
        "norm",
        [
            *({"X": ragged(4, w)} for w in WIDTHS),
            {"X": floats(2, 3, 4), "axis": -2, "epsilon": 0.5},
            {"X": np.zeros((1, 3)), "epsilon": 0.25},
            {"X": floats(0, 3)},
        ],
        norm,
        wrt=("X",),
        errors=[({"X": floats(3)}, "has no axis 1"), ({"X": floats(1, 3), "epsilon": -1}, "be -1")],
    ),
    OpCase(
        "cos_sim",
        [
            *({"X": ragged(4, w), "Y": floats(rows, w)} for w in WIDTHS for rows in (1, 4)),
            {"X": floats(2, 3, 4), "Y": floats(2, 3, 4)},
            *({"X": floats(0, 3), "Y": floats(rows, 3)} for rows in (0, 1)),
        ],
        cosine,
        wrt=("X", "Y"),
        errors=[({"X": floats(3, 2), "Y": floats(*y)}, "like rows") for y in ([2, 2], [3, 1])],
    ),
    OpCase(
        "layer_norm",
        [
            *({"X": ragged(4, w), "Scale": floats(w), "Bias": floats(w)} for w in WIDTHS),
            {"X": floats(2, 3, 4), "Scale": floats(12), "epsilon": 0.5},
            {"X": floats(2, 3, 4), "Bias": floats(4), "begin_norm_axis": 2},
            {"X": floats(0, 3), "Scale": floats(3)},
        ],
        layer_norm,
        wrt=("X", "Scale", "Bias"),
        errors=[({"X": floats(2, 3), "Bias": floats(2)}, "there are 3 features")],
        tolerance=1e-4,
    ),
    OpCase(
        "sum_and_squares",
        [
            *({"X": floats(2, 3, w)} for w in (*WIDTHS, 17)),
            *({"X": floats(*shape)} for shape in ([0, 3, 2], [2, 0, 2], [2, 3, 0])),
        ],
        lambda X: np.stack([X.values.sum(1), (X.values**2).sum(1)], axis=1),
        wrt=("X",),
        errors=[({"X": floats(3, 2)}, "must have 3 dimensions")],
    ),
    OpCase(
        "squared_l2_norm",
        [
            *({"X": floats(rows, w)} for w in WIDTHS for rows in (0, 3)),
            {"X": Rows([4, 1, 4], floats(3, 2), 7)},
            {"X": Rows([], floats(0, 2), 7)},
        ],
        squared_norm,
        errors=[({"X": np.array([1])}, "must be float32 or float64")],
    ),
]
