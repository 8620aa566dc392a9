import math
from dataclasses import replace

import numpy as np

from values import Dense, Rows, drawn, drawn_bits, new_rows, normal_draws

from .case import WIDTHS, OpCase, floats

FLOAT32, FLOAT64, INT32, INT64 = 5, 6, 2, 3
SHAPES = [*([5, w] for w in WIDTHS), [7], [2, 3, 4], [0, 3]]


def constant(shape, dtype=FLOAT32, value=0.0, str_value=None):
    kind = {FLOAT32: np.float32, FLOAT64: np.float64, INT32: np.int32, INT64: np.int64}[dtype]
    return np.full(shape, kind(str_value or value))


def uniform(shape, dtype, min, max, seed):
    return new_rows(seed, range(shape[0]), math.prod(shape[1:]), min, max).reshape(shape)


def normal(shape, dtype, mean, std, seed):
    draws = drawn(seed, range(shape[0]), 2 * math.prod(shape[1:]))
    standard = np.sqrt(-2 * np.log(1 - draws[:, ::2])) * np.cos(2 * np.pi * draws[:, 1::2])
    return mean + std * standard.reshape(shape)


def truncated_normal(shape, dtype, mean, std, seed):
    return mean + std * normal_draws(seed, range(shape[0]), math.prod(shape[1:]), 2).reshape(shape)


def random_order(X, Step=None, seed=0):
    order = np.arange(len(X.values))
    for i, bits in enumerate(drawn_bits(seed, Step.values if Step else 0, len(order))[0]):
        other = int(bits) % (i + 1)
        order[[i, other]] = order[[other, i]]
    return order


def each_shape_and_type(**attrs):
    return [{"shape": s, "dtype": t, **attrs} for s in SHAPES for t in (FLOAT32, FLOAT64)]


CASES = [
    OpCase(
        "fill_constant",
        [
            *each_shape_and_type(value=0.1),
            {"shape": [3], "dtype": INT32, "value": -7},
            {"shape": [3], "dtype": INT64, "value": 1e6},
            {"shape": [3], "dtype": INT64, "str_value": str(2**63 - 1)},
            {"shape": [3], "dtype": FLOAT64, "str_value": repr(math.pi)},
        ],
        constant,
        errors=[
            ({"shape": [-1, 2]}, "needs a full shape"),
            ({"shape": [2], "dtype": INT32, "value": 0.5}, "0.5 is not a valid int32"),
            ({"shape": [2], "dtype": 4}, "dtype number 4 is not supported"),
            ({"shape": [2**40, 2**40]}, "too many elements"),
            ({"shape": [2**25, 2**20]}, "out of memory"),
        ],
        tolerance=0,
    ),
    OpCase(
        "uniform_random",
        each_shape_and_type(min=-0.5, max=2.0, seed=-3),
        uniform,
        errors=[
            ({"shape": [2], "min": 1.0, "max": 0.0}, "cannot draw"),
            ({"shape": [2], "dtype": INT64}, "no CPU kernel for int64"),
        ],
    ),
    OpCase(
        "gaussian_random",
        each_shape_and_type(mean=1.0, std=0.5, seed=4),
        normal,
        errors=[({"shape": []}, "needs a full shape")],
    ),
    OpCase(
        "truncated_gaussian_random",
        each_shape_and_type(mean=1.0, std=0.5, seed=4),
        truncated_normal,
        errors=[({"shape": []}, "needs a full shape")],
    ),
    OpCase(
        "random_order",
        [
            {"X": floats(0, 2)},
            {"X": floats(9, 2), "seed": 3},
            {"X": floats(9), "Step": np.array([5])},
        ],
        random_order,
        errors=[({"X": floats(2), "Step": np.array([1, 2])}, "must be one number")],
    ),
    OpCase(
        "fill_zeros_like",
        [{"X": Dense(floats(3, 2), [[0, 3]])}, {"X": Rows([4, 4], floats(2, 3), 9)}],
        lambda X: replace(X, values=0 * X.values),
        errors=[({}, "the input X is missing")],
    ),
    OpCase(
        "create_table",
        [{"width": w} for w in WIDTHS],
        lambda width: Rows([], np.zeros((0, width))),
        errors=[({"width": width}, "width must be from 1 to") for width in (0, 2**40)],
    ),
]
