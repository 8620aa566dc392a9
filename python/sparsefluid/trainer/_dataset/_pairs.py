"""Who has which items. Unlike rows, all of it is in memory."""

import functools
from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import numpy.typing as npt

import sparsefluid as fluid

from .._reading._samples import Encoder, Integers, Samples, as_arrow, weights_of
from ._entities import Entities
from ._rows import Mask

_BLOCKS_BETWEEN_MERGES = 64


@dataclass(frozen=True)
class Pairs:
    """Each is there once, and they are in the order of their users and then of their items."""

    users: Entities
    items: Entities
    user_numbers: npt.NDArray[np.int32]
    item_numbers: npt.NDArray[np.int32]
    weights: npt.NDArray[np.float32]  # The sum of its rows'.

    def __len__(self) -> int:
        return len(self.weights)

    @staticmethod
    def read(blocks: Iterable[Samples], encoder: Encoder) -> "Pairs":
        """A row that lacks its user or its item makes no pair, but the other one is known."""
        users, items = ([Entities.plain(np.empty(0, np.int64))] for _ in range(2))
        parts = [(users[0].keys, items[0].keys, np.empty(0, np.float32))]
        for block in blocks:
            user, item = (Entities.in_rows(block, encoder, kind) for kind in ("user", "item"))
            weights = weights_of(block).clip(max=1e30).astype(np.float32)
            parts.append((user.keys.copy(), item.keys.copy(), weights))
            for found, new in ((users, user), (items, item)):
                found.append(new.distinct())
                if len(found) > _BLOCKS_BETWEEN_MERGES:
                    found[:] = [Entities.joined(found).distinct()]
        user, item = (Entities.joined(found).distinct() for found in (users, items))
        user_keys, item_keys, weights = map(np.concatenate, zip(*parts, strict=True))
        return _distinct(user, item, user_keys, item_keys, weights, np.add)

    @functools.cached_property
    def offsets(self) -> Integers:
        """Returns where each user's pairs start, and where the last user's end."""
        return np.searchsorted(self.user_numbers, np.arange(len(self.users) + 1))

    @functools.cached_property
    def item_counts(self) -> Integers:
        return np.bincount(self.item_numbers, minlength=len(self.items))

    def with_later(self, later: "Pairs") -> "Pairs":
        """One that both have keeps its larger weight, so adding the same again changes nothing."""
        users, items = self.users.with_later(later.users), self.items.with_later(later.items)
        both: list[Any] = [self._by_key(), later._by_key()]
        user_keys, item_keys, weights = map(np.concatenate, zip(*both, strict=True))
        return _distinct(users, items, user_keys, item_keys, weights, np.maximum)

    def only(self, is_kept: Mask) -> "Pairs":
        """With all the users and items still."""
        arrays = ("user_numbers", "item_numbers", "weights")
        return replace(self, **{name: getattr(self, name)[is_kept] for name in arrays})

    def pruned(self) -> "Pairs":
        """Without the users and items that have none."""
        users = self.users.take(np.flatnonzero(np.diff(self.offsets)))
        items = self.items.take(np.flatnonzero(self.item_counts))
        return _distinct(users, items, *self._by_key(), combine=np.add)

    def without(self, dropped: Integers) -> "Pairs":
        """Leaves out the users, items and features that have those keys, and their pairs."""
        users, items = (
            its.take(np.flatnonzero(~np.isin(its.keys, dropped))).without_features(dropped)
            for its in (self.users, self.items)
        )
        return _distinct(users, items, *self._by_key(), combine=np.add)

    def are_in(self, other: "Pairs") -> Mask:
        users = other.users.numbers_of(self.users.keys)[self.user_numbers]
        items = other.items.numbers_of(self.items.keys)[self.item_numbers]
        return other.has(users, items)

    def has(self, user_numbers: Integers, item_numbers: Integers) -> Mask:
        """Returns whether each user has the item beside it. An unknown one has the number -1."""
        own = np.append(_codes(self.user_numbers, self.item_numbers), np.iinfo(np.int64).max)
        asked = _codes(user_numbers, item_numbers)
        return np.asarray(own[np.searchsorted(own, asked)] == asked)

    def seeded_tenth(self, seed: int) -> Mask:
        """It depends only on each pair's keys."""
        users, items, _ = self._by_key()
        hashes = fluid.hash_keys(f"held out {seed}", as_arrow(users ^ items))
        return np.asarray(hashes % 10 == 0)

    def items_of(self, user_keys: Integers) -> tuple[Integers, Integers]:
        """Returns the keys of those users' items, and their offsets. An unknown user has none."""
        begins, lengths = self.ranges_of(user_keys)
        offsets = np.r_[0, np.cumsum(lengths)]
        places = np.arange(offsets[-1]) + np.repeat(begins - offsets[:-1], lengths)
        return self.items.keys[self.item_numbers[places]], offsets

    def ranges_of(self, user_keys: Integers) -> tuple[Integers, Integers]:
        """Returns where each of those users' pairs start, and how many it has."""
        numbers = self.users.numbers_of(user_keys)
        begins = self.offsets[numbers]
        return begins, np.where(numbers < 0, 0, self.offsets[numbers + 1] - begins)

    def _by_key(self) -> tuple[Integers, Integers, npt.NDArray[np.float32]]:
        return self.users.keys[self.user_numbers], self.items.keys[self.item_numbers], self.weights


def _codes(users: npt.NDArray[np.integer], items: npt.NDArray[np.integer]) -> Integers:
    return users.astype(np.int64) << 32 | items


def _distinct(
    users: Entities,
    items: Entities,
    user_keys: Integers,
    item_keys: Integers,
    weights: npt.NDArray[np.float32],
    combine: np.ufunc,
) -> Pairs:
    codes = _codes(users.numbers_of(user_keys), items.numbers_of(item_keys))
    order = np.argsort(codes, kind="stable")[np.count_nonzero(codes < 0) :]
    starts = np.flatnonzero(np.diff(codes := codes[order], prepend=-1))
    numbers = (codes[starts] >> 32).astype(np.int32), codes[starts].astype(np.int32)
    return Pairs(users, items, *numbers, combine.reduceat(weights[order], starts))
