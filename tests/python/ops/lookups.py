import numpy as np

from values import INT64_MAX, INT64_MIN, Dense, Rows, Table, new_rows

from .case import WIDTHS, OpCase, floats, ids, skewed_ids

KEYS = [0, -1, INT64_MAX, INT64_MIN, 7, 2**40]


def gather(W, keys, padding_idx=-1, literal_padding=False, absent=lambda key: 0, **_):
    rows = dict(zip(W.ids if isinstance(W, Rows) else range(len(W.values)), W.values, strict=False))
    out = np.zeros((keys.size, W.values.shape[1]))
    for i, key in enumerate(keys.astype(np.int64).flat):
        if key != padding_idx or (key == -1 and not literal_padding):
            out[i] = rows[key] if key in rows else absent(key)
    return out


def lookup(W, Ids, keep_ids_shape=False, Out=None, **attrs):
    if isinstance(Ids, Rows):
        values = gather(W, Ids.ids, **attrs)
        height = W.height if isinstance(W, Rows) else len(W.values)
        return Rows(Ids.ids, values, height) if Out is Rows else values
    shape = Ids.values.shape
    if not keep_ids_shape and len(shape) > 1 and shape[-1] == 1:
        shape = shape[:-1]
    return Dense(gather(W, Ids.values, **attrs).reshape(*shape, W.values.shape[1]), Ids.lod)


def grow(W, Ids, min=-1.0, max=1.0, seed=0, is_test=False, **attrs):
    def absent(key):
        return 0 if is_test else new_rows(seed, [key], W.values.shape[1], min, max)[0]

    return lookup(W, Ids, absent=absent, **attrs)


def both_gradients(samples):
    return [sample | {"is_sparse": is_sparse} for sample in samples for is_sparse in (False, True)]


def table(width=3):
    return Table(KEYS, floats(len(KEYS), width))


def column(*values):
    return np.array(values, np.int64).reshape(-1, 1)


def named(*rows):
    return Rows(rows, floats(len(rows), 2), 9)


