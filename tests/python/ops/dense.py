import itertools
import math
from dataclasses import replace

import numpy as np

from values import INT64_MAX, INT64_MIN, Dense, Rows, as_value

from .case import WIDTHS, OpCase, floats, ids


def ragged(*shape):
    return Dense(floats(*shape), [[0, 1, 1, shape[0]]])


INTEGER_PAIRS = [
    {
        "X": np.array([[7], [-7], [0], [2**53 + 1], [INT64_MIN], [INT64_MAX]]),
        "Y": np.array([2, -2, -1, 3**30]),
    },
    {"X": np.array([7, -(2**31)], np.int32), "Y": np.array([3], np.int32)},
    {"X": np.array([7, -7], np.int32), "Y": np.array([2**40])},
    {"X": ids(9, 0, 2), "Y": np.array([2])},
]
ZERO_DIVISOR = (
    {"X": ids(9, 2, 3), "Y": np.array([1, 0, 1])},
    r"Y\[1\] is 0 .* cannot be divided by zero",
)


def quotient(x, y):
    """That of integers goes towards zero."""
    with np.errstate(over="ignore"):
        return x / y if x.dtype.kind == "f" else (x - np.fmod(x, y)) // y


def elementwise(op, combine, errors=()):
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
            *INTEGER_PAIRS,
        ],
        reference,
        wrt=("X", "Y"),
        errors=[
            ({"X": floats(2, 3), "Y": floats(2, 4)}, "do not broadcast"),
            ({"X": floats(2, 3), "Y": floats(3, 3)}, "do not broadcast"),
            ({"X": floats(2, 3), "Y": floats(3), "axis": 2}, "cannot start at axis 2"),
            ({"X": floats(2, 3), "Y": Rows([0], floats(1, 3), 2)}, "must be a LoDTensor"),
            *errors,
        ],
        tolerance=1e-4,
    )


def pointwise(op, function, extra=()):
    return OpCase(
        op,
        [{"X": ragged(3, w)} for w in WIDTHS] + [{"X": floats(0, 2)}, *extra],
        lambda X, **attrs: replace(X, values=function(X.values, **attrs)),
        wrt=("X",),
        errors=[({"X": np.array([True])}, "must be float.*, not bool")],
    )


def mul(X, Y, x_num_col_dims=1, y_num_col_dims=1):
    rows, columns = X.values.shape[:x_num_col_dims], Y.values.shape[y_num_col_dims:]
    inner = math.prod(X.values.shape[x_num_col_dims:])
    product = X.values.reshape(math.prod(rows), inner) @ Y.values.reshape(inner, math.prod(columns))
    return Dense(product.reshape(rows + columns), X.lod)


def matmul(op, x_attr, y_attr, extra=()):
    def reference(X, Y, alpha=1.0, **flags):
        x, y = (
            m.values.swapaxes(-1, -2) if flags.get(attr) and m.values.ndim > 1 else m.values
            for m, attr in ((X, x_attr), (Y, y_attr))
        )
        return Dense(np.atleast_1d(alpha * x @ y), [] if flags.get(x_attr) else X.lod)

    def each_way(x, y):
        for flip_x, flip_y in itertools.product([False, True], repeat=2):
            yield {
                "X": floats(*x[:-2], *x[-2:][:: -1 if flip_x else 1]),
                "Y": floats(*y[:-2], *y[-2:][:: -1 if flip_y else 1]),
                x_attr: flip_x,
                y_attr: flip_y,
            }

    shapes = [
        ([4, 3], [3, 2]),
        ([2, 3, 4], [4, 5]),
        ([3, 4], [2, 4, 5]),
        ([2, 1, 3, 4], [5, 4, 20]),
        ([1, 3, 4], [1, 4, 2]),
        ([0, 3, 4], [0, 4, 2]),
        ([2, 3, 0], [2, 0, 2]),
        ([0, 3], [3, 2]),
        ([3], [3]),
        ([3], [2, 3, 4]),
        ([2, 4, 3], [3]),
    ]
    return OpCase(
        op,
        [
            *({"X": ragged(4, w), "Y": floats(w, 3)} for w in WIDTHS),
            *(sample for pair in shapes for sample in each_way(*pair)),
            *extra,
        ],
        reference,
        wrt=("X", "Y"),
        errors=[
            ({"X": floats(2, 3), "Y": floats(2, 3)}, "gives 3 columns"),
            ({"X": floats(2, 3, 4), "Y": floats(3, 4, 3)}, r"rows in a batch of \[3\]"),
        ],
        tolerance=1e-4,
    )


