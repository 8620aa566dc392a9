"""Remembers the text behind each key, so that vectors can be exported beside their ids."""

import tempfile
from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from sparsefluid import features

from .._reading._recipe import Column
from .._reading._samples import Integers, keys_of
from .._reading._text import as_text

_SCHEMA = pa.schema({"namespace": pa.string(), "key": pa.int64(), "id": pa.large_string()})
_RECENT = 1 << 22
_ROWS_IN_A_GROUP = 1 << 18


class Vocabulary:
    """Ids go to a temporary file. A cache of recent keys keeps most repeats out of it."""

    def __init__(self, earlier: Iterable[pa.RecordBatch]) -> None:
        self._recent = np.arange(1, _RECENT + 1)  # No slot starts with a key that belongs in it.
        self._file = tempfile.TemporaryFile()  # noqa: SIM115
        self._writer = pa.ipc.new_stream(self._file, _SCHEMA)
        for batch in earlier:
            self._writer.write(batch)

    def add(self, column: Column, cells: pa.Array, samples: pa.Table) -> None:
        if column.separator is None:
            keys = samples[column.namespace].to_numpy()
            at = self._fresh(keys)
            ids = features.id_texts(as_text(cells.take(at), column.name))
        else:
            keys = keys_of(samples, column)
            at = self._fresh(keys)
            text = as_text(cells, column.name, column.separator)
            ids = features.id_texts(text, column.separator).take(at)
        keys = keys[at]
        if len(keys) > 0:
            self._writer.write(
                pa.record_batch([pa.repeat(column.namespace, len(keys)), keys, ids], _SCHEMA)
            )

    def save(self, path: Path, sorted_keys: Integers) -> None:
        """Writes the ids of those keys, each once."""
        self._writer.close()
        self._file.seek(0)
        is_wanted = np.ones(len(sorted_keys), bool)

        with pq.ParquetWriter(path, _SCHEMA, use_dictionary=["namespace"]) as writer:
            for group in self._groups() if len(sorted_keys) else ():
                keys, first = np.unique(group["key"].to_numpy(), return_index=True)
                at = np.searchsorted(sorted_keys, keys).clip(max=len(sorted_keys) - 1)
                is_kept = (sorted_keys[at] == keys) & is_wanted[at]
                is_wanted[at[is_kept]] = False
                writer.write_table(group.take(np.sort(first[is_kept])))

    def _fresh(self, keys: Integers) -> Integers:
        """The position of the first occurrence of each key that is not in the cache."""
        at = np.flatnonzero(self._recent.take(keys & (_RECENT - 1)) != keys)
        at = at[keys[at] != features.MISSING]
        distinct, first = np.unique(keys[at], return_index=True)
        self._recent[distinct & (_RECENT - 1)] = distinct
        return np.asarray(at[first])

    def _groups(self) -> Iterator[pa.Table]:
        group, rows = [], 0
        for batch in pa.ipc.open_stream(self._file):
            group.append(batch)
            if (rows := rows + len(batch)) >= _ROWS_IN_A_GROUP:
                yield pa.Table.from_batches(group)
                group, rows = [], 0
        yield pa.Table.from_batches(group, _SCHEMA)
