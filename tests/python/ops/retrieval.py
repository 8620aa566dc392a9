import numpy as np

from values import Dense, Table, drawn

from .case import WIDTHS, OpCase, floats, ids
from .dense import ragged


def sampled_softmax(Query, Positives, Negatives, PositiveIds, NegativeIds, scale=1.0, **logs):
    q = Query.values
    each = Positives.values if Positives.values.ndim == 3 else Positives.values[:, None]
    p, n = scale * np.einsum("bd,bpd->bp", q, each), scale * q @ Negatives.values.T
    if "PositiveLogCounts" in logs:
        p -= logs["PositiveLogCounts"].values.reshape(p.shape)
    if "NegativeLogCounts" in logs:
        n -= logs["NegativeLogCounts"].values.ravel()
    n[(PositiveIds.values.reshape(*p.shape, 1) == NegativeIds.values.ravel()).any(1)] = -np.inf
    others = np.logaddexp.reduce(n, axis=1, keepdims=True)
    return Dense(np.logaddexp(0, others - p).mean(1, keepdims=True), Query.lod)


def softmax_sample(queries, positives, negatives, width, items=9, **more):
    return {
        "Query": floats(queries, width),
        "Positives": floats(queries, *positives, width),
        "Negatives": floats(negatives, width),
        "PositiveIds": ids(items, queries, *(positives or [1])),
        "NegativeIds": ids(items, negatives),
    } | more


def search(query, rows, k, keys=None, exclude=None):
    """The scores and the keys."""
    keys = np.arange(len(rows)) if keys is None else keys
    scores, found = np.full((len(query), k), -np.inf), np.full((len(query), k), -1)
    for i, row in enumerate(query.astype(np.float64) @ rows.T):
        order = np.lexsort((keys, -row))
        best = order[~np.isin(keys[order], [] if exclude is None else exclude[i])][:k]
        scores[i, : len(best)], found[i, : len(best)] = row[best], keys[best]
    return scores, found


def search_scores(Query, W, k=1, Keys=None, Exclude=None):
    keys = W.ids if isinstance(W, Table) else Keys and Keys.values.ravel()
    exclude = Exclude and np.split(Exclude.values.ravel(), Exclude.lod[-1][1:-1])
    return Dense(search(Query.values, W.values, k, keys, exclude)[0], Query.lod)


def sample_by_count(Counts, Step=None, Sequences=None, power=0.75, num_samples=1, seed=0):
    counts = Counts.values.ravel().astype(np.float64)
    weights = np.power(counts, power, out=np.zeros_like(counts), where=counts > 0)
    chosen = Sequences.values.ravel() if Sequences else [0]
    offsets = Counts.lod[-1] if Sequences else [0, len(counts)]
    units = drawn(seed, Step.values if Step else 0, len(chosen) * num_samples)
    rows = np.full((len(chosen), num_samples), -1)
    for i, at in enumerate(chosen):
        if (ends := np.cumsum(weights[offsets[at] : offsets[at + 1]])).any():
            own = units.reshape(rows.shape)[i]
            rows[i] = offsets[at] + np.searchsorted(ends, own * ends[-1], "right")
    return rows if Sequences else rows.T


def log_expected_count(Counts, LogRate, Ids, power=0.75):
    counts = Counts.values.ravel()[Ids.values]
    logs = power * np.log(np.maximum(counts, 1e-9)) + LogRate.values
    return Dense(np.where(counts > 0, logs, -np.inf), Ids.lod)


SMALL = softmax_sample(2, [2], 3, 4)
SEARCH = {"Query": floats(2, 3), "W": floats(4, 3)}
# One sequence dwarfs the later ones, one is empty, one has only zeros, and one is long.
BAGS = Dense(np.r_[1e30, 2e30, 0, 0, 1, 0, 3, ids(5, 100)], [[0, 2, 2, 4, 7, 107]])

