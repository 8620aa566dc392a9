"""Keeps samples in a temporary file, and gives them back in any order within bounded memory."""

import os
import tempfile
import zlib
from collections.abc import Callable, Iterator

import numpy as np
import pyarrow as pa

from .._reading._samples import Integers

_CELLS_IN_A_BLOCK = 1 << 17
_BYTES_IN_A_WINDOW = 30 << 20  # Above 32 MiB, malloc would ask for new pages each time.


class Store:
    """Its blocks, and so its orders, depend only on the samples, however they were appended."""

    def __init__(self, on_block: Callable[[pa.Table], object] = lambda block: None) -> None:
        self._on_block = on_block
        self.rows = 0
        self.values = 0  # Keys and numbers.
        self.crc32 = 0  # Of all the values and bags' lengths, in their order.
        self.checksum = 0  # Of each block's sums, which is all that runs of format version 1 kept.
        self._file = tempfile.TemporaryFile()  # noqa: SIM115
        self._blocks: list[tuple[int, int]] = []  # Where each is in the file, and its size.
        self._waiting: pa.Table | None = None

    def append(self, samples: pa.Table) -> None:
        self.rows += len(samples)
        waiting = samples if self._waiting is None else pa.concat_tables([self._waiting, samples])
        size = max(64, _CELLS_IN_A_BLOCK // samples.num_columns)
        while len(waiting) >= size:
            self._write(waiting[:size])
            waiting = waiting[size:]
        self._waiting = waiting

    def finish(self) -> None:
        if self._waiting:
            self._write(self._waiting)
        self._file.flush()

    def blocks(self, share: float = 1.0) -> Iterator[pa.Table]:
        """Yields them in order. If fewer than all are asked for, they are spread over the file."""
        count = min(len(self._blocks), max(1, round(len(self._blocks) * share)))
        return (self._read(i * len(self._blocks) // count) for i in range(count))

    def windows(
        self, batch_size: int, random: np.random.Generator | None
    ) -> Iterator[tuple[pa.Table, list[Integers]]]:
        """Some blocks, and their batches of rows. Only the very last batch may be short.

        With `random`, each window's blocks are drawn from the whole file, and its rows shuffled.
        """
        order = (
            np.arange(len(self._blocks))
            if random is None
            else random.permutation(len(self._blocks))
        )
        count = -(-8 * self.values // _BYTES_IN_A_WINDOW)
        groups = np.array_split(order, min(count, len(order)) or 1)
        left_over: list[pa.Table] = []
        for group in groups:
            window = pa.concat_tables([*left_over, *map(self._read, group)])
            end = len(window) if group is groups[-1] else len(window) // batch_size * batch_size
            window, left_over = window[:end], [window[end:]]
            rows = np.arange(end) if random is None else random.permutation(end)
            yield window, [rows[at : at + batch_size] for at in range(0, end, batch_size)]

    def _write(self, samples: pa.Table) -> None:
        [block] = samples.combine_chunks().to_batches()
        self._on_block(pa.table(block))
        for cells in block.columns:
            values = cells
            if pa.types.is_large_list(cells.type):
                values = cells.flatten()
                self.crc32 = zlib.crc32(cells.value_lengths().to_numpy(), self.crc32)
            self.crc32 = zlib.crc32(values.to_numpy(), self.crc32)
            self.values += max(len(values), len(cells))
            total = values.to_numpy().view(np.uint64).sum()
            self.checksum = zlib.crc32(total.tobytes(), self.checksum)
        self._schema, content = block.schema, block.serialize()
        self._blocks.append((self._file.tell(), content.size))
        self._file.write(content)

    def _read(self, block: int) -> pa.Table:
        start, size = self._blocks[block]
        content = os.pread(self._file.fileno(), size, start)
        return pa.table(pa.ipc.read_record_batch(pa.py_buffer(content), self._schema))
