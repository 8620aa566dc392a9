import numpy as np

from values import Dense, Table

from ..case import WIDTHS, OpCase, floats, ids


def log_softmax(X, axis=-1):
    return Dense(X.values - np.logaddexp.reduce(X.values, axis, keepdims=True), X.lod)


def sequences_of(x, is_ragged):
    if is_ragged and x.lod:
        return np.split(x.values, x.lod[-1][1:-1]) if len(x.lod[-1]) > 1 else []
    return x.values if x.values.ndim == 3 else x.values[:, None]


def attention(Q, K, V, KeyLengths=None, heads=1, causal=False, scale=1.0):
    is_ragged, width = K.values.ndim == 2, V.values.shape[-1]
    parts = [sequences_of(x, is_ragged) for x in (Q, K, Dense(V.values, K.lod))]
    results = [np.zeros((0, width))]
    for at, sequence in enumerate(zip(*parts, strict=True)):
        q, k, v = (x.reshape(len(x), heads, x.shape[1] // heads).swapaxes(0, 1) for x in sequence)
        queries, keys = q.shape[1], k.shape[1]
        sees = np.tri(queries, keys, keys - queries if causal else keys, bool)
        if KeyLengths is not None:
            sees &= np.arange(keys) < KeyLengths.values.ravel()[at]
        scores = np.where(sees, scale * q @ k.swapaxes(1, 2), -1e9)
        odds = np.exp(scores - scores.max(2, keepdims=True, initial=-1e9)) * sees
        weights = odds / np.maximum(odds.sum(2, keepdims=True), 1)
        results.append((weights @ v).swapaxes(0, 1).reshape(queries, width))
    return Dense(np.concatenate(results).reshape(*Q.values.shape[:-1], width), Q.lod)


def ragged(lengths, width):
    return Dense(floats(sum(lengths), width), [np.cumsum([0, *lengths]).tolist()])


def ragged_sample(queries, keys, width=4, value_width=6, **attrs):
    qkv = ragged(queries, width), ragged(keys, width), ragged(keys, value_width)
    return dict(zip("QKV", qkv, strict=True)) | attrs


def tied_softmax_loss(Query, W, Label, has_padding=False, padding_idx=-1):
    keys = W.ids if isinstance(W, Table) else np.arange(len(W.values))
    logits = Query.values @ W.values.T
    label = Label.values.reshape(*logits.shape[:-1], 1)
    is_label = label == keys
    unseen = np.where(is_label.any(-1, keepdims=True), -np.inf, 0)
    log_sums = np.logaddexp.reduce(np.concatenate([logits, unseen], -1), -1, keepdims=True)
    losses = log_sums - (logits * is_label).sum(-1, keepdims=True)
    return Dense(losses * ~(has_padding & (label == padding_idx)), Query.lod)


PADDED = {"Q": floats(3, 2, 4), "K": floats(3, 5, 4), "V": floats(3, 5, 2)}
RAGGED = ragged_sample([2, 0, 3, 4, 1], [2, 3, 0, 2, 5])
KEYED = {"Query": floats(4, 3), "W": Table([5, -9, 2**62], floats(3, 3))}
FIXED = {"Query": floats(2, 3), "W": floats(4, 3)}

CASES = [
    OpCase(
        "log_softmax",
        [
            *({"X": floats(3, width) * 4} for width in (*WIDTHS, 7)),
            {"X": Dense(floats(2, 4, 3), [[0, 2]]), "axis": 1},
            {"X": np.array([[200.0, -200]])},
            {"X": floats(0, 3)},
        ],
        log_softmax,
        wrt=("X",),
        errors=[({"X": floats(2, 3), "axis": 2}, "axis 2")],
    ),
    OpCase(
        "attention",
        [
            RAGGED | {"heads": 2, "scale": 0.5},
            RAGGED | {"causal": True},
            RAGGED | {"Q": floats(5, 4), "causal": True, "scale": 200.0},
            PADDED | {"heads": 2, "causal": True},
            PADDED | {"KeyLengths": np.int32([5, 0, 2]), "Q": floats(3, 4)},
            PADDED | {"KeyLengths": np.array([[4], [3], [5]]), "causal": True},
            ragged_sample([], []),
            ragged_sample([2], [0]),
            # Several tiles of queries, of keys and of columns.
            ragged_sample([70, 3], [150, 1], 40, 64, heads=2, causal=True, scale=0.25),
            ragged_sample([90], [70], 70, 65, causal=True, scale=0.25),
            {"Q": floats(2, 65, 2), "K": floats(2, 80, 2), "V": floats(2, 80, 16)},
        ],
        attention,
        wrt=("Q", "K", "V"),
        errors=[
            (PADDED | {"heads": 4}, "has width 2, which 4 heads cannot share"),
            (PADDED | {"heads": 0}, "heads must be positive"),
            (PADDED | {"Q": floats(3, 2, 5)}, "has width 5"),
            (PADDED | {"Q": floats(2, 2, 4)}, "queries for 2 sequences"),
            (PADDED | {"V": floats(3, 4, 2)}, "a row for each"),
            (PADDED | {"KeyLengths": np.array([1, 6, 1])}, r"KeyLengths\[1\] is 6 .* have 5 rows"),
            (PADDED | {"KeyLengths": np.array([1, 1])}, "a length for each sequence"),
            (RAGGED | {"KeyLengths": ids(1, 5)}, "its LoD gives its lengths"),
            (RAGGED | {"K": floats(12, 4)}, "has no LoD"),
            (RAGGED | {"V": ragged([12], 6)}, "the same sequences"),
            (RAGGED | {"Q": ragged([1], 4)}, "queries for 1 sequences"),
        ],
    ),
    OpCase(
        "tied_softmax_loss",
        [
            KEYED | {"Label": np.array([[2**62], [5], [7], [5]])},
            KEYED | {"Label": np.array([-9, 5, 0, -9]), "has_padding": True, "padding_idx": -9},
            FIXED | {"Label": np.int32([3, -1]), "has_padding": True},
            FIXED | {"Query": Dense(floats(2, 5, 3) * 64, [[0, 2]]), "Label": ids(4, 2, 5)},
            FIXED | {"Query": floats(0, 3), "Label": ids(4, 0, 1)},
            KEYED | {"W": Table([], floats(0, 3)), "Label": ids(4, 4)},
        ],
        tied_softmax_loss,
        wrt=("Query", "W"),
        errors=[
            (FIXED | {"Label": np.array([0, 4])}, r"Label\[1\] is 4 .* has 4 rows"),
            (FIXED | {"Label": ids(4, 3)}, r"must have shape \[2, 1\]"),
            (FIXED | {"Label": ids(4, 2), "W": floats(4, 2)}, "has width 2"),
        ],
    ),
]