def reduction(op):
    def reference(X, dim=(0,), keep_dim=False, reduce_all=False):
        axes = tuple(range(X.values.ndim) if reduce_all else (d % X.values.ndim for d in dim))
        out = np.atleast_1d(X.values.sum(axes, keepdims=keep_dim))
        count = math.prod(X.values.shape[axis] for axis in axes) if op == "reduce_mean" else 1
        return Dense(out / count if count > 1 else out, [] if 0 in axes else X.lod)

    return OpCase(
        op,
        [
            *({"X": ragged(4, w), "dim": [1], "keep_dim": True} for w in WIDTHS),
            *({"X": ragged(3, 4, 5), "dim": dim} for dim in ([0], [-2], [0, 2], [1, 2], [0, 1, 2])),
            {"X": floats(3, 4), "reduce_all": True, "keep_dim": True},
            {"X": floats(0, 3)},
            {"X": floats(3, 0), "dim": [1]},
            {"X": floats(20000, 3)},
            {"X": floats(2, 9001), "dim": [1]},
            *([{"X": ids(99, 3, 4) + 2**45}] if op == "reduce_sum" else []),
        ],
        reference,
        wrt=("X",),
        errors=[({"X": floats(2, 3), "dim": [2]}, "has no axis 2")],
        tolerance=1e-4,
    )


def of_positives(op, function, extra=()):
    case = pointwise(op, function, extra)
    for sample in case.samples:
        x = as_value(sample["X"])
        sample["X"] = replace(x, values=abs(x.values))
    return case


def sliced(Input, axes, starts, ends, decrease_axis=()):
    index = [slice(None)] * Input.values.ndim
    for axis, start, end in zip(axes, starts, ends, strict=True):
        index[axis] = slice(start, end)
    out = Input.values[tuple(index)].squeeze(tuple(decrease_axis))
    return Dense(np.atleast_1d(out), [] if 0 in axes else Input.lod)


def cast(X, out_dtype):
    dtype = {0: bool, 2: np.int32, 3: np.int64, 5: np.float64, 6: np.float64}[out_dtype]
    return replace(X, values=X.values.astype(dtype))


def top_k(X, k):
    return replace(X, values=-np.sort(-X.values)[..., :k])


def softmax(x, axis=-1):
    odds = np.exp(x - x.max(axis, keepdims=True))
    return odds / odds.sum(axis, keepdims=True)


def scale(x, scale=1.0, bias=0.0, bias_after_scale=True, ScaleTensor=None):
    scale = scale if ScaleTensor is None else ScaleTensor.values
    return scale * x + bias if bias_after_scale else scale * (x + bias)


def reshape(X, shape):
    out = X.values.reshape([X.values.shape[i] if s == 0 else s for i, s in enumerate(shape)])
    return Dense(out, X.lod if len(out) == len(X.values) else [])


