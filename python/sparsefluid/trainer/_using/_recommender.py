"""One version of a model that recommends."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import pyarrow as pa

import sparsefluid as fluid

from .._dataset._entities import Entities, Kind
from .._dataset._pairs import Pairs
from .._dataset._rows import Mask
from .._errors import InputError, warn
from .._models._catalog import Catalog
from .._models._description import Description
from .._models._item_index import (
    ItemIndex,
    as_candidates,
    as_queries,
    metrics_beside_popular,
)
from .._models._metrics import Metrics
from .._models._towers import Vectors, unit
from .._reading._columns import shortened
from .._reading._samples import Integers, Numbers, offsets_and_items
from ._scorer import Place

MOST_K = 10_000
_MOST_TO_NAME = 5
_NUMBERS_AT_ONCE = 1 << 20  # Of features' rows, or of the keys of the items that users have.


class Named(NamedTuple):
    """Users or items, with the text of their ids."""

    entities: Entities
    ids: pa.Array

    def take(self, numbers: Integers) -> "Named":
        return Named(self.entities.take(numbers), self.ids.take(numbers))


class Candidates(NamedTuple):
    items: Named  # Distinct, and in the order of their keys.
    item_index: ItemIndex
    unknown: pa.Array  # The ids of those that were given too, but of which nothing is known.


class Found(NamedTuple):
    """The best items of one query after another."""

    offsets: Integers
    ids: pa.Array  # Of all candidates, so that one that is found often is not copied as often.
    numbers: Integers  # Among those ids.
    scores: Vectors

    def as_table(self, names: tuple[str, str], asked: pa.Array) -> pa.Table:
        owners = np.repeat(np.arange(len(asked)), np.diff(self.offsets))
        ranks = np.arange(len(owners)) - self.offsets[owners] + 1
        columns = [asked.take(owners), ranks, self.ids.take(self.numbers), self.scores]
        return pa.table(columns, [names[0], "rank", names[1], "score"])


def require_good_k(k: object) -> int:
    if isinstance(k, bool) or not isinstance(k, int | np.integer) or not 1 <= k <= MOST_K:
        raise InputError(f"k must be an integer from 1 to {MOST_K:,}, not {k!r:.40}")
    return int(k)


class Recommender:
    """It never changes, so any number of threads may use one."""

    def __init__(
        self, description: Description, catalog: Catalog, table: fluid.core.Table, place: Place
    ) -> None:
        self.description, self.table, self._place = description, table, place
        self._pairs, self._settings = catalog.pairs, description.towers
        self.users = Named(catalog.pairs.users, catalog.user_ids)
        self._counts, self._usual_count = np.append(catalog.counts, 0), catalog.usual_count
        # An older compact model lists the items that it has dropped.
        kept = np.flatnonzero(table.contains(self._pairs.items.keys))
        items = Named(self._pairs.items, catalog.item_ids).take(kept)
        self.all_items = Candidates(items, self._index_of(items.entities), items.ids[:0])

    def candidates(self, items: Named) -> Candidates:
        """An item that is there twice counts once, and one of which nothing is known not at all."""
        entities = items.entities.distinct()
        keys, first = np.unique(items.entities.keys, return_index=True)
        ids = items.ids.take(first[np.searchsorted(keys, entities.keys)])
        is_blank = self.are_blank(entities)
        if is_blank.any():
            blank = shortened(ids.filter(is_blank).to_pylist(), _MOST_TO_NAME)
            warn(
                f"nothing is known of the items {blank}, so they are left out{self.advice('item')}"
            )
        known = Named(entities, ids).take(np.flatnonzero(~is_blank))
        return Candidates(known, self._index_of(known.entities), ids.filter(is_blank))

    def are_blank(self, entities: Entities) -> Mask:
        """Whether the model knows neither the id nor any of the features."""
        is_blank = ~self.table.contains(entities.keys)
        new = np.flatnonzero(is_blank)
        is_blank[new] = np.count_nonzero(self._unit_vectors(entities.take(new)), axis=1) == 0
        return is_blank

    def has_pairs(self, user_keys: Integers, item_keys: Integers) -> Mask:
        """Returns whether it was trained on each user with the item beside it."""
        pairs = self._pairs
        return pairs.has(pairs.users.numbers_of(user_keys), pairs.items.numbers_of(item_keys))

    def advice(self, kind: Kind) -> str:
        """The end of a message about blank ones."""
        names = [it.name for it in self.description.recipe.columns if it.side == f"{kind} feature"]
        return f"; a new one needs a known value in {shortened(names)}" * bool(names)

    def about_blank_users(self, blank: int, count: int) -> str:
        about = f"nothing is known of {blank:,} of the {count:,} users, who get popular items"
        return about + self.advice("user")

    def user_vectors(self, users: Entities) -> Vectors:
        """Their inner products with the items' are the scores."""
        return as_queries(self._unit_vectors(users), self._settings)

    def item_vectors(self, items: Entities) -> Vectors:
        vectors, numbers = self._unit_vectors(items), self._pairs.items.numbers_of(items.keys)
        is_new = (numbers < 0) & vectors.any(axis=1)
        counts = np.where(is_new, self._usual_count, self._counts[numbers])
        return as_candidates(vectors, counts, self._settings)

    def scores(self, users: Entities, items: Entities) -> Numbers:
        """Of each user and the item beside it."""
        both = self.user_vectors(users), self.item_vectors(items)
        return np.asarray(np.einsum("ij,ij->i", *both, dtype=np.float64))

    def recommend(self, users: Entities, k: int, among: Candidates | None = None) -> Found:
        items, index, _ = among or self.all_items
        # A known user gets the same list each time, and any other has no items to leave out.
        rows = np.where(self.table.contains(users.keys), -1, np.arange(len(users)))
        _, firsts, places = np.unique(
            np.c_[rows, users.keys], return_index=True, return_inverse=True, axis=0
        )
        keys, queries = users.keys[firsts], self.user_vectors(users.take(firsts))
        parts = [
            index.search(queries[span], k, self._pairs.items_of(keys[span]))
            for span in spans(self._pairs.ranges_of(keys)[1], _NUMBERS_AT_ONCE)
        ]
        scores, found = (np.concatenate(its)[places.ravel()] for its in zip(*parts, strict=True))
        return _named(items, scores, found)

    def similar(self, items: Entities, k: int) -> Found:
        """By the cosine. An item of which nothing is known has none."""
        vectors, (others, index, _) = self._unit_vectors(items), self.all_items
        queries = np.pad(vectors, [(0, 0), (0, 1)])
        scores, keys = index.search(queries, k, (items.keys, np.arange(len(items) + 1)))
        return _named(others, np.where(vectors.any(axis=1, keepdims=True), scores, -np.inf), keys)

    def measure(self, pairs: Pairs) -> Metrics:
        """On those that are new to it, since it recommends no others.

        Their new items are candidates too, if they have features.
        """
        new = pairs.only(~pairs.are_in(self._pairs)).pruned()
        queries, users = self.user_vectors(new.users), new.users.keys
        (items, _), index, _ = self.all_items
        is_new = self._pairs.items.numbers_of(pairs.items.keys) < 0
        if len(more := np.flatnonzero(is_new & ~self.are_blank(pairs.items))) > 0:
            index = self._index_of(Entities.joined([items, pairs.items.take(more)]))
        return metrics_beside_popular(index, queries, self._pairs, users, new.items_of(users))

    def _index_of(self, items: Entities) -> ItemIndex:
        return ItemIndex(items.keys, self.item_vectors(items), self._place)

    def _unit_vectors(self, entities: Entities) -> Vectors:
        """What was learnt for a known id. Any other has only its features."""
        vectors = self.table.lookup(entities.keys)
        new = np.flatnonzero(entities.has_features & ~vectors.any(axis=1))
        if len(new) > 0:
            vectors[new] = unit(self._sums_of_features(entities.take(new)))
        return vectors

    def _sums_of_features(self, entities: Entities) -> Vectors:
        """Requires that each has some. It holds only a bounded number of their rows at a time."""
        offsets, keys = offsets_and_items(entities.features)
        factors, width = offsets_and_items(entities.factors)[1], self._settings.width
        sums, most = np.zeros((len(entities), width), np.float32), _NUMBERS_AT_ONCE // width
        for span in spans(np.diff(offsets), most):
            begin, end = offsets[span.start], offsets[span.stop]
            for at in range(begin, end, most):  # Only a span of one entity has several parts.
                part = slice(at, min(at + most, end))
                rows = self.table.lookup(keys[part]) * factors[part, None]
                sums[span] += np.add.reduceat(rows, offsets[span] - begin)
        return sums


def spans(sizes: Integers, most: int) -> Iterator[slice]:
    """Yields at least one. Each has sizes that add up to at most `most`, or else has just one."""
    ends, begin = np.r_[0, np.cumsum(sizes)], 0
    while True:
        end = max(int(np.searchsorted(ends, ends[begin] + most, "right")) - 1, begin + 1)
        yield slice(begin, end)
        if (begin := end) >= len(sizes):
            return


def _named(items: Named, scores: Vectors, keys: Integers) -> Found:
    is_item = scores > -np.inf
    numbers = items.entities.numbers_of(keys[is_item])
    return Found(np.r_[0, np.cumsum(is_item.sum(axis=1))], items.ids, numbers, scores[is_item])
