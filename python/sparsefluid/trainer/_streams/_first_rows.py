"""Saves a slow stream's first rows, for which there is no model yet to checkpoint."""

import contextlib
import json
import time
from collections.abc import Iterator
from itertools import groupby
from pathlib import Path
from typing import Any

import pyarrow as pa

import sparsefluid as fluid

from .._dataset._stream import Stream
from .._errors import warn
from .._threads import meanwhile
from .._training import _loop
from .._training._live import FILE_ERRORS

_INDEX = "index.json"


class FirstRows:
    """The `identity` is what a later command must share with this one to take the rows."""

    def __init__(self, folder: Path, stream: Stream, identity: Any) -> None:
        self._folder, self._stream = folder, stream
        self._identity = json.loads(json.dumps(identity))
        self._saved_at, self._saved_chunks = time.monotonic(), 0

    def load(self) -> list[pa.RecordBatch]:
        """Returns the cells that the same command has saved, if any."""

        def read(snapshot: fluid.io.Snapshot) -> list[pa.RecordBatch]:
            if _INDEX not in snapshot:
                return []
            with snapshot.open(_INDEX) as file:
                index, found = json.load(file), []
            for name in index["files"] if index["identity"] == self._identity else ():
                with snapshot.open(name) as file:
                    found += pa.ipc.open_stream(file.read())
            return found

        return fluid.io.read_files(self._folder, read) if self._folder.is_dir() else []

    @contextlib.contextmanager
    def saving(self) -> Iterator[None]:
        """Saves the rows in hand as often as a checkpoint would be, while the block waits."""
        self._save_if_due()
        with meanwhile(self._save_if_due):
            yield

    def _save_if_due(self) -> None:
        if time.monotonic() - self._saved_at <= _loop.SECONDS_BETWEEN_SAVES:
            return
        if len(cells := self._stream.cells_in_hand()) == self._saved_chunks:
            return
        self._saved_at = time.monotonic()
        try:
            self._save(cells)
            self._saved_chunks = len(cells)
        except FILE_ERRORS as error:
            warn(f"{error}; reading goes on, and that is tried again")

    def _save(self, cells: list[pa.RecordBatch]) -> None:
        names: list[str] = []
        with fluid.io.replace_files(self._folder, remove="*.arrows") as draft:
            for schema, batches in groupby(cells, lambda batch: batch.schema):
                names.append(f"{len(names)}.arrows")
                with pa.ipc.new_stream(str(draft / names[-1]), schema) as writer:
                    writer.write_batch(pa.concat_batches(list(batches)))
            (draft / _INDEX).write_text(json.dumps({"identity": self._identity, "files": names}))
