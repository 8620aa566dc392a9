"""The ops that give numbers another shape, or copy them by strides."""

import numpy as np

from values import Dense

from ..case import OpCase, floats, ids
from ..dense import ragged


def other_types(*shape):
    """One array for each size of element."""
    return [ids(2**62, *shape), ids(99, *shape).astype(np.int32), ids(2, *shape) > 0]


def shaped(X, values, keeps_rows):
    return Dense(np.atleast_1d(values), X.lod if keeps_rows else [])


def given(written, variables):
    """The integers of an attribute, with those of a list of variables for its entries of -1."""
    variables = variables or written
    return [
        it.values.item() if n == -1 and isinstance(it, Dense) else n
        for n, it in zip(written, variables, strict=True)
    ]


def each_as_variable(*sizes):
    return [np.int32([size]) for size in sizes]


def flatten(X, axis=1):
    shape = X.values.shape
    rows, columns = int(np.prod(shape[:axis])), int(np.prod(shape[axis:]))
    return shaped(X, X.values.reshape(rows, columns), axis == 1)


def unsqueeze(X, axes):
    values = X.values
    for axis in axes:
        values = np.expand_dims(values, axis)
    return shaped(X, values, 0 not in axes)


def strided_slice(Input, axes, starts, ends, strides, decrease_axis=(), **lists):
    starts, ends = given(starts, lists.get("StartsTensorList")), given(ends, None)
    strides = given(strides, lists.get("StridesTensorList"))
    key = [slice(None)] * Input.values.ndim
    for axis, start, end, step in zip(axes, starts, ends, strides, strict=True):
        key[axis] = (
            start
            if axis in decrease_axis
            else slice(start, None if end == -1 and step < 0 else end, step)
        )
    return shaped(Input, Input.values[tuple(key)], 0 not in axes)


def cut(x, axes, starts, ends, strides, **more):
    return {"Input": x, "axes": axes, "starts": starts, "ends": ends, "strides": strides, **more}


def pad(X, paddings, pad_value=0, PaddingsTensorList=None):
    pairs = np.reshape(given(paddings, PaddingsTensorList), (-1, 2))
    return shaped(X, np.pad(X.values, pairs, constant_values=pad_value), not pairs[0].any())


def expand(X, expand_times, expand_times_tensor=None, ExpandTimes=None):
    times = ExpandTimes.values if ExpandTimes else given(expand_times, expand_times_tensor)
    return shaped(X, np.tile(X.values, times), expand_times[0] == 1)


