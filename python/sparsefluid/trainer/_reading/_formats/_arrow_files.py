"""Reads Arrow's IPC formats: the file, which is also called Feather, and the stream."""

import contextlib
from collections.abc import Collection, Iterator
from functools import partial
from pathlib import Path

import pyarrow as pa

from .._nested import flat_names, with_pandas_types, without_structs
from .._sources import Chunk, Parse, Share, batch_of, rows_in_a_chunk, without_index
from ._containers import Content

FILE_START, STREAM_START = b"ARROW1", b"\xff\xff\xff\xff"


class ArrowFile:
    def __init__(self, content: Content, is_stream: bool) -> None:
        self._content, self._is_stream = content, is_stream
        self.names = without_index(flat_names(with_pandas_types(self._read_schema)))

    def parses(self, needed: Collection[int], share: Share) -> Iterator[Parse]:
        rows = rows_in_a_chunk(len(self.names))
        for batch in self._batches(share):
            batch.validate(full=True)
            for start in range(0, len(batch), rows):
                yield partial(Chunk, batch_of(without_structs(batch[start : start + rows]).columns))

    def _read_schema(self) -> pa.Schema:
        with self._open() as reader:
            return reader.schema

    def _batches(self, share: Share) -> Iterator[pa.RecordBatch]:
        with self._open() as reader:
            if not self._is_stream:
                yield from map(reader.get_batch, share.of(reader.num_record_batches))
            elif share.begin == 0:  # A stream has no index, so the first share is all of it.
                yield from reader

    @contextlib.contextmanager
    def _open(self) -> Iterator[pa.RecordBatchFileReader | pa.RecordBatchStreamReader]:
        open_reader = pa.ipc.open_stream if self._is_stream else pa.ipc.open_file
        with self._content.seekable() as file, contextlib.ExitStack() as stack:
            # Given a path, Arrow might map it, and a file that shrank would then end the process.
            if isinstance(file, Path):
                file = stack.enter_context(pa.OSFile(str(file)))
            yield open_reader(file)
