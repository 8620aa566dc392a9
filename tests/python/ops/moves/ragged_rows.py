"""The ops that move the rows of sequences, or group them anew."""

import itertools

import numpy as np

from values import Dense

from ..case import OpCase, floats, ids
from ..dense import ragged
from .shapes import other_types

LOD = [[0, 1, 1, 4]]
NESTED = Dense(floats(4, 2), [[0, 2, 3], *LOD])
EMPTY = Dense(floats(0, 2), [[0, 0, 0, 0]])
EACH_KIND = [
    ragged(4, 37),
    ragged(4, 2, 3),
    NESTED,
    EMPTY,
    *(Dense(x, LOD) for x in other_types(4, 2)),
]


def sequences(X):
    return [X.values[start:end] for start, end in itertools.pairwise(X.lod[-1])]


def joined(parts, outer=()):
    return Dense(np.concatenate(parts), [*outer, np.cumsum([0, *map(len, parts)]).tolist()])


def sequence_pad(X, PadValue, padded_length=-1, MaxLenTensor=None):
    parts = sequences(X)
    width = MaxLenTensor.values.item() if MaxLenTensor else max(padded_length, *map(len, parts))
    out = np.full((len(parts), width, *X.values.shape[1:]), PadValue.values)
    for row, part in zip(out, parts, strict=True):
        row[: len(part)] = part
    return Dense(out, X.lod[:-1])


def sequence_unpad(X, Length):
    padded = X.values if X.values.ndim > 2 else X.values[..., None]
    return joined([row[:n] for row, n in zip(padded, Length.values.ravel(), strict=True)])


def sequence_slice(X, Offset, Length):
    runs = zip(sequences(X), Offset.values.ravel(), Length.values.ravel(), strict=True)
    return joined([part[at : at + count] for part, at, count in runs], X.lod[:-1])


def sequence_enumerate(X, win_size, pad_value=0):
    padded = [np.append(part, [pad_value] * win_size) for part in sequences(X)]
    windows = [it[at : at + win_size] for it in padded for at in range(len(it) - win_size)]
    return Dense(np.array(windows, X.values.dtype).reshape(-1, win_size), X.lod)


def lod_reset(X, Y=None, target_lod=None, append=False):
    lod = [target_lod] if Y is None else Y.lod or [Y.values.tolist()]
    return Dense(X.values, X.lod * append + lod)


NO_LOD = {"X": floats(4, 2)}, "has no LoD"