def expand_as(X, target_tensor):
    return np.tile(X.values, np.array(target_tensor.values.shape) // np.maximum(X.values.shape, 1))


def sizes(op, reference):
    return OpCase(
        op,
        [{"Input": x} for x in (ragged(4, 2), floats(0, 3, 2), *other_types(3))],
        lambda Input: reference(Input.values),
        errors=[({}, "the input Input is missing")],
    )


CASES = [
    sizes("shape", lambda x: np.int32(x.shape)),
    sizes("size", lambda x: np.int64([x.size])),
    OpCase(
        "assign",
        [{"X": x} for x in (ragged(4, 2), floats(0, 3), *other_types(3))],
        lambda X: X,
        wrt=("X",),
        errors=[({}, "the input X is missing")],
    ),
    OpCase(
        "flatten2",
        [*({"X": ragged(4, 2, 3), "axis": axis} for axis in range(4)), {"X": floats(0, 2, 3)}],
        flatten,
        wrt=("X",),
        errors=[({"X": floats(2, 3), "axis": axis}, "must be from 0 to 2") for axis in (-1, 3)],
    ),
    OpCase(
        "squeeze2",
        [
            *({"X": ragged(4, 1, 3, 1), "axes": axes} for axes in ([], [1], [-1, 1])),
            *({"X": floats(1, width), "axes": [0]} for width in (1, 3)),
            {"X": floats(1, 1), "axes": [0, 1]},
        ],
        lambda X, axes: shaped(X, X.values.squeeze(tuple(axes) or None), 0 not in axes),
        wrt=("X",),
        errors=[({"X": floats(2, 3), "axes": [axis]}, "must have size 1") for axis in (0, 1)],
    ),
    OpCase(
        "unsqueeze2",
        [{"X": ragged(4, 3), "axes": axes} for axes in ([1], [-1, 1], [2, 0, 0])],
        unsqueeze,
        wrt=("X",),
        errors=[({"X": floats(2), "axes": [2]}, "has no axis 2")],
    ),
    OpCase(
        "stack",
        [
            *({"X": [ragged(4, 3), ragged(4, 3)], "axis": axis} for axis in (0, 1, -1)),
            *({"X": [x, x[::-1], x], "axis": 1} for x in (floats(0, 2), *other_types(3))),
        ],
        lambda X, axis: shaped(X[0], np.stack([x.values for x in X], axis), axis != 0),
        wrt=("X",),
        errors=[
            ({"X": [floats(2, 3), floats(3, 3)]}, r"has shape \[3, 3\]"),
            ({"X": [floats(2), ids(2, 2)]}, "is int64"),
            ({"X": [floats(2)], "axis": 2}, "has no axis 2"),
        ],
    ),
    OpCase(
        "unstack",
        [
            *({"X": ragged(3, 3, 3), "axis": axis, "num": 3, "Out": 3} for axis in (0, 1, -1)),
            {"X": floats(2), "axis": 0, "num": 2, "Out": 2},
            *({"X": x, "axis": 1, "num": 2, "Out": 2} for x in (floats(0, 2), *other_types(3, 2))),
        ],
        lambda X, axis, **_: list(map(np.atleast_1d, np.moveaxis(X.values, axis, 0))),
        wrt=("X",),
        errors=[({"X": floats(3, 2), "num": 2, "Out": 2}, "has size 3, but num is 2")],
    ),
    OpCase(
        "strided_slice",
        [
            cut(ragged(4, 37), [1], [1], [-1], [3]),
            cut(ragged(4, 5, 6), [2, 0], [99, 3], [0, -1], [-2, -1]),
            cut(floats(4, 5), [0, 1], [-1, -2], [0, -99], [1, -(2**31)], decrease_axis=[0]),
            cut(floats(4, 5), [1], [1], [3], [-1]),
            cut(
                floats(4, 5),
                [1],
                [-1],
                [0],
                [-1],
                StartsTensorList=each_as_variable(3),
                StridesTensorList=each_as_variable(-2),
            ),
            *(cut(x, [1], [0], [5], [2]) for x in (floats(0, 5), *other_types(2, 5))),
        ],
        strided_slice,
        wrt=("Input",),
        errors=[
            (cut(floats(2, 3), [1], [0], [2], [0]), "cannot be 0"),
            (cut(floats(2, 3), [1], [0], [2], []), "equally long"),
            (cut(floats(2, 3), [0], [2], [3], [1], decrease_axis=[0]), "index 2 is outside axis 0"),
            (
                cut(floats(2), [0], [-1], [2], [1], StartsTensorList=[ids(1, 2)]),
                "must hold 1 integer",
            ),
            (
                cut(floats(2), [0], [0], [2], [1], EndsTensorList=[ids(1, 1)] * 2),
                "each of the 1 entries",
            ),
        ],
    ),
    OpCase(
        "reverse",
        [
            *({"X": ragged(4, 3, 2), "axis": axis} for axis in ([0], [-1], [0, 1, 2])),
            *({"X": x, "axis": [0, 1]} for x in (floats(0, 2), *other_types(2, 3))),
        ],
        lambda X, axis: np.flip(X.values, axis),
        wrt=("X",),
        errors=[({"X": floats(2, 3), "axis": [1, -1]}, "twice")],
    ),
    OpCase(
        "pad",
        [
            {"X": ragged(4, 3), "paddings": [0, 0, 1, 2], "pad_value": -0.5},
            {"X": ragged(4, 1, 2), "paddings": [2, 1, 0, 3, 0, 0]},
            {"X": floats(2), "paddings": [1, -1], "PaddingsTensorList": each_as_variable(1, 2)},
            *(
                {"X": x, "paddings": [1, 0, 0, 2], "pad_value": 1}
                for x in (floats(0, 2), *other_types(2, 3))
            ),
        ],
        pad,
        wrt=("X",),
        errors=[
            ({"X": floats(2, 3), "paddings": [1, 1]}, "two entries for each axis"),
            ({"X": floats(2), "paddings": [1, -1]}, "cannot pad by -1"),
        ],
    ),
    OpCase(
        "expand",
        [
            *(
                {"X": ragged(4, 1, 3), "expand_times": it}
                for it in ([1, 37, 1], [2, 3, 2], [1, 1, 1], [1, 0, 1])
            ),
            {
                "X": floats(1, 2),
                "expand_times": [-1, 2],
                "expand_times_tensor": each_as_variable(3, 2),
            },
            {"X": floats(1, 2), "expand_times": [-1, -1], "ExpandTimes": np.array([3, 2])},
            *({"X": x, "expand_times": [2, 3]} for x in (floats(0, 2), *other_types(2, 1))),
        ],
        expand,
        wrt=("X",),
        errors=[
            ({"X": floats(2, 3), "expand_times": [2]}, "has 1 entries"),
            ({"X": floats(2), "expand_times": [-1]}, "cannot hold the size -1"),
            ({"X": floats(2), "ExpandTimes": ids(1, 1)}, "must have a fixed length"),
        ],
    ),
    OpCase(
        "expand_as",
        [
            {"X": floats(1, 2), "target_tensor": ragged(4, 6)},
            *({"X": floats(rows, 2), "target_tensor": ids(2, 0, 2)} for rows in (0, 1)),
        ],
        expand_as,
        wrt=("X",),
        errors=[
            ({"X": floats(2, 3), "target_tensor": floats(*it)}, "must be a multiple")
            for it in ([3, 3], [2])
        ],
    ),
]
