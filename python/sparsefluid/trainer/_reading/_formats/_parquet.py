"""Reads Parquet, and checks its pages' checksums if it has them."""

import contextlib
from collections import Counter
from collections.abc import Collection, Iterator
from functools import partial

import pyarrow as pa
import pyarrow.parquet as pq

from .._nested import flat_names, with_pandas_types, without_structs
from .._sources import Chunk, Parse, Share, batch_of, rows_in_a_chunk, without_index
from ._containers import Content


class ParquetFile:
    def __init__(self, content: Content) -> None:
        self._content = content
        self._schema = with_pandas_types(self._read_schema)
        # For each column, the field that it is, or that it is within.
        self._fields = [at for at, field in enumerate(self._schema) for _ in flat_names([field])]
        self.names = without_index(flat_names(self._schema))

    def parses(self, needed: Collection[int], share: Share) -> Iterator[Parse]:
        # Arrow chooses fields by name, and takes a dot for a step into a struct.
        all_names = self._schema.names
        is_plain = max(Counter(name.partition(".")[0] for name in all_names).values()) == 1
        fields = {self._fields[at] for at in (needed if is_plain else ())} or set(self._fields)
        names = [all_names[at] for at in sorted(fields)] if is_plain else None
        chosen = [at for at, field in enumerate(self._fields) if field in fields]
        with self._open() as file:
            if groups := share.of(file.num_row_groups):
                for batch in file.iter_batches(rows_in_a_chunk(len(chosen)), groups, names):
                    yield partial(self._chunk, batch, chosen)

    def _chunk(self, batch: pa.RecordBatch, chosen: list[int]) -> Chunk:
        batch.validate(full=True)
        read = dict(zip(chosen, without_structs(batch).columns, strict=True))
        unread = pa.nulls(len(batch))
        return Chunk(batch_of([read.get(at, unread) for at in range(len(self.names))]))

    def _read_schema(self) -> pa.Schema:
        with self._open() as file:
            return file.schema_arrow

    @contextlib.contextmanager
    def _open(self) -> Iterator[pq.ParquetFile]:
        with (
            self._content.seekable() as source,
            pq.ParquetFile(
                source,
                buffer_size=1 << 16,
                pre_buffer=False,
                page_checksum_verification=True,
                arrow_extensions_enabled=True,
            ) as file,
        ):
            yield file
