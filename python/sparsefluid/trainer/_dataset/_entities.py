"""The users or the items of a model that recommends, each with its features."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, TypeAlias

import numpy as np
import numpy.typing as npt
import pyarrow as pa

from sparsefluid.features import MISSING

from .._reading._recipe import Column, Recipe
from .._reading._samples import Encoder, Integers, Samples, as_lists, count_of, offsets_and_items

Kind: TypeAlias = Literal["user", "item"]


def id_column(recipe: Recipe, kind: Kind) -> Column:
    return next(column for column in recipe.columns if column.side == kind)


def ids_in(samples: Samples, recipe: Recipe, kind: Kind) -> Integers:
    ids: Integers = samples["ids"][:, recipe.in_order("id").index(id_column(recipe, kind))]
    return ids


@dataclass(frozen=True)
class Entities:
    keys: Integers
    # For each, the keys of all its features, and what their rows are multiplied by.
    features: pa.LargeListArray
    factors: pa.LargeListArray

    def __len__(self) -> int:
        return len(self.keys)

    @staticmethod
    def plain(keys: Integers) -> "Entities":
        """With no features."""
        offsets = np.zeros(len(keys) + 1, np.int64)
        return Entities(keys, *(as_lists(offsets, np.empty(0, it)) for it in ("int64", "float32")))

    @staticmethod
    def in_rows(samples: Samples, encoder: Encoder, kind: Kind) -> "Entities":
        """One for each row."""
        recipe, rows, side = encoder.recipe, np.arange(count_of(samples)), f"{kind} feature"
        feeds, parts = encoder.feeds(encoder.bucketed(samples), rows), []
        for column in (column for column in recipe.singles if column.side == side):
            first = recipe.field_of(column.namespace)
            for keys in feeds["keys"][:, first : first + column.width].T:
                present = np.flatnonzero(keys != MISSING)
                parts.append((present, keys[present], np.ones(len(present))))
        for name in (f"bag.{at}" for at, bag in enumerate(recipe.bags) if bag.side == side):
            offsets, keys = offsets_and_items(samples[name])
            owners = np.repeat(rows, lengths := np.diff(offsets))
            parts.append((owners, keys, lengths[owners] ** -0.5))
        if not parts:
            return Entities.plain(ids_in(samples, recipe, kind))
        owners, keys, factors = map(np.concatenate, zip(*parts, strict=True))
        order = np.argsort(owners, kind="stable")
        offsets = np.searchsorted(owners[order], np.arange(len(rows) + 1))
        lists = (as_lists(offsets, it[order]) for it in (keys, factors.astype(np.float32)))
        return Entities(ids_in(samples, recipe, kind), *lists)

    @staticmethod
    def joined(parts: Sequence["Entities"]) -> "Entities":
        return Entities(
            np.concatenate([part.keys for part in parts]),
            pa.concat_arrays([part.features for part in parts]),
            pa.concat_arrays([part.factors for part in parts]),
        )

    @property
    def has_features(self) -> npt.NDArray[np.bool_]:
        return np.diff(np.from_dlpack(self.features.offsets)) > 0

    def distinct(self) -> "Entities":
        """In the order of the keys. Each has the features of its last row that has any."""
        order = np.lexsort([self.has_features, self.keys])
        keys = self.keys[order]
        return self.take(order[np.r_[keys[1:] != keys[:-1], True][: len(keys)] & (keys != MISSING)])

    def take(self, numbers: Integers) -> "Entities":
        return Entities(self.keys[numbers], self.features.take(numbers), self.factors.take(numbers))

    def numbers_of(self, keys: Integers) -> Integers:
        """Requires distinct ones. Gives -1 for a key that is not among them."""
        if len(self) == 0:
            return np.full(len(keys), -1)
        found = np.searchsorted(self.keys, keys).clip(max=len(self) - 1)
        return np.where(self.keys[found] == keys, found, -1)
