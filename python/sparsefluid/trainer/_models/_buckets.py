"""The buckets of a column of numbers, and their rows, as the exports need them."""

import itertools
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import numpy.typing as npt

import sparsefluid as fluid
from sparsefluid._runtime._data import blends_of

from .._reading._recipe import Column
from .._reading._samples import Integers


class Buckets(NamedTuple):
    """Those of one number."""

    edges: list[float]
    names: list[str]
    keys: Integers
    rows: npt.NDArray[np.float32]
    is_trained: npt.NDArray[np.bool_]


def buckets_of(column: Column, table: fluid.core.Table, knots: int | None) -> Iterator[Buckets]:
    lists = [(f"[{at}]", edges) for at, edges in enumerate(column.position_edges)]
    for position, edges in lists or [("", column.edges)]:
        namespace, bounds = column.namespace + position, [-np.inf, *edges, np.inf]
        own, following, shares = zip(*blends_of(namespace, edges, knots or 0)[:-1], strict=True)
        rows = table.lookup(np.array(own))
        yield Buckets(
            edges,
            [f"{position} [{low}, {high})".lstrip() for low, high in itertools.pairwise(bounds)],
            fluid.features.bucket_keys(namespace, bounds[:-1], edges),
            rows
            + (table.lookup(np.array(following)) - rows) * np.array(shares, np.float32)[:, None],
            table.contains(np.array(own)) | table.contains(np.array(following)),
        )
