import itertools

import numpy as np

from values import Dense

from .case import WIDTHS, OpCase, floats, ids

BAGS = [
    *(Dense(floats(7, w), [[0, 0, 3, 3, 4, 7, 7]]) for w in WIDTHS),
    Dense(floats(5, 2, 2), [[0, 1, 3], [0, 2, 2, 5]]),
    Dense(floats(0, 3), [[0]]),
    Dense(floats(0, 3), [[0, 0]]),
    Dense(floats(3000, 16), [[0, *range(900, 3001, 7)]]),
]
POOLINGS = {
    "SUM": lambda rows: rows.sum(0),
    "AVERAGE": lambda rows: rows.mean(0),
    "SQRT": lambda rows: rows.sum(0) / np.sqrt(len(rows)),
    "MAX": lambda rows: rows.max(0),
    "FIRST": lambda rows: rows[0],
    "LAST": lambda rows: rows[-1],
}
NO_LOD = "has no LoD"


def spans(x):
    """Of the sequences that are not empty: each one's number and rows."""
    return [(i, slice(a, b)) for i, (a, b) in enumerate(itertools.pairwise(x.lod[-1])) if a < b]


def pool(X, pooltype, pad_value=0.0, Weights=None):
    rows = X.values if Weights is None else (X.values.T * Weights.values.ravel()).T
    out = np.full((len(X.lod[-1]) - 1, *rows.shape[1:]), pad_value)
    for bag, span in spans(X):
        out[bag] = POOLINGS[pooltype](rows[span])
    return Dense(out, X.lod[:-1])


def softmax(X):
    out = np.exp(X.values)
    for _, span in spans(X):
        out[span] /= out[span].sum(0)
    return Dense(out, X.lod)


def expand(X, Y, ref_level=-1):
    counts = np.diff(Y.lod[ref_level])
    if not X.lod:
        return Dense(X.values.repeat(counts, 0), Y.lod if ref_level in (-1, len(Y.lod) - 1) else [])
    items = np.split(X.values, X.lod[0][1:-1])
    copies = [item for item, count in zip(items, counts, strict=True) for _ in range(count)]
    return Dense(np.concatenate(copies), [np.cumsum([0, *map(len, copies)]).tolist()])


def convolve(X, Filter, contextLength, contextStart=0):
    windows = np.zeros((len(X.values), contextLength, X.values.shape[1]))
    for (_, span), offset in itertools.product(spans(X), range(contextLength)):
        rows = np.arange(span.start, span.stop)
        sources = rows + contextStart + offset
        inside = (sources >= span.start) & (sources < span.stop)
        windows[rows[inside], offset] = X.values[sources[inside]]
    return Dense(windows.reshape(-1, len(Filter.values)) @ Filter.values, X.lod)


CASES = [
    OpCase(
        "sequence_pool",
        [
            *({"X": x, "pooltype": kind} for x in BAGS for kind in POOLINGS),
            *({"X": BAGS[1], "pooltype": kind, "pad_value": 2.5} for kind in ("AVERAGE", "MAX")),
            *({"X": x, "Weights": floats(len(x.values), 1), "pooltype": "SUM"} for x in BAGS),
            {"X": BAGS[2], "Weights": floats(7), "pooltype": "SQRT"},
            {"X": Dense(floats(4), [[0, 1, 4]]), "Weights": floats(4, 1), "pooltype": "AVERAGE"},
        ],
        pool,
        wrt=("X", "Weights"),
        errors=[
            ({"X": floats(2, 3), "pooltype": "SUM"}, NO_LOD),
            ({"X": BAGS[0], "pooltype": "MEDIAN"}, "must be SUM, AVERAGE, SQRT, MAX"),
            ({"X": BAGS[0], "Weights": floats(6, 1)}, "there are 7 rows to weigh"),
            ({"X": BAGS[0], "Weights": floats(7, 1), "pooltype": "MAX"}, "take Weights"),
        ],
        tolerance=1e-4,
    ),
    OpCase(
        "sequence_softmax",
        [{"X": x} for x in BAGS] + [{"X": Dense(floats(4) + 128, [[0, 1, 4]])}],
        softmax,
        wrt=("X",),
        errors=[({"X": floats(2, 1)}, NO_LOD)],
    ),
    OpCase(
        "sequence_expand",
        [
            *({"X": floats(len(y.lod[-1]) - 1, *y.values.shape[1:]), "Y": y} for y in BAGS),
            {"X": floats(2, 3), "Y": Dense(ids(9, 3, 1), [[0, 1, 3]]), "ref_level": 0},
            {"X": floats(2, 3), "Y": BAGS[4], "ref_level": 0},
            {"X": Dense(floats(4, 3), [[0, 3, 4]]), "Y": BAGS[4], "ref_level": 0},
            {"X": Dense(floats(4, 3), [[0, 1, 2, 4]]), "Y": BAGS[4]},
        ],
        expand,
        wrt=("X",),
        errors=[
            ({"X": floats(2, 3), "Y": floats(2, 3)}, NO_LOD),
            ({"X": floats(2, 3), "Y": BAGS[0]}, "has 2 rows to repeat, but .* has 6 sequences"),
            ({"X": BAGS[0], "Y": BAGS[4]}, "has 6 items to repeat, but .* has 3 sequences"),
            ({"X": floats(6, 3), "Y": BAGS[0], "ref_level": 1}, "ref_level is 1, but"),
        ],
        tolerance=1e-4,
    ),
    OpCase(
        "sequence_conv",
        [
            {
                "X": x,
                "Filter": floats(length * x.values.shape[1], 5),
                "contextLength": length,
                "contextStart": start,
            }
            for x in BAGS
            if x.values.ndim == 2
            for length, start in [(3, -1), (1, 2), (4, -5)]
        ],
        convolve,
        wrt=("X", "Filter"),
        errors=[
            ({"X": floats(2, 3), "Filter": floats(3, 2)}, NO_LOD),
            ({"X": BAGS[1], "Filter": floats(3, 2), "contextLength": 2}, "has 6 numbers"),
            ({"X": BAGS[1], "Filter": floats(3, 2), "contextStride": 2}, "contextStride must be 1"),
        ],
        tolerance=1e-4,
    ),
]
