"""The buckets of a column of numbers, and their rows, as the exports need them."""

import itertools
from collections.abc import Iterator
from typing import NamedTuple, TypeAlias

import numpy as np
import numpy.typing as npt

import sparsefluid as fluid
from sparsefluid._runtime._data import blends_of

from .._reading._recipe import Column
from .._reading._samples import Integers

# The key of the knot below a bucket, the key of the next knot, and the next knot's share.
Blend: TypeAlias = tuple[int, int, float]


class Buckets(NamedTuple):
    """The buckets of one number. A list of numbers has such buckets for each position."""

    edges: list[float]
    names: list[str]
    keys: Integers
    rows: npt.NDArray[np.float32]
    is_trained: npt.NDArray[np.bool_]


def blends_by_position(
    column: Column, knots: int | None
) -> Iterator[tuple[str, list[float], list[Blend]]]:
    """Yields each position's suffix to the namespace, its edges, and its buckets' blends."""
    lists = [(f"[{at}]", edges) for at, edges in enumerate(column.position_edges)]
    for position, edges in lists or [("", column.edges)]:
        yield position, edges, blends_of(column.namespace + position, edges, knots or 0)[:-1]


def buckets_of(column: Column, table: fluid.core.Table, knots: int | None) -> Iterator[Buckets]:
    for position, edges, blends in blends_by_position(column, knots):
        namespace, bounds = column.namespace + position, [-np.inf, *edges, np.inf]
        own, following, shares = zip(*blends, strict=True)
        rows = table.lookup(np.array(own))
        yield Buckets(
            edges,
            [f"{position} [{low}, {high})".lstrip() for low, high in itertools.pairwise(bounds)],
            fluid.features.bucket_keys(namespace, bounds[:-1], edges),
            rows
            + (table.lookup(np.array(following)) - rows) * np.array(shares, np.float32)[:, None],
            table.contains(np.array(own)) | table.contains(np.array(following)),
        )