CASES = [
    OpCase(
        "lookup_table",
        [
            *both_gradients(
                [
                    *({"W": floats(9, w), "Ids": column(0, 8, 3, 3, 8)} for w in WIDTHS),
                    {"W": floats(9, 4), "Ids": column()},
                    {"W": floats(9, 4), "Ids": column(*[5] * 300)},
                    {"W": floats(9, 2), "Ids": ids(9, 2, 3, 1)},
                    {"W": floats(9, 2), "Ids": ids(9, 4)},
                    {"W": floats(9, 2), "Ids": ids(9, 5, 1).astype(np.int32)},
                    {"W": floats(9, 2), "Ids": Dense(ids(9, 5, 1), [[0, 2, 2, 5]])},
                    {"W": floats(9, 2), "Ids": column(4, 0, 4, 1), "padding_idx": 4},
                    {"W": floats(9, 2), "Ids": column(4, 4), "padding_idx": 4},
                    {"W": floats(9, 2), "Ids": column(1, 99), "padding_idx": 99},
                    {"W": floats(9, 2), "Ids": named(3, 3, 1)},
                ]
            ),
            {"W": floats(3000, 16), "Ids": skewed_ids(3000, 20000)[:, None], "padding_idx": 0},
            {"W": table(), "Ids": column(*KEYS[::-1], 7)},
            {"W": table(), "Ids": column(7, 12345), "padding_idx": 12345},
            {"W": Table([5, 2], floats(4, 3), 10), "Ids": column(2, 5)},
            {"W": table(), "Ids": column(7, 8), "is_test": True},
        ],
        lookup,
        wrt=("W",),
        errors=[
            ({"W": floats(4, 2), "Ids": column(1, 4, 9)}, r'Ids\[1\] is 4 .* W \("W"\) has 4 rows'),
            ({"W": floats(4, 2), "Ids": column(-1)}, r"Ids\[0\] is -1 "),
            ({"W": floats(4, 2), "Ids": column(0, INT64_MIN)}, rf"Ids\[1\] is {INT64_MIN} "),
            ({"W": floats(4, 2), "Ids": np.array([2**64 - 1], np.uint64)}, f"is {2**64 - 1} "),
            ({"W": floats(4, 2), "Ids": column(*[1] * 99999, 2**33, 5)}, rf"\[99999\] is {2**33} "),
            ({"W": table(), "Ids": column(7, 8)}, r"Ids\[1\] is 8 .* has no such key"),
            ({"W": Table([3, 4, 3], floats(3, 2)), "Ids": column(3)}, "3 is at positions 0 and 2"),
            ({"W": Table([3, 4], floats(1, 2)), "Ids": column(3)}, "2 ids, but only 1 rows"),
            ({"W": floats(4, 2), "Ids": floats(2, 1)}, "must be int64"),
            ({"W": floats(4), "Ids": column(1)}, "must have 2 dimensions"),
            ({"W": floats(4, 2), "Ids": ids(4, 2, 3)}, "must end in a dimension of 1"),
        ],
        tolerance=1e-4,
    ),
    OpCase(
        "lookup_table_v2",
        both_gradients(
            [
                {"W": floats(9, 3), "Ids": ids(9, 4, 1)},
                {"W": floats(9, 3), "Ids": ids(9, 2, 5), "padding_idx": 3},
                {"W": floats(9, 3), "Ids": ids(9, 0, 5)},
            ]
        ),
        lambda **sample: lookup(keep_ids_shape=True, **sample),
        wrt=("W",),
        errors=[({"W": floats(4, 2), "Ids": np.array([[0, 1], [2, 7]])}, r"Ids\[3\] is 7 ")],
    ),
    OpCase(
        "lookup_sparse_table",
        [
            *({"W": table(w), "Ids": column(11, -1, 11, -12, 0), "seed": w} for w in WIDTHS),
            {"W": Table([], floats(0, 4)), "Ids": column(*KEYS), "min": -0.01, "max": 0.01},
            {"W": table(), "Ids": column()},
            {"W": table(), "Ids": column(*[99] * 300), "min": 0.5, "max": 0.5},
            {"W": table(), "Ids": Dense(column(7, 8, 9), [[0, 0, 3]])},
            {"W": table(), "Ids": np.array([[7, 8], [9, 7]])},
            {"W": table(), "Ids": column(7, 8), "keep_ids_shape": True},
            {"W": table(), "Ids": np.array([2**64 - 1, 2**63], np.uint64)},
            {"W": table(), "Ids": np.array([-1, 7], np.int32)},
            {"W": table(), "Ids": column(7, -1, 8), "padding_idx": 7},
            {"W": table(), "Ids": column(7, -1), "padding_idx": -1, "literal_padding": True},
            {"W": table(), "Ids": column(7, 8), "is_test": True},
            {"W": table(), "Ids": column(7, 0), "auto_grown_table": False},
        ],
        grow,
        wrt=("W",),
        errors=[
            (
                {"W": table(), "Ids": column(7, 2**50), "auto_grown_table": False},
                rf"Ids\[1\] is {2**50} .* has no such key",
            ),
            ({"W": floats(4, 2), "Ids": column(1)}, "must be a SelectedRows"),
            ({"W": table(), "Ids": column(1), "min": 2.0}, "cannot draw from min 2 to max 1"),
        ],
    ),
    OpCase(
        "concat_rows",
        [
            *both_gradients(
                [
                    *({"W": floats(9, w), "Ids": named(8, 0, 8, 2)} for w in WIDTHS),
                    {"W": floats(9, 3), "Ids": named(3, 3, 1), "Out": Rows},
                    {"W": floats(9, 3), "Ids": named()},
                    {"W": floats(9, 3), "Ids": named(), "Out": Rows},
                    {"W": floats(9, 3), "Ids": named(3, 2, 3), "padding_idx": 3},
                ]
            ),
            {"W": table(), "Ids": named(7, -1, 7), "Out": Rows},
        ],
        lookup,
        wrt=("W",),
        errors=[
            ({"W": floats(4, 2), "Ids": named(1, 4)}, r"Ids.rows\[1\] is 4 .* has 4 rows"),
            ({"W": floats(4, 2), "Ids": column(1)}, "must be a SelectedRows"),
        ],
    ),
]
