"""Remembers the text behind each key and how often it occurs, for `export` and `compact`."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from itertools import chain
from pathlib import Path
from typing import TypeAlias

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from sparsefluid._runtime._data import NewIds

from .._reading._reader import Encoded
from .._reading._recipe import Recipe
from .._reading._samples import Encoder, Integers, Samples, as_arrow
from ._store import Store

Ids: TypeAlias = Callable[[], Iterator[pa.RecordBatch]]  # Reads a model's ids.parquet.

_SCHEMA = pa.schema({"namespace": pa.string(), "key": pa.int64(), "id": pa.large_string()})
_ARRAYS = "new.columns", "new.keys", "new.offsets", "new.text"
_COUNTS = "counted.keys", "counted.counts"
_LAST_COUNTS = "last.keys", "last.counts"
_LAST_COUNTED = b"last_counted"
_ROWS_IN_A_GROUP = 1 << 18


class IdFinder:
    """It remembers recent keys, and so leaves out most repeats."""

    def __init__(self, encoder: Encoder) -> None:
        self._encoder, self._new = encoder, NewIds()

    def new_in(self, chunk: Encoded) -> Samples:
        """Arrays to store in the chunk's piece."""
        found = self._new.find(self._encoder.native, chunk.read)
        return dict(zip(_ARRAYS + _COUNTS, found, strict=True))

    def finish(self, store: Store) -> None:
        """Adds the counts that it still holds to the last piece."""
        if store.pieces:
            counts = dict(zip(_LAST_COUNTS, self._new.forget_all(), strict=True))
            store.pieces[-1].extents.update(store.write(counts))


def _ids_in(store: Store, recipe: Recipe) -> Iterator[pa.RecordBatch]:
    spaces = [column.namespace.encode() for column in recipe.columns]
    ends = np.cumsum([0, *map(len, spaces)], dtype=np.int32)
    names = pa.StringArray.from_buffers(len(spaces), *map(pa.py_buffer, (ends, b"".join(spaces))))
    for piece in store.pieces:
        if found := store.read(piece, _ARRAYS):
            columns, keys, *text = found.values()
            ids = pa.LargeStringArray.from_buffers(len(keys), *map(pa.py_buffer, text))
            arrays = [names.take(as_arrow(columns)), as_arrow(keys), ids]
            yield pa.RecordBatch.from_arrays(arrays, schema=_SCHEMA)


@dataclass(frozen=True)
class Vocabulary:
    """A run's ids: those of the model that it started from, and those in its store."""

    earlier: Ids | None
    store: Store
    digest: bytes  # Of the run's rows, if they can be read again. Otherwise empty.


def save_ids(path: Path, vocabulary: Vocabulary, recipe: Recipe, sorted_keys: Integers) -> None:
    """Writes the ids of those keys, each where it first occurs, and their counts."""
    earlier, store = vocabulary.earlier, vocabulary.store
    is_wanted, counts = np.ones(len(sorted_keys), bool), _counts_of(sorted_keys, vocabulary)
    schema = _SCHEMA if counts is None else _SCHEMA.append(pa.field("count", pa.int64()))
    schema = schema.with_metadata({_LAST_COUNTED: vocabulary.digest})
    old = (batch.select(_SCHEMA.names) for batch in (earlier() if earlier else ()))
    with pq.ParquetWriter(
        path, schema, use_dictionary=["namespace"], write_statistics=False
    ) as writer:
        for group in _groups(chain(old, _ids_in(store, recipe))) if len(sorted_keys) else ():
            keys = np.from_dlpack(group["key"])
            order = np.argsort(keys)
            keys = keys[order]
            starts = np.flatnonzero(np.r_[True, keys[1:] != keys[:-1]])
            keys, first = keys[starts], np.minimum.reduceat(order, starts)
            at = np.searchsorted(sorted_keys, keys).clip(max=len(sorted_keys) - 1)
            is_kept = (sorted_keys[at] == keys) & is_wanted[at]
            is_wanted[at[is_kept]] = False
            places = np.full(len(group), -1)
            places[first[is_kept]] = at[is_kept]
            kept = group.take(as_arrow(rows := np.flatnonzero(places >= 0)))
            if counts is not None:
                kept = kept.append_column("count", as_arrow(counts[places[rows]]))
            writer.write_batch(kept)


def _counts_of(sorted_keys: Integers, vocabulary: Vocabulary) -> Integers | None:
    """None if the earlier model has no counts to add to."""
    totals = np.zeros(len(sorted_keys), np.int64)

    def add(keys: Integers, counts: Integers) -> None:
        if len(sorted_keys) > 0:
            order = np.argsort(keys)
            at = np.searchsorted(sorted_keys, keys[order]).clip(max=len(sorted_keys) - 1)
            np.add.at(
                totals, at, (counts[order] * (sorted_keys[at] == keys[order])).astype(np.int64)
            )

    store, last_counted = vocabulary.store, None
    for batch in vocabulary.earlier() if vocabulary.earlier else ():
        last_counted = (batch.schema.metadata or {}).get(_LAST_COUNTED)
        if "count" not in batch.column_names:
            return None
        add(batch["key"].to_numpy(), batch["count"].to_numpy())
    if last_counted and last_counted == vocabulary.digest:
        return totals  # As when a run that replaced the model that it started from is resumed.
    for piece in store.pieces:
        for names in (_COUNTS, _LAST_COUNTS):
            if found := store.read(piece, names):
                add(*found.values())
    return totals


def _groups(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
    group, rows = [], 0
    for batch in batches:
        group.append(batch)
        if (rows := rows + len(batch)) >= _ROWS_IN_A_GROUP:
            yield pa.concat_batches(group)
            group, rows = [], 0
    if rows > 0:
        yield pa.concat_batches(group)
