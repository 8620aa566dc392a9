"""The ops that make tensors."""

import numpy as np

from values import Dense, drawn_bits

from ..case import OpCase, floats, ids
from ..dense import ragged
from ..initializers import FLOAT64, INT32, INT64, constant


def batch_size_like(Input, shape, input_dim_idx=0, output_dim_idx=0, **attrs):
    shape, is_ragged = list(shape), Input.lod and input_dim_idx == 0
    shape[output_dim_idx] = (
        len(Input.lod[-1]) - 1 if is_ragged else Input.values.shape[input_dim_idx]
    )
    return constant(shape, **attrs)


def assign_value(shape, dtype=5, **lists):
    [values] = lists.values() or [[]]
    if dtype == FLOAT64:
        return np.int64(values).view(np.float64)
    return np.array(values, {5: "f", INT32: "i", INT64: np.int64, 0: bool}[dtype]).reshape(shape)


def bounds(dtype, *numbers):
    return dict(zip(("Start", "End", "Step"), np.array(numbers, dtype)[:, None], strict=True))


def random_like(op, from_bits, attrs, error):
    def reference(X, Step=None, seed=0, **attrs):
        bits = drawn_bits(seed, Step.values if Step else 0, X.values.size)
        return Dense(from_bits(bits, **attrs).reshape(X.values.shape), X.lod)

    return OpCase(
        op,
        [
            {"X": ragged(4, 37), "Step": np.array([3]), "seed": -5, **attrs},
            *({"X": floats(*shape), **attrs} for shape in ([5], [0, 2])),
        ],
        reference,
        errors=[({"X": floats(2), **error[0]}, error[1])],
        tolerance=1e-2,  # A millionth of it in float64, for series that are good to 1e-9.
    )


def normal(bits, mean, std):
    u, v = ((part % 2**31 + 0.5) / 2**31 for part in (bits >> 32, bits))
    return mean + std * np.sqrt(-2 * np.log(u)) * np.sin(np.pi * (v - 0.5))


CASES = [
    OpCase(
        "fill_constant_batch_size_like",
        [
            *(
                {"Input": x, "shape": [-1, 2], "value": 1.5}
                for x in (floats(4, 3), ragged(4), floats(0))
            ),
            {
                "Input": ragged(4, 3),
                "shape": [2, 9],
                "dtype": INT64,
                "value": 7,
                "input_dim_idx": 1,
                "output_dim_idx": 1,
            },
        ],
        batch_size_like,
        errors=[
            ({"Input": floats(2), "shape": [2, -1]}, "only size 0"),
            ({"Input": floats(2), "shape": [2], "input_dim_idx": 1}, "has no axis 1"),
        ],
    ),
    OpCase(
        "fill_any_like",
        [{"X": x, "value": 1.0} for x in (ragged(4, 2), floats(0, 2), ids(2, 3), ids(2, 3) > 0)],
        lambda X, value: Dense(np.full_like(X.values, value), X.lod),
        errors=[({"X": ids(2, 3), "value": 0.5}, "not a valid int64")],
    ),
    OpCase(
        "assign_value",
        [
            {"shape": [2, 2], "fp32_values": [0.1, -2, 3e30, 0]},
            {"shape": [0, 2]},
            {"shape": [2], "dtype": INT32, "int32_values": [1, -2]},
            {"shape": [1], "dtype": INT64, "int64_values": [2**63 - 1]},
            {"shape": [1], "dtype": FLOAT64, "int64_values": np.array([np.pi]).view(np.int64)},
            {"shape": [3], "dtype": 0, "bool_values": [1, 0, 1]},
        ],
        assign_value,
        errors=[({"shape": [2], "int32_values": [1, 2]}, "0 values of float32 do not fill")],
        tolerance=0,
    ),
    OpCase(
        "range",
        [
            *(bounds(np.int32, *it) for it in ([0, 7, 2], [5, 0, -2], [3, 3, 1], [3, 0, 1])),
            bounds(np.int64, 2**40, 2**40 + 3, 1),
            bounds(np.float64, -1, 1, 0.375),
        ],
        lambda Start, End, Step: np.arange(
            *(it.values[0] for it in (Start, End, Step)), dtype=Start.values.dtype
        ),
        errors=[
            *(
                (bounds(np.float64, 0, *it), "cannot count")
                for it in ([1, 0], [np.inf, 1], [np.nan, 1])
            ),
            (bounds(np.int64, 0, 1, 1) | {"End": floats(1)}, "is float32"),
        ],
    ),
    random_like(
        "uniform_random_like",
        lambda bits, min, max: min + (bits >> 40) * 2.0**-24 * (max - min),
        {"min": -0.5, "max": 2.0},
        ({"min": 2.0}, "cannot draw"),
    ),
    random_like(
        "gaussian_random_like", normal, {"mean": 1.0, "std": 0.5}, ({"std": -1.0}, "std cannot")
    ),
]
