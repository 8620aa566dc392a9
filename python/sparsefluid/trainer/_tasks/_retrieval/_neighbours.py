"""Averages vectors over the graph of pairs: a user's over its items, an item's over its users."""

from collections.abc import Callable
from typing import Any

import numpy as np

import sparsefluid as fluid
from sparsefluid import layers

from ..._dataset._pairs import Pairs
from ..._models._towers import Vectors, run_alone, unit
from ..._reading._samples import Integers

_ROUND_TRIPS = 10
_LEAST_VARIANCE = 1e-5  # A variance below this share of the largest is rounding.


class Neighbours:
    """A pair counts by one over the square roots of its user's and its item's numbers of pairs."""

    def __init__(self, pairs: Pairs) -> None:
        by_item = np.argsort(pairs.item_numbers, kind="stable")
        self._of_users = pairs.item_numbers.astype(np.int64), pairs.offsets
        self._of_items = (
            pairs.user_numbers[by_item].astype(np.int64),
            np.r_[0, np.cumsum(pairs.item_counts)],
        )
        self._user_scales = _scales(np.diff(pairs.offsets))
        self._item_scales = _scales(pairs.item_counts)

    def for_users(self, items: Vectors) -> Vectors:
        return _sums(items * self._item_scales, self._of_users) * self._user_scales

    def for_items(self, users: Vectors) -> Vectors:
        return _sums(users * self._user_scales, self._of_items) * self._item_scales

    def starting_vectors(self, width: int, random: np.random.Generator) -> tuple[Vectors, Vectors]:
        """Returns users' and items' vectors that are alike for those that share partners.

        The method is subspace iteration. Each trip restores the rows' lengths, or else small
        islands of the graph would take all the directions.
        """
        items = random.standard_normal((len(self._item_scales), width), np.float32)
        for _ in range(_ROUND_TRIPS):
            items = _centred(self.for_items(_centred(self.for_users(items))))
            items = _whitened(unit(items) / self._item_scales)
        return unit(_centred(self.for_users(items))), unit(items)


def smoothed(vectors: Vectors, toward: Vectors, smoothing: float) -> Vectors:
    return unit(vectors + np.float32(smoothing) * toward) if smoothing else vectors


def _scales(counts: Integers) -> Vectors:
    return np.asarray(counts.clip(min=1) ** -0.5, np.float32)[:, None]


def _centred(vectors: Vectors) -> Vectors:
    return np.asarray(vectors - vectors.mean(axis=0))


def _whitened(vectors: Vectors) -> Vectors:
    variances, axes = np.linalg.eigh(_product(vectors, vectors, transpose_x=True).astype(float))
    shares = np.maximum(variances / (variances[-1] or 1), _LEAST_VARIANCE)
    return _product(vectors, (axes / np.sqrt(shares)).astype(np.float32))


def _product(x: Vectors, y: Vectors, transpose_x: bool = False) -> Vectors:
    """Multiplies matrices. NumPy's product would depend on its number of threads."""

    def build() -> fluid.Variable:
        return layers.matmul(fluid.data("x", x.shape), fluid.data("y", y.shape), transpose_x)

    return _run(build, {"x": x, "y": y})


def _sums(rows: Vectors, bags: tuple[Integers, Integers]) -> Vectors:
    def build() -> fluid.Variable:
        numbers = layers.data("numbers", [1], dtype="int64", lod_level=1)
        return layers.sequence_pool(layers.embedding(numbers, rows.shape, param_attr="rows"), "sum")

    return _run(build, {"numbers": bags, "rows": rows})


def _run(build: Callable[[], fluid.Variable], feed: dict[str, Any]) -> Vectors:
    with (
        fluid.program_guard(program := fluid.Program(), fluid.Program()),
        fluid.unique_name.guard(),
    ):
        result = build()
    return run_alone(program, feed, result)
