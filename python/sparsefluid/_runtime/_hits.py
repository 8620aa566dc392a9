"""Matches each user's recommended keys with the relevant ones, for the ranking metrics."""

import operator
from collections.abc import Sequence
from typing import Any

import numpy as np
import numpy.typing as npt

from .._types import Array, as_int64, joined_lists

_NO_ITEM = -1


def find_hits(
    recommended: npt.ArrayLike, relevant: Sequence[npt.ArrayLike], k: int | None
) -> tuple[Array, Array]:
    """Returns which of each user's `k` places hit, and how many relevant keys the user has.

    Users with none are left out. A key that is recommended twice hits only the first time.
    """
    ranked = np.asarray(recommended)
    if ranked.ndim != 2:
        raise ValueError(f"recommended must have the shape [users, k], not {list(ranked.shape)}")
    users, width = ranked.shape
    k = width if k is None else operator.index(k)
    if not 0 < k <= width:
        raise ValueError(f"k is {k}, but must be from 1 to the {width} keys recommended to each")
    ranked = _flat(ranked[:, :k], "recommended").reshape(users, k)
    keys, lengths = _keys_and_lengths(relevant)
    if len(lengths) != users:
        raise ValueError(f"there are {users} users in recommended, but {len(lengths)} in relevant")
    if not len(keys):
        return np.zeros((0, k), bool), np.zeros(0, np.int64)

    # Numbering the distinct keys makes a pair of a user and a key one integer.
    distinct, numbers = np.unique(np.concatenate([keys, ranked.ravel()]), return_inverse=True)
    starts = np.arange(users) * len(distinct)
    pairs = np.sort(np.repeat(starts, lengths) + numbers[: len(keys)])
    pairs = pairs[np.diff(pairs, prepend=-1) > 0]
    asked = starts[:, None] + numbers[len(keys) :].reshape(users, k)
    found = np.searchsorted(pairs, asked).clip(max=len(pairs) - 1)
    places = np.flatnonzero((pairs[found] == asked) & (ranked != _NO_ITEM))

    hits = np.zeros((users, k), bool)
    hits.flat[places[np.unique(found.flat[places], return_index=True)[1]]] = True
    counts = np.bincount(pairs // len(distinct), minlength=users)
    return hits[counts > 0], counts[counts > 0]


def _keys_and_lengths(relevant: Sequence[Any]) -> tuple[Array, Array]:
    if not isinstance(relevant, tuple):
        if set(map(type, relevant)) == {list}:
            lengths = np.fromiter(map(len, relevant), np.int64)
            return _flat(joined_lists(relevant), "relevant"), lengths
        lists = [_flat(keys, "relevant") for keys in relevant]
        lengths = np.array([len(keys) for keys in lists], np.int64)
        return np.concatenate([np.zeros(0, np.int64), *lists]), lengths
    if len(relevant) != 2:
        raise ValueError("as a tuple, relevant must be (keys, offsets); give users' keys as a list")
    keys, offsets = _flat(relevant[0], "relevant"), _flat(relevant[1], "offsets")
    if (
        not len(offsets)
        or offsets[0] != 0
        or offsets[-1] != len(keys)
        or (np.diff(offsets) < 0).any()
    ):
        raise ValueError(f"the offsets must rise from 0 to the number of keys, {len(keys)}")
    return keys, np.diff(offsets)


def _flat(keys: npt.ArrayLike, what: str) -> Array:
    return as_int64(keys if isinstance(keys, list) else np.ravel(keys), what)
