from dataclasses import replace

import numpy as np

from values import Rows, drawn

from .case import WIDTHS, OpCase, floats
from .dense import ragged


def dropout(X, Step=None, dropout_prob=0.5, seed=0, is_test=False, dropout_implementation=""):
    upscales = dropout_implementation == "upscale_in_train"
    if is_test:
        return replace(X, values=X.values * (1 if upscales else 1 - dropout_prob))
    units = drawn(seed, [Step.values[0] if Step else 0], X.values.size)
    kept = X.values * (units.reshape(X.values.shape) >= dropout_prob)
    return replace(X, values=kept / (1 - dropout_prob) if upscales and dropout_prob < 1 else kept)


def clear_if(X, Condition):
    if not Condition.values[0]:
        return X
    if isinstance(X, Rows):
        return Rows([], X.values[:0], X.height)
    return replace(X, values=np.zeros_like(X.values))


CASES = [
    OpCase(
        "dropout",
        [
            *({"X": ragged(4, w), "Step": np.array([w]), "seed": 7} for w in WIDTHS),
            *(
                {"X": floats(9, 9), "dropout_prob": p, "is_test": is_test, **way}
                for p in (0.0, 0.3, 1.0)
                for is_test in (False, True)
                for way in ({}, {"dropout_implementation": "upscale_in_train"})
            ),
            {"X": floats(0, 3)},
        ],
        dropout,
        wrt=("X",),
        errors=[
            ({"X": floats(2), "dropout_prob": 1.5}, "must be from 0 to 1"),
            ({"X": floats(2), "dropout_implementation": "upscale"}, 'not "upscale"'),
        ],
    ),
    OpCase(
        "increment",
        [
            {"X": np.array([0, -1, 2**60])},
            {"X": np.array([5], np.int32), "step": -2},
            {"X": floats(1), "step": 0.5},
        ],
        lambda X, step=1: X.values + step,
        errors=[
            ({"X": np.array([True])}, "not bool"),
            ({"X": np.array([0]), "step": 2.5}, "must be a whole number"),
        ],
    ),
    OpCase(
        "clear_if",
        [
            {"X": x, "Condition": np.array([condition])}
            for x in (ragged(3, 2), Rows([4, 1, 4], floats(3, 2), 7), Rows([], floats(0, 2), 7))
            for condition in (0, 1)
        ],
        clear_if,
        errors=[({"X": floats(2), "Condition": np.array([0, 1])}, "must be one number")],
    ),
]