CASES = [
    OpCase(
        "sampled_softmax",
        [
            *(softmax_sample(3, [2], 5, w, scale=0.25) for w in WIDTHS),
            softmax_sample(4, [], 37, 3, Query=ragged(4, 3), NegativeIds=ids(9, 37, 1)),
            softmax_sample(
                3, [2], 70, 3, PositiveLogCounts=floats(3, 2), NegativeLogCounts=floats(70, 1)
            ),
            softmax_sample(2, [], 4, 3, NegativeLogCounts=floats(4) * 256, scale=2.0),
            softmax_sample(2, [3], 4, 3, items=1),
            softmax_sample(70, [4], 600, 17, items=500),
            softmax_sample(0, [2], 3, 2),
            softmax_sample(2, [2], 0, 2),
        ],
        sampled_softmax,
        wrt=("Query", "Positives", "Negatives"),
        errors=[
            (SMALL | {"Positives": floats(3, 2, 4)}, "one vector or more for each row"),
            (softmax_sample(2, [0], 3, 4), "one vector or more for each row"),
            (SMALL | {"Negatives": floats(3, 5)}, "has width 5"),
            (SMALL | {"PositiveIds": ids(9, 2, 1)}, "PositiveIds.*one number for each vector"),
            (SMALL | {"NegativeIds": ids(9, 4)}, "NegativeIds.*one number for each vector"),
            (SMALL | {"PositiveLogCounts": floats(2)}, "PositiveLogCounts.*one number for each"),
            (SMALL | {"NegativeLogCounts": floats(2)}, "NegativeLogCounts.*one number for each"),
            (SMALL | {"NegativeIds": floats(3)}, "must be int64"),
            (SMALL | {"scale": np.inf}, "scale must be finite"),
        ],
    ),
    OpCase(
        "search_top_k",
        [
            *({"Query": ragged(7, w), "W": floats(70, w), "k": 3} for w in WIDTHS),
            SEARCH | {"k": 5, "Keys": np.int32([[7], [-1], [3], [9]])},
            SEARCH | {"k": 3, "Exclude": Dense(np.array([3, 0, 8, 3]), [[0, 0, 4]])},
            {"Query": floats(2, 3), "W": Table([5, -9, 2**62], floats(3, 3)), "k": 2},
            {"Query": floats(0, 3), "W": floats(4, 3)},
            {"Query": floats(2, 3), "W": floats(0, 3)},
            {"Query": floats(2, 0), "W": floats(3, 0)},
        ],
        search_scores,
        errors=[
            (SEARCH | {"k": 0}, "k must be positive"),
            (SEARCH | {"W": floats(4, 2)}, "has width 2"),
            (SEARCH | {"Keys": ids(9, 3)}, "a key for each row"),
            (SEARCH | {"W": Table([1], floats(1, 3)), "Keys": ids(9, 1)}, "keys of its own"),
            (SEARCH | {"Exclude": ids(9, 2)}, "must have a LoD"),
            (SEARCH | {"Exclude": Dense(ids(9, 2), [[0, 2]])}, "has 1 sequences"),
            (SEARCH | {"Exclude": Dense(ids(9, 2, 2), [[0, 1, 2]])}, "one column of keys"),
        ],
    ),
    OpCase(
        "sample_by_count",
        [
            *({"Counts": ids(5, rows) + (rows == 1), "num_samples": 20} for rows in (1, 64, 4200)),
            {"Counts": abs(floats(9, 1)), "Step": np.array([3]), "seed": 5, "num_samples": 9},
            *({"Counts": np.int32([0, 9, 0, 1]), "power": p, "num_samples": 30} for p in (0, -1)),
            {"Counts": np.array([1]), "num_samples": 0},
            {"Counts": BAGS, "Sequences": np.array([4, 0, 1, 2, 3, 4]), "num_samples": 9},
            {"Counts": Dense(ids(5, 90) + 1, [[*range(0, 91, 3)]]), "Sequences": ids(30, 50, 1)},
            {"Counts": BAGS, "Sequences": ids(5, 0), "num_samples": 2},
        ],
        sample_by_count,
        errors=[
            *(({"Counts": np.array([1, c])}, "count 1 of.*finite") for c in (-1, np.nan, np.inf)),
            *(({"Counts": np.zeros(rows)}, "no count above zero") for rows in (0, 3)),
            ({"Counts": np.array([1e30]), "power": 20}, "beyond the range"),
            ({"Counts": np.ones(2), "power": np.nan}, "power must be finite"),
            ({"Counts": np.ones((2, 2))}, "must be one column"),
            ({"Counts": np.ones(2), "num_samples": -1}, "num_samples is -1"),
            ({"Counts": np.ones(2), "Sequences": ids(1, 1)}, "must have a LoD"),
            ({"Counts": BAGS, "Sequences": ids(1, 2, 2)}, "must be one column"),
            *(({"Counts": BAGS, "Sequences": np.array([i])}, "has 5 sequences") for i in (-1, 5)),
        ],
    ),
    OpCase(
        "log_expected_count",
        [
            {"Counts": abs(floats(5)), "LogRate": floats(1), "Ids": Dense(ids(5, 3, 2), [[0, 3]])},
            {"Counts": np.array([4, 0]), "LogRate": floats(1), "Ids": np.array([1, 0]), "power": 0},
            {"Counts": np.ones(2), "LogRate": floats(1), "Ids": ids(2, 0, 1)},
        ],
        log_expected_count,
        errors=[({"Counts": np.ones(2), "LogRate": floats(1), "Ids": np.array([2])}, "has 2 rows")],
    ),
]