CASES = [
    elementwise("elementwise_add", np.add),
    elementwise("elementwise_sub", np.subtract),
    elementwise("elementwise_mul", np.multiply),
    pointwise(
        "clip",
        lambda x, min=-np.inf, max=np.inf: np.clip(x, min, max),
        [{"X": floats(6, 7), "min": -0.3001, "max": 0.4001}],
    ),
    elementwise("elementwise_div", quotient, [ZERO_DIVISOR]),
    matmul("matmul_v2", "trans_x", "trans_y"),
    matmul(
        "matmul",
        "transpose_X",
        "transpose_Y",
        [{"X": floats(2, 3), "Y": floats(3, 2), "alpha": 0.3}],
    ),
    pointwise("tanh", np.tanh, [{"X": np.array([-1e3, 0, 1e3])}]),
    pointwise("exp", np.exp, [{"X": np.array([-1e3, 0])}]),
    pointwise("square", np.square),
    pointwise("cos", np.cos),
    of_positives("log", np.log),
    of_positives("sqrt", np.sqrt),
    of_positives(
        "pow",
        lambda x, factor=1.0: x**factor,
        [{"X": floats(3), "factor": f} for f in (0.0, 2.5, -1.0)],
    ),
    pointwise("floor", np.floor),
    pointwise("sign", np.sign, [{"X": Rows([3, 3], [[1.0], [-2.0]], 5)}]),
    OpCase(
        "cast",
        [
            *({"X": ragged(3, w), "out_dtype": code} for w in WIDTHS for code in (5, 6)),
            {"X": floats(4, 3) * 64, "out_dtype": 2},
            {"X": floats(0, 3), "out_dtype": 3},
            {"X": np.array([0.0, 0.5, -2, np.nan]), "out_dtype": 0},
            {"X": floats(3, 700) > 0, "out_dtype": 3},
            *({"X": ids(2**20, 5), "out_dtype": code} for code in (2, 3, 5, 6)),
            {"X": ids(9, 2, 2).astype(np.int32), "out_dtype": 3},
        ],
        cast,
        wrt=("X",),
        errors=[({"X": floats(2), "out_dtype": 4}, "dtype number 4")],
    ),
    OpCase(
        "slice",
        [
            *({"Input": ragged(4, w), "axes": [1], "starts": [0], "ends": [-1]} for w in WIDTHS),
            {"Input": ragged(4, 5, 6), "axes": [2, 0], "starts": [-4, 1], "ends": [99, 3]},
            {"Input": floats(4, 5), "axes": [-1], "starts": [3], "ends": [2]},
            {"Input": floats(4, 5), "axes": [1], "starts": [3], "ends": [4], "decrease_axis": [1]},
            {"Input": floats(4), "axes": [0], "starts": [3], "ends": [4], "decrease_axis": [0]},
            {"Input": floats(0, 5), "axes": [1], "starts": [1], "ends": [4]},
            {"Input": ids(2**62, 3, 4), "axes": [1], "starts": [1], "ends": [2]},
        ],
        sliced,
        wrt=("Input",),
        errors=[
            ({"Input": floats(2, 3), "axes": [1], "starts": [0], "ends": []}, "equally long"),
            ({"Input": floats(2, 3), "axes": [1, -1], "starts": [0, 0], "ends": [1, 1]}, "twice"),
            ({"Input": floats(2, 3), "axes": [2], "starts": [0], "ends": [1]}, "has no axis 2"),
        ],
    ),
    OpCase(
        "top_k",
        [
            *({"X": ragged(3, w), "k": min(w, 5)} for w in WIDTHS),
            {"X": floats(2, 3, 7), "k": 7},
            {"X": floats(7), "k": 2},
            {"X": floats(0, 7), "k": 2},
        ],
        top_k,
        wrt=("X",),
        errors=[({"X": floats(2, 3), "k": k}, f"k is {k}, but") for k in (0, 4)],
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
            {"X": np.array([2**55 + 1, -7]), "scale": 3, "bias": -2},
            {"X": floats(2, 3), "scale": 3, "bias": 1.0, "bias_after_scale": False},
            {"X": Rows([4, 1, 4], floats(3, 2), 7), "scale": -2.0},
            {"X": Rows([], floats(0, 2), 7), "scale": -2.0},
            {"X": Rows([4, 4], floats(2, 2), 7), "ScaleTensor": floats(1), "bias": 1.0},
            {"X": floats(2, 3), "ScaleTensor": floats(1), "bias": 1.0, "bias_after_scale": False},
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
    reduction("reduce_sum"),
    reduction("reduce_mean"),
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
]
