"""The users or the items of a model that recommends, each with its features."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal, NamedTuple, TypeAlias

import numpy as np
import numpy.typing as npt
import pyarrow as pa
import pyarrow.compute as pc

from sparsefluid.features import MISSING, bucket_keys

from .._reading._recipe import Column, Recipe
from .._reading._samples import Encoder, Integers, Samples, as_lists, count_of, offsets_and_items

Kind: TypeAlias = Literal["user", "item"]

_Mask: TypeAlias = npt.NDArray[np.bool_]


def id_column(recipe: Recipe, kind: Kind) -> Column:
    return next(column for column in recipe.columns if column.side == kind)


def ids_in(samples: Samples, recipe: Recipe, kind: Kind) -> Integers:
    ids: Integers = samples["ids"][:, recipe.in_order("id").index(id_column(recipe, kind))]
    return ids


class _Features(NamedTuple):
    """The features of some entities, in flat arrays with an entry for each."""

    owners: npt.NDArray[np.integer]
    keys: Integers
    factors: npt.NDArray[np.float32]
    fields: npt.NDArray[np.int32]

    @staticmethod
    def joined(parts: Sequence["_Features"]) -> "_Features":
        return _Features(*map(np.concatenate, zip(*parts, strict=True)))

    def only(self, chosen: npt.NDArray[Any]) -> "_Features":
        return _Features(*(values[chosen] for values in self))

    def owned_fields(self) -> Integers:
        """Returns a number that two features share if they have one owner and one field."""
        return self.owners.astype(np.int64) << 32 | self.fields

    def merged(self) -> "_Features":
        """Leaves each owner's features once, and weighs those of a field as the ids of a bag."""
        order = np.lexsort([self.keys, self.owners])
        is_first = np.ones(len(order), bool)
        is_first[1:] = (np.diff(self.keys[order]) != 0) | (np.diff(self.owners[order]) != 0)
        distinct = self.only(order[is_first])
        _, bags, sizes = np.unique(distinct.owned_fields(), return_inverse=True, return_counts=True)
        return distinct._replace(factors=(sizes**-0.5).astype(np.float32)[bags])


