"""Remembers the text behind each key, so that vectors can be exported beside their ids."""

from collections.abc import Iterable, Iterator
from itertools import chain
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from sparsefluid._runtime._data import NewIds

from .._reading._reader import Encoded
from .._reading._recipe import Recipe
from .._reading._samples import Encoder, Integers, Samples, as_arrow
from ._store import Store

_SCHEMA = pa.schema({"namespace": pa.string(), "key": pa.int64(), "id": pa.large_string()})
_ARRAYS = "new.columns", "new.keys", "new.offsets", "new.text"
_ROWS_IN_A_GROUP = 1 << 18


class IdFinder:
    """It remembers recent keys, and so leaves out most repeats."""

    def __init__(self, encoder: Encoder) -> None:
        self._encoder, self._new = encoder, NewIds()

    def new_in(self, chunk: Encoded) -> Samples:
        """Arrays to store in the chunk's piece."""
        return dict(zip(_ARRAYS, self._new.find(self._encoder.native, chunk.read), strict=True))


def ids_in(store: Store, recipe: Recipe) -> Iterator[pa.RecordBatch]:
    spaces = [column.namespace.encode() for column in recipe.columns]
    ends = np.cumsum([0, *map(len, spaces)], dtype=np.int32)
    names = pa.StringArray.from_buffers(len(spaces), *map(pa.py_buffer, (ends, b"".join(spaces))))
    for piece in store.pieces:
        if found := store.read(piece, _ARRAYS):
            columns, keys, *text = found.values()
            ids = pa.LargeStringArray.from_buffers(len(keys), *map(pa.py_buffer, text))
            arrays = [names.take(as_arrow(columns)), as_arrow(keys), ids]
            yield pa.RecordBatch.from_arrays(arrays, schema=_SCHEMA)


def save_ids(path: Path, ids: Iterable[Iterable[pa.RecordBatch]], sorted_keys: Integers) -> None:
    """Writes the ids of those keys, each where it first occurs."""
    is_wanted = np.ones(len(sorted_keys), bool)
    with pq.ParquetWriter(
        path, _SCHEMA, use_dictionary=["namespace"], write_statistics=False
    ) as writer:
        for group in _groups(chain(*ids)) if len(sorted_keys) else ():
            keys = np.from_dlpack(group["key"])
            order = np.argsort(keys)
            keys = keys[order]
            starts = np.flatnonzero(np.r_[True, keys[1:] != keys[:-1]])
            keys, first = keys[starts], np.minimum.reduceat(order, starts)
            at = np.searchsorted(sorted_keys, keys).clip(max=len(sorted_keys) - 1)
            is_kept = (sorted_keys[at] == keys) & is_wanted[at]
            is_wanted[at[is_kept]] = False
            writer.write_batch(group.take(as_arrow(np.sort(first[is_kept]))))


def _groups(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
    group, rows = [], 0
    for batch in batches:
        group.append(batch)
        if (rows := rows + len(batch)) >= _ROWS_IN_A_GROUP:
            yield pa.concat_batches(group)
            group, rows = [], 0
    if rows > 0:
        yield pa.concat_batches(group)