CASES = [
    OpCase(
        "sequence_pad",
        [
            *({"X": x, "PadValue": np.ones(1, x.values.dtype)} for x in EACH_KIND),
            {"X": ragged(4, 2), "PadValue": floats(2), "padded_length": 5},
            {"X": ragged(4), "PadValue": floats(1), "MaxLenTensor": np.array([4])},
        ],
        sequence_pad,
        wrt=("X",),
        errors=[
            (
                {"X": ragged(4), "PadValue": floats(1), "padded_length": 2},
                "sequence 2 has length 3",
            ),
            ({"X": ragged(4, 2), "PadValue": floats(3)}, r"must have shape \[1\] or \[2\]"),
            ({"X": ragged(4), "PadValue": ids(1, 1)}, "is int64"),
            ({"X": floats(4), "PadValue": floats(1)}, "has no LoD"),
        ],
    ),
    OpCase(
        "sequence_unpad",
        [
            *(
                {"X": x, "Length": np.array([1, 0, 3])}
                for x in (floats(3, 3, 37), floats(3, 4), *other_types(3, 3, 1))
            ),
            {"X": floats(2, 2, 2, 2), "Length": np.int32([[0], [0]])},
        ],
        sequence_unpad,
        wrt=("X",),
        errors=[
            *(({"X": floats(1, 2), "Length": np.array([n])}, f"has length {n}") for n in (3, -1)),
            ({"X": floats(2, 2), "Length": ids(2, 3)}, "there are 2 sequences"),
            ({"X": floats(2), "Length": ids(2, 2)}, "must be .sequences, steps"),
        ],
    ),
    OpCase(
        "sequence_reverse",
        [{"X": x} for x in EACH_KIND],
        lambda X: joined([part[::-1] for part in sequences(X)], X.lod[:-1]),
        wrt=("X",),
        errors=[NO_LOD],
    ),
    OpCase(
        "sequence_concat",
        [
            {"X": [NESTED, EMPTY, Dense(floats(5, 2), [[0, 0, 3, 5]])]},
            *({"X": [x, x]} for x in EACH_KIND[3:]),
        ],
        lambda X: joined(
            [np.concatenate(it) for it in zip(*map(sequences, X), strict=True)], X[0].lod[:-1]
        ),
        wrt=("X",),
        errors=[
            ({"X": [ragged(4), Dense(floats(4), [[0, 4]])]}, "has 1 sequences"),
            ({"X": [ragged(4, 2), ragged(4, 3)]}, r"has shape \[-1, 3\]"),
            ({"X": [ragged(4), floats(4)]}, "has no LoD|has -1 sequences"),
        ],
    ),
    OpCase(
        "sequence_slice",
        [
            {"X": x, "Offset": np.array([[1], [0], [1]]), "Length": np.int32([0, 0, 2])}
            for x in EACH_KIND
            if x is not EMPTY
        ],
        sequence_slice,
        wrt=("X",),
        errors=[
            ({"X": ragged(4), "Offset": np.array(at), "Length": np.array(count)}, message)
            for at, count, message in [
                ([0, 0, 2], [1, 0, 2], "sequence 2 has 3 rows"),
                ([0, 0, -1], [1, 0, 2], "offset is -1"),
                ([0, 0], [1, 0, 2], "there are 3 sequences"),
            ]
        ],
    ),
    OpCase(
        "sequence_expand_as",
        [
            *({"X": x, "Y": NESTED} for x in (floats(3, 37), ragged(3, 2), *other_types(3, 3))),
            {"X": floats(3, 2), "Y": EMPTY},
        ],
        lambda X, Y: Dense(np.repeat(X.values, np.diff(Y.lod[-1]), 0), Y.lod),
        wrt=("X",),
        errors=[({"X": floats(2, 2), "Y": NESTED}, "has 2 rows to repeat")],
    ),
    OpCase(
        "sequence_enumerate",
        [
            {"X": Dense(ids(2**62, 4, 1), LOD), "win_size": 2, "pad_value": -7},
            {"X": Dense(ids(9, 4, 1).astype(np.int32), LOD), "win_size": 5},
            {"X": Dense(ids(9, 0, 1), [[0, 0]]), "win_size": 2},
        ],
        sequence_enumerate,
        errors=[({"X": Dense(ids(9, 4, 1), LOD)}, "win_size must be positive")],
    ),
    OpCase(
        "sequence_reshape",
        [{"X": ragged(4, 2), "new_dim": 1}, *({"X": x, "new_dim": 2} for x in EACH_KIND[1:])],
        lambda X, new_dim: joined([it.reshape(-1, new_dim) for it in sequences(X)], X.lod[:-1]),
        wrt=("X",),
        errors=[
            ({"X": ragged(4, 3), "new_dim": 2}, "sequence 0 .* has 3 numbers"),
            ({"X": ragged(4, 3)}, "new_dim must be positive"),
        ],
    ),
    OpCase(
        "lod_reset",
        [
            *({"X": ragged(4, 2), "Y": y} for y in (NESTED, np.int32([0, 2, 4]))),
            {"X": floats(4), "target_lod": [0, 4, 4]},
            {"X": ragged(4, 2), "target_lod": [0, 0, 2, 3, 4], "append": True},
        ],
        lod_reset,
        wrt=("X",),
        errors=[
            ({"X": floats(4)}, "needs either Y or target_lod"),
            ({"X": floats(4), "target_lod": [2, 2]}, "must start with 0"),
            ({"X": floats(4), "target_lod": [0, 3]}, "ends at 3"),
            ({"X": floats(4), "Y": floats(2)}, "must have a LoD, or hold offsets"),
        ],
    ),
]
