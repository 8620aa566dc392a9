"""Ops on two operands that are broadcast. dense.py has more ways to broadcast."""

import numpy as np

from values import INT64_MAX, INT64_MIN, Dense

from ..case import OpCase, floats
from ..dense import INTEGER_PAIRS, ZERO_DIVISOR, quotient, ragged


def binary(op, combine, samples, errors, wrt=()):
    def reference(X, Y, axis=-1):
        y = Y.values if axis == -1 else Y.values[:, None]
        with np.errstate(all="ignore"):
            return Dense(combine(X.values, y), X.lod or Y.lod)

    return OpCase(op, samples, reference, wrt, errors)


def pairs(left=floats):
    return [
        {"X": Dense(left(4, 37), [[0, 1, 4]]), "Y": floats(37)},
        {"X": left(3, 1), "Y": ragged(3, 5)},
        {"X": left(3, 2), "Y": floats(3), "axis": 0},
        {"X": left(0, 2), "Y": floats(1)},
    ]


def remainder(x, y):
    return x % y if x.dtype.kind == "f" else x - quotient(x, y) * y


def power(x, y):
    return x**y if x.dtype.kind == "f" else np.where((y < 0) & (abs(x) != 1), 0, x ** abs(y))


def bools(*shape):
    return floats(*shape) > 0


MISFITS = [
    ({"X": floats(2), "Y": np.array([1, 2])}, "is int64, but .* is float32"),
    ({"X": bools(2), "Y": bools(2)}, "must be floats or integers, not bool"),
]
SPECIAL = np.array([np.nan, -np.inf, -0.0, 0.0, 1.0, np.inf])
NEIGHBOURS = np.array([INT64_MIN, -1, 2**31, 2**53, 2**53 + 1, INT64_MAX])
ORDERINGS = [{"X": it[:, None], "Y": it} for it in (SPECIAL, NEIGHBOURS)]
POWERS = {"X": np.array([[-3], [-1], [0], [1], [2], [3]]), "Y": np.array([-3, -2, 0, 1, 2, 39])}
COMPARISONS = {
    "less_than": np.less,
    "less_equal": np.less_equal,
    "greater_than": np.greater,
    "greater_equal": np.greater_equal,
    "equal": np.equal,
    "not_equal": np.not_equal,
}
NOT_BOOL = [({"X": floats(2), "Y": bools(2)}, "must be bool, not float32")]

CASES = [
    *(
        binary(op, combine, [*pairs(), *INTEGER_PAIRS, ORDERINGS[1]], MISFITS, ("X", "Y"))
        for op, combine in [("elementwise_max", np.maximum), ("elementwise_min", np.minimum)]
    ),
    binary("elementwise_mod", remainder, pairs() + INTEGER_PAIRS, [ZERO_DIVISOR], ("X", "Y")),
    binary(
        "elementwise_floordiv",
        quotient,
        INTEGER_PAIRS,
        [ZERO_DIVISOR, ({"X": floats(2), "Y": floats(2)}, "must be integers")],
    ),
    binary(
        "elementwise_pow",
        power,
        [*pairs(lambda *shape: abs(floats(*shape))), POWERS],
        MISFITS,
        ("X", "Y"),
    ),
    *(binary(op, compare, pairs() + ORDERINGS, MISFITS) for op, compare in COMPARISONS.items()),
    *(
        binary(
            op,
            getattr(np, op),
            [{"X": Dense(bools(4, 37), [[0, 4]]), "Y": bools(37)}, {"X": bools(0), "Y": bools(1)}],
            NOT_BOOL,
        )
        for op in ("logical_and", "logical_or", "logical_xor")
    ),
    OpCase(
        "logical_not",
        [{"X": Dense(bools(3, 700), [[0, 3]])}, {"X": bools(0, 2)}],
        lambda X: Dense(~X.values, X.lod),
        errors=[({"X": floats(2)}, "must be bool")],
    ),
]
