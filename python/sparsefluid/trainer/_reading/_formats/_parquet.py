"""Reads Parquet, and checks its pages' checksums if it has them."""

import contextlib
from collections import Counter
from collections.abc import Collection, Iterator
from functools import partial

import pyarrow as pa
import pyarrow.parquet as pq

from .._sources import Chunk, Parse, Share, batch_of, without_index
from ._containers import Content

_CELLS_IN_A_CHUNK = 1 << 19


class ParquetFile:
    def __init__(self, content: Content) -> None:
        self._content = content
        with self._open() as file:
            self._fields = file.schema_arrow.names
        self.names = without_index(self._fields)

    def parses(self, needed: Collection[int], share: Share) -> Iterator[Parse]:
        # Arrow chooses columns by name, and takes a dot for a step into a struct.
        is_plain = max(Counter(name.partition(".")[0] for name in self._fields).values()) == 1
        chosen = sorted(needed) if is_plain and needed else list(range(len(self._fields)))
        names = [self._fields[at] for at in chosen] if is_plain else None
        with self._open() as file:
            count = file.num_row_groups
            if groups := [i for i in range(count) if share.begin <= i / count < share.end]:
                rows = max(256, _CELLS_IN_A_CHUNK // len(chosen))
                for batch in file.iter_batches(rows, groups, names):
                    yield partial(self._chunk, batch, chosen)

    def _chunk(self, batch: pa.RecordBatch, chosen: list[int]) -> Chunk:
        batch.validate(full=True)
        read, unread = dict(zip(chosen, batch.columns, strict=True)), pa.nulls(len(batch))
        return Chunk(batch_of([read.get(at, unread) for at in range(len(self._fields))]))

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
