"""Learns from the rows that train how numbers are to be bucketed and scaled."""

import numpy as np

from .._reading._samples import Encoder, Numbers, offsets_and_items
from .._threads import in_parallel
from ._rows import Rows
from ._store import Extent, Piece, Store

_NUMBERS_TO_DRAW = 1 << 22
_MOST_BUCKETS = 64


def fit_numbers(train: Rows) -> None:
    """Gives each column of numbers buckets that are about equally full, more with more rows."""
    recipe = train.recipe
    for at, bag in enumerate(recipe.bags):
        if bag.has_values:
            name, drawn = f"bag.{at}.values", train.sample(_NUMBERS_TO_DRAW / train.values)
            values = np.concatenate([offsets_and_items(x[name])[1] for x in drawn.blocks([name])])
            bag.unit = (
                float(f"{np.sqrt(np.square(values, dtype=float).mean()):.3g}")
                if len(values)
                else 1.0
            )
    if not (columns := recipe.in_order("number")):
        return
    drawn = train.sample(_NUMBERS_TO_DRAW / (train.count * sum(c.width for c in columns)))
    numbers = np.concatenate([block["numbers"].T for block in drawn.blocks(["numbers"])], axis=1)
    buckets = int(np.clip(round(train.count ** (1 / 3) / 2), 4, _MOST_BUCKETS))
    edges = in_parallel(lambda its: _edges_of(its, buckets), numbers)
    for column in columns:
        if column.position_edges:
            column.position_edges = [next(edges) for _ in column.position_edges]
        else:
            column.edges = next(edges)


def add_buckets(store: Store, encoder: Encoder) -> None:
    """Once, so that no epoch searches the edges again."""

    def write(piece: Piece) -> dict[str, Extent]:
        return store.write({"buckets": encoder.buckets(store.read(piece, ["numbers"])["numbers"])})

    for piece, extents in zip(store.pieces, in_parallel(write, store.pieces), strict=True):
        piece.extents.update(extents)


def _edges_of(numbers: Numbers, buckets: int) -> list[float]:
    """Each bucket takes its share of what is left, and a very common value has one to itself."""
    numbers, edges = np.sort(numbers[~np.isnan(numbers)]), []
    for left in range(buckets, 1, -1):
        if len(numbers) > 0:
            share = max(1, len(numbers) // left)
            begin, end = (
                numbers.searchsorted(numbers[share - 1], side) for side in ("left", "right")
            )
            numbers = numbers[begin if begin > 0 and end - begin > share else end :]
            edges += numbers[:1].tolist()
    return edges