@dataclass(frozen=True)
class Entities:
    keys: Integers
    # For each, the keys of all its features, and what their rows are multiplied by.
    features: pa.LargeListArray
    factors: pa.LargeListArray
    # Each feature's field: its column, or its position in a list of numbers. A saved model does not
    # keep them, and `with_fields` finds them again.
    fields: pa.LargeListArray

    def __len__(self) -> int:
        return len(self.keys)

    @staticmethod
    def plain(keys: Integers) -> "Entities":
        """Returns entities that have no features."""
        offsets, kinds = np.zeros(len(keys) + 1, np.int64), ("int64", "float32", "int32")
        return Entities(keys, *(as_lists(offsets, np.empty(0, kind)) for kind in kinds))

    @staticmethod
    def in_rows(samples: Samples, encoder: Encoder, kind: Kind) -> "Entities":
        """Returns one for each row."""
        recipe, rows, side = encoder.recipe, np.arange(count_of(samples)), f"{kind} feature"
        feeds, parts = encoder.feeds(encoder.bucketed(samples), rows), []

        def add(field: int, keys: Integers, lengths: npt.NDArray[Any]) -> None:
            factors = (lengths.clip(min=1) ** -0.5).astype(np.float32)
            own = rows.astype(np.int32).repeat(lengths), keys, factors.repeat(lengths)
            parts.append(_Features(*own, np.full(len(keys), field, np.int32)))

        for column in (column for column in recipe.singles if column.side == side):
            first = recipe.field_of(column.namespace)
            for field in range(first, first + column.width):
                is_present = feeds["keys"][:, field] != MISSING
                add(field, feeds["keys"][is_present, field], is_present.astype(np.int64))
        for at in (at for at, bag in enumerate(recipe.bags) if bag.side == side):
            offsets, keys = offsets_and_items(samples[f"bag.{at}"])
            add(recipe.key_count + at, keys, np.diff(offsets))
        own_keys = ids_in(samples, recipe, kind)
        return _having(own_keys, _Features.joined(parts)) if parts else Entities.plain(own_keys)

    @staticmethod
    def joined(parts: Sequence["Entities"]) -> "Entities":
        lists = zip(*((part.features, part.factors, part.fields) for part in parts), strict=True)
        return Entities(np.concatenate([it.keys for it in parts]), *map(pa.concat_arrays, lists))

    @property
    def has_features(self) -> _Mask:
        return np.diff(np.from_dlpack(self.features.offsets)) > 0

    def distinct(self) -> "Entities":
        """Returns each once, in the order of the keys, with the features of all its rows."""
        keys = np.unique(self.keys)
        distinct = Entities.plain(keys[keys != MISSING])
        rows = np.flatnonzero(self.has_features & (self.keys != MISSING))
        numbers, features = distinct.numbers_of(self.keys[rows]), self.take(rows)._flat()
        features = features._replace(owners=numbers[features.owners])
        has_several = (np.bincount(numbers) > 1)[features.owners]
        parts = features.only(~has_several), features.only(has_several).merged()
        return _having(distinct.keys, _Features.joined(parts))

    def with_later(self, later: "Entities") -> "Entities":
        """Requires distinct ones. Where `later` has values in a field, they replace the earlier."""
        own, theirs = self._flat(), later._flat()
        theirs = theirs._replace(owners=self.numbers_of(later.keys)[theirs.owners])
        kept = own.only(~np.isin(own.owned_fields(), theirs.owned_fields()))
        return Entities.joined([_having(self.keys, kept), later]).distinct()

    def with_fields(self, recipe: Recipe, ids: Iterable[pa.RecordBatch]) -> "Entities":
        """Finds the fields of a saved model's features, from the batches of its ids.parquet."""
        offsets, keys = offsets_and_items(self.features)
        fields = np.zeros(len(keys), np.int32)
        for field, own_keys in _keys_by_field(recipe, ids) if len(keys) > 0 else ():
            fields[np.isin(keys, own_keys)] = field
        return replace(self, fields=as_lists(offsets, fields))

    def without_features(self, dropped: Integers) -> "Entities":
        """The other features keep their factors, so that no vector changes."""
        features = self._flat()
        return _having(self.keys, features.only(~np.isin(features.keys, dropped)))

    def take(self, numbers: Integers) -> "Entities":
        lists = self.features, self.factors, self.fields
        return Entities(self.keys[numbers], *(its.take(numbers) for its in lists))

    def numbers_of(self, keys: Integers) -> Integers:
        """Requires distinct ones. Gives -1 for a key that is not among them."""
        if len(self) == 0:
            return np.full(len(keys), -1)
        found = np.searchsorted(self.keys, keys).clip(max=len(self) - 1)
        return np.where(self.keys[found] == keys, found, -1)

    def _flat(self) -> _Features:
        owners = np.repeat(np.arange(len(self)), np.diff(np.from_dlpack(self.features.offsets)))
        lists = self.features, self.factors, self.fields
        return _Features(owners, *(offsets_and_items(its)[1] for its in lists))


def _having(keys: Integers, features: _Features) -> Entities:
    order = np.argsort(features.owners, kind="stable")
    offsets = np.r_[0, np.cumsum(np.bincount(features.owners, minlength=len(keys)))]
    return Entities(keys, *(as_lists(offsets, values[order]) for values in features[1:]))


def _keys_by_field(recipe: Recipe, ids: Iterable[pa.RecordBatch]) -> list[tuple[int, Integers]]:
    found, of_ids = [], {bag.namespace: recipe.key_count + at for at, bag in enumerate(recipe.bags)}
    for column in (column for column in recipe.singles if column.side not in ("user", "item")):
        first = recipe.field_of(column.namespace)
        if column.role == "id":
            of_ids[column.namespace] = first
            continue
        lists = [(f"[{at}]", edges) for at, edges in enumerate(column.position_edges)]
        for field, (position, edges) in enumerate(lists or [("", column.edges)], first):
            found.append(
                (field, bucket_keys(column.namespace + position, [-np.inf, *edges], edges))
            )
    for batch, (namespace, field) in ((batch, it) for batch in ids for it in of_ids.items()):
        keys = batch["key"].filter(pc.equal(batch["namespace"], namespace)).to_numpy()
        found += [(field, keys)] if len(keys) > 0 else []
    return found
