"""One version of a model that recommends."""

from collections.abc import Iterator
from typing import Any, NamedTuple, get_args

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

import sparsefluid as fluid
from sparsefluid._runtime._data import scope_with, served_recommender
from sparsefluid.features import MISSING

from .._dataset._entities import Entities, Kind, id_column
from .._dataset._pairs import Pairs
from .._dataset._rows import Mask
from .._errors import InputError, warn
from .._models._catalog import Catalog
from .._models._description import Description
from .._models._item_index import ItemIndex, metrics_beside_popular
from .._models._metrics import Metrics
from .._models._networks import TABLE
from .._models._towers import Vectors, serving
from .._reading._columns import shortened
from .._reading._recipe import Recipe, folded
from .._reading._samples import Integers, Numbers, Samples
from ._scorer import Place, Scorer, ThreadsExecutor

MOST_K = 10_000
_MOST_TO_NAME = 5
_NUMPY_INTEGERS = np.int64, np.int32, np.uint64, np.uint32
_ARROW_ARRAYS = pa.Array, pa.ChunkedArray
_KEYS_AT_ONCE = 1 << 20  # Of the items that users have.
# Past these, a search gains from all threads, and its results from being kept in arrays.
_MOST_QUICK_PRODUCTS, _MOST_QUICK_BYTES = 5 << 22, 64 << 10
_PRODUCTS_FOR_A_READ = 4  # Reading an item's number from memory takes as long as so many.
_MOST_QUICK_CANDIDATES = 1 << 12
_MOST_PLAIN_IDS = 1 << 10  # Arrow reads more of them faster than a loop does.
BYTES_OF_A_SCORE = 24  # In JSON.
_TYPES_OF_RESULTS = pa.large_string(), pa.int64(), pa.large_string(), pa.float32()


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
    ids: pa.Array  # All the candidates', so that an id is not copied each time that it is found.
    numbers: Integers  # Positions in `ids`.
    scores: Vectors

    def as_table(self, names: tuple[str, str], asked: pa.Array) -> pa.Table:
        owners = np.repeat(np.arange(len(asked)), np.diff(self.offsets))
        ranks = np.arange(len(owners)) - self.offsets[owners] + 1
        columns = [asked.take(owners), ranks, self.ids.take(self.numbers), self.scores]
        return pa.table(columns, [names[0], "rank", names[1], "score"])


class Listed(NamedTuple):
    """The best items of a few ids, with a list for each."""

    asked: list[str]
    items: list[list[str]]
    scores: Vectors  # Of one list after another.
    unknown: int  # How many of the ids asked about the model lacks.

    def as_table(self, names: tuple[str, str]) -> pa.Table:
        owners, ranks, items = list[str](), list[int](), list[str]()
        for asked, own in zip(self.asked, self.items, strict=True):
            owners += [asked] * len(own)
            ranks += range(1, len(own) + 1)
            items += own
        columns = list(map(pa.array, (owners, ranks, items, self.scores), _TYPES_OF_RESULTS))
        return pa.Table.from_arrays(columns, [names[0], "rank", names[1], "score"])


def require_good_k(k: object) -> int:
    if isinstance(k, bool) or not isinstance(k, int | np.integer) or not 1 <= k <= MOST_K:
        raise InputError(f"k must be an integer from 1 to {MOST_K:,}, not {k!r:.40}")
    return int(k)


