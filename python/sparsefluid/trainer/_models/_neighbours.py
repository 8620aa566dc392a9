"""Averages vectors over the graph of pairs: a user's over its items, an item's over its users."""

import numpy as np

import sparsefluid as fluid
from sparsefluid import layers

from .._dataset._pairs import Pairs
from .._reading._samples import Integers
from ._towers import Vectors, unit

_ROUND_TRIPS = 4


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
        """The users' and the items'. They are random, but alike for those that share partners."""
        items = random.standard_normal((len(self._item_scales), width), np.float32)
        for _ in range(_ROUND_TRIPS):
            users = _centred(self.for_users(items))
            items = _centred(self.for_items(users))
        return unit(users), unit(items)


def smoothed(vectors: Vectors, toward: Vectors, smoothing: float) -> Vectors:
    return unit(vectors + np.float32(smoothing) * toward) if smoothing else vectors


def _scales(counts: Integers) -> Vectors:
    return np.asarray(counts.clip(min=1) ** -0.5, np.float32)[:, None]


def _centred(vectors: Vectors) -> Vectors:
    return np.asarray(vectors - vectors.mean(axis=0))


def _sums(rows: Vectors, bags: tuple[Integers, Integers]) -> Vectors:
    program, scope, place = fluid.Program(), fluid.Scope(), fluid.CPUPlace()
    with fluid.program_guard(program, fluid.Program()), fluid.unique_name.guard():
        numbers = layers.data("numbers", [1], dtype="int64", lod_level=1)
        sums = layers.sequence_pool(layers.embedding(numbers, rows.shape, param_attr="rows"), "sum")
    scope.var("rows").get_tensor().set(rows, place)
    found: Vectors = fluid.Executor(place).run(program, {"numbers": bags}, [sums], scope=scope)[0]
    return found
