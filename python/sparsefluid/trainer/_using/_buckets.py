"""Lists the buckets of a column of numbers, for the exports."""

import itertools
from collections.abc import Iterator
from typing import NamedTuple, TypeAlias

import numpy as np

from sparsefluid._runtime._data import blends_of
from sparsefluid.features import bucket_keys

from .._reading._recipe import Column
from .._reading._samples import Integers

# The key of the knot below a bucket, the key of the next knot, and the next knot's share.
Blend: TypeAlias = tuple[int, int, float]


class Buckets(NamedTuple):
    edges: list[float]
    names: list[str]
    keys: Integers  # A cross's id is made of these, even where the rows are those of knots.
    blends: list[Blend]


def buckets_of(column: Column, knots: int | None) -> Iterator[Buckets]:
    """Yields a number's buckets, or those of each position in a list of numbers."""
    lists = [(f"[{at}]", edges) for at, edges in enumerate(column.position_edges)]
    for position, edges in lists or [("", column.edges)]:
        namespace, bounds = column.namespace + position, [-np.inf, *edges, np.inf]
        names = [f"{position} [{low}, {high})".lstrip() for low, high in itertools.pairwise(bounds)]
        keys = bucket_keys(namespace, bounds[:-1], edges)
        yield Buckets(edges, names, keys, blends_of(namespace, edges, knots or 0)[:-1])