class Recommender(Scorer):
    def __init__(
        self, description: Description, catalog: Catalog, table: fluid.core.Table, place: Place
    ) -> None:
        super().__init__(description, table)
        self._pairs, self._settings, self._place = catalog.pairs, description.towers, place
        self.users = Named(catalog.pairs.users, catalog.user_ids)
        self._counts, self._usual_count = np.append(catalog.counts, 0), catalog.usual_count
        self._has_features = len(description.recipe.features) > 2
        self._program = serving(self._settings, self._has_features)
        self._scope, self._executor = scope_with(TABLE, table), ThreadsExecutor(fluid.CPUPlace())
        # An older compact model lists the items that it has dropped.
        dropped = self._pairs.items.keys[~table.contains(self._pairs.items.keys)]
        kept = catalog.without(dropped) if len(dropped) > 0 else catalog
        packed = kept.packed(description)
        self._served = served_recommender(description.as_json(), packed, TABLE, table)
        items, vectors = Named(kept.pairs.items, kept.item_ids), self._served.item_vectors.numpy()
        index = ItemIndex(items.entities.keys, vectors, place)
        self.all_items = Candidates(items, index, items.ids[:0])
        self._longest_id = pc.max(pc.binary_length(items.ids)).as_py() or 0
        self._names_of_ids = {kind: _names_of_id(self.recipe, kind) for kind in get_args(Kind)}

    def find_quickly(self, kind: Kind, given: Any, k: int, items: Any = None) -> Listed | None:
        """Recommends to a few users, or finds what is similar to a few items, on this thread.

        Returns None unless `given` has a few plain ids and nothing else, none of which is an error.
        So must any `items` to choose among, and the model must have been trained on each.
        """
        among = [] if items is None else self._ids_in("item", items, _MOST_QUICK_CANDIDATES)
        if not isinstance(self._place, fluid.CPUPlace) or not (items is None or among):
            return None
        count, width = self.all_items.item_index.vectors.shape
        count, longest = len(among) or count, self._longest_id
        if among:
            if set(map(type, among)) != {str}:
                return None
            longest = max(map(len, among))
        most = min(
            _MOST_QUICK_PRODUCTS // max(count * width, 1) - _PRODUCTS_FOR_A_READ,
            _MOST_QUICK_BYTES // max(min(k, count) * (longest + BYTES_OF_A_SCORE), 1),
        )
        if not (ids := self._ids_in(kind, given, most)):
            return None
        found = self._served.find(kind == "user", ids, k, among)
        return None if found is None else Listed(ids, *found)

    def read_quickly(self, kind: Kind, given: Any) -> Named | None:
        """Reads what `find_quickly` takes, without the fixed cost of a `Reader`."""
        ids = self._ids_in(kind, given, _MOST_PLAIN_IDS)
        if not ids or (keys := self._served.keys(kind == "user", ids)) is None:
            return None
        return Named(Entities.plain(np.array(keys, np.int64)), pa.array(ids, pa.large_string()))

    def _ids_in(self, kind: Kind, given: Any, most: int) -> list[Any]:
        """Returns the entries of a short list or array, with each plain id as text, or else none.

        A list may also have dicts with only an id. C++ declines whatever is still not text.
        """
        is_list = type(given) in (list, tuple)
        if not (is_list or _is_array_of_ids(given)) or len(given) > most:
            return []
        if is_list and set(map(type, given)) == {str}:
            return list(given)
        if is_list:
            names = self._names_of_ids[kind]
            entries = [_only_id_in(it, names) if type(it) is dict else it for it in given]
        else:
            entries = given.to_pylist() if isinstance(given, _ARROW_ARRAYS) else given.tolist()
        return [str(entry) if _is_int64(entry) else entry for entry in entries]

    def candidates(self, items: Named) -> Candidates:
        """An item that is there twice counts once, and one of which nothing is known not at all."""
        keys, first = np.unique(items.entities.keys, return_index=True)
        known = items.take(first[keys != MISSING])
        if len(keys) < len(items.ids) and self._has_features:  # Each row's features count.
            known = Named(items.entities.distinct(), known.ids)
        is_blank, unknown = self.are_blank(known.entities), known.ids[:0]
        if is_blank.any():
            known, unknown = known.take(np.flatnonzero(~is_blank)), known.ids.filter(is_blank)
            blank = shortened(unknown.to_pylist(), _MOST_TO_NAME)
            warn(
                f"nothing is known of the items {blank}, so they are left out{self.advice('item')}"
            )
        return Candidates(known, self._index_of(known.entities), unknown)

    def are_blank(self, entities: Entities) -> Mask:
        """Whether the model knows neither the id nor any of the features."""
        is_blank = ~self.table.contains(entities.keys)
        new = np.flatnonzero(is_blank)
        if self._has_features and len(new) > 0:
            is_blank[new] = ~self._sums_of_features(entities.take(new)).any(axis=1)
        return is_blank

    def has_pairs(self, user_keys: Integers, item_keys: Integers) -> Mask:
        """Returns whether it was trained on each user with the item beside it."""
        pairs = self._pairs
        return pairs.has(pairs.users.numbers_of(user_keys), pairs.items.numbers_of(item_keys))

    def advice(self, kind: Kind) -> str:
        """Returns the end of a message about users or items of which nothing is known."""
        names = [it.name for it in self.recipe.columns if it.side == f"{kind} feature"]
        return f"; a new one needs a known value in {shortened(names)}" if names else ""

    def about_blank_users(self, blank: int, count: int) -> str:
        about = f"nothing is known of {blank:,} of the {count:,} users, who get popular items"
        return about + self.advice("user")

    def user_vectors(self, users: Entities) -> Vectors:
        """A score is the inner product of a user's vector and an item's."""
        return self._run(self._feeds("user", users), "user.vectors")

    def item_vectors(self, items: Entities) -> Vectors:
        return self._run(self._item_feeds(items), "item.vectors")

    def scores(self, cells: pa.RecordBatch, positions: list[int], samples: Samples) -> Numbers:
        users, items = (Entities.in_rows(samples, self.encoder, it) for it in ("user", "item"))
        return np.asarray(self._run(self._feeds("user", users) | self._item_feeds(items), "score"))

    def recommend(self, users: Entities, k: int, among: Candidates | None = None) -> Found:
        items, index, _ = among or self.all_items
        users, places = self._without_repeats(users)
        keys, queries = users.keys, self.user_vectors(users)
        parts = [
            index.search(queries[span], k, self._pairs.items_of(keys[span]))
            for span in spans(self._pairs.ranges_of(keys)[1], _KEYS_AT_ONCE)
        ]
        scores, found = (np.concatenate(its)[places] for its in zip(*parts, strict=True))
        return _named(items, scores, found)

    def similar(self, items: Entities, k: int) -> Found:
        """Finds the nearest items by the cosine. An item of which nothing is known has none."""
        others, index, _ = self.all_items
        queries = self._run(self._feeds("item", items), "similar.queries")
        scores, keys = index.search(queries, k, (items.keys, np.arange(len(items) + 1)))
        return _named(others, np.where(queries.any(axis=1, keepdims=True), scores, -np.inf), keys)

    def measure(self, pairs: Pairs) -> Metrics:
        """Measures the model on the pairs that are new to it, since it recommends no others.

        New items are candidates too, if they have features.
        """
        new = pairs.only(~pairs.are_in(self._pairs)).pruned()
        queries, users = self.user_vectors(new.users), new.users.keys
        (items, _), index, _ = self.all_items
        is_new = self._pairs.items.numbers_of(pairs.items.keys) < 0
        if len(more := np.flatnonzero(is_new & ~self.are_blank(pairs.items))) > 0:
            index = self._index_of(Entities.joined([items, pairs.items.take(more)]))
        return metrics_beside_popular(index, queries, self._pairs, users, new.items_of(users))

    def _without_repeats(self, users: Entities) -> tuple[Entities, Integers | slice]:
        """Also returns where each of the given users is among those that are left.

        A known user gets the same list each time, and any other has no items to leave out.
        """
        _, firsts, places = np.unique(users.keys, return_index=True, return_inverse=True)
        if len(firsts) == len(users):
            return users, slice(None)
        rows = np.where(self.table.contains(users.keys), firsts[places], np.arange(len(users)))
        kept, places = np.unique(rows, return_inverse=True)
        return users.take(kept), places

    def _index_of(self, items: Entities) -> ItemIndex:
        return ItemIndex(items.keys, self.item_vectors(items), self._place)

    def _run(self, feed: dict[str, Any], name: str) -> Vectors:
        found: Vectors = self._executor.run(self._program, feed, [name], scope=self._scope)[0]
        return found

    def _feeds(self, kind: Kind, entities: Entities) -> dict[str, Any]:
        if not self._has_features:
            return {kind: entities.keys}
        # The program would mask the sums of those that have a vector, so they are not computed.
        sums = np.zeros((len(entities), self._settings.width), np.float32)
        new = np.flatnonzero(entities.has_features)
        new = new[~self.table.lookup(entities.keys[new]).any(axis=1)]
        if len(new) > 0:
            sums[new] = self._sums_of_features(entities.take(new))
        return {kind: entities.keys, f"{kind}.sums": sums}

    def _item_feeds(self, items: Entities) -> dict[str, Any]:
        """A new item with some known feature is taken to be of the usual count."""
        feeds, numbers = self._feeds("item", items), self._pairs.items.numbers_of(items.keys)
        counts = self._counts[numbers]
        if self._has_features:
            counts[(numbers < 0) & feeds["item.sums"].any(axis=1)] = self._usual_count
        return feeds | {"item.counts": counts}

    def _sums_of_features(self, entities: Entities) -> Vectors:
        feed = {"user.features": entities.features, "user.factors": entities.factors}
        return self._run(feed, "user.sums")


