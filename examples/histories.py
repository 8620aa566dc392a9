"""MovieLens, by GroupLens (grouplens.org), as each user's ratings in the order of time."""

from typing import Any

import numpy as np

from common import Array, Ragged, dataset

LONGEST = 20


def ratings_in_order(rows: int | None) -> Any:
    return dataset("dslabs", "movielens", rows).sort_values(["userId", "timestamp"], kind="stable")


def earlier_films(ratings: Any, counts: Array) -> Ragged:
    """For each rating, the user's latest films before it, among the ratings where `counts`."""
    ends = np.cumsum(counts) - counts
    user_starts = ends[np.searchsorted(ratings.userId, ratings.userId)]
    return Ragged(ratings.movieId.to_numpy()[counts], np.maximum(ends - LONGEST, user_starts), ends)


def latest_tenth(ratings: Any) -> Array:
    """Of each user's ratings."""
    return np.asarray(ratings.groupby("userId").timestamp.rank(method="first", pct=True) > 0.9)