def recommender_of(scorer: Scorer) -> Recommender:
    if not isinstance(scorer, Recommender):
        raise InputError("only a model that was trained with --task retrieval can recommend")
    return scorer


def spans(sizes: Integers, most: int) -> Iterator[slice]:
    """Yields one or more spans, each of sizes that add up to at most `most`, or of just one."""
    ends, begin = np.r_[0, np.cumsum(sizes)], 0
    while True:
        end = max(int(np.searchsorted(ends, ends[begin] + most, "right")) - 1, begin + 1)
        yield slice(begin, end)
        if (begin := end) >= len(sizes):
            return


def _names_of_id(recipe: Recipe, kind: Kind) -> set[str]:
    """Returns the usual names for that side's id, except one that may mean another column."""
    own = id_column(recipe, kind)
    others = {column.namespace for column in recipe.columns if column is not own}
    return {name for name in (kind, own.name) if folded(name) not in others}


def _only_id_in(entry: dict[Any, Any], names: set[str]) -> Any:
    return next(iter(entry.values())) if len(entry) == 1 and entry.keys() <= names else None


def _is_array_of_ids(given: Any) -> bool:
    """Whether it is a column of integers, text or objects, from Arrow, NumPy or pandas."""
    if isinstance(given, _ARROW_ARRAYS):
        return pa.types.is_integer(given.type) or given.type in (pa.string(), pa.large_string())
    kind = getattr(getattr(given, "dtype", None), "kind", None)
    return kind in ("i", "u", "U", "O") and given.ndim == 1 and hasattr(given, "tolist")


def _is_int64(entry: object) -> bool:
    return (type(entry) is int and abs(entry) < 1 << 63) or isinstance(entry, _NUMPY_INTEGERS)


def _named(items: Named, scores: Vectors, keys: Integers) -> Found:
    is_item = scores > -np.inf
    numbers = items.entities.numbers_of(keys[is_item])
    return Found(np.r_[0, np.cumsum(is_item.sum(axis=1))], items.ids, numbers, scores[is_item])
