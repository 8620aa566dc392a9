"""Reads JSON lines. Each value is kept as its text, so that no id passes through a float."""

from collections.abc import Collection, Iterator
from functools import partial

import numpy as np
import pyarrow as pa

from sparsefluid._runtime._data import JsonRows

from ..._errors import InputError
from .._recipe import MOST_COLUMNS, folded
from .._sources import Chunk, FileOptions, Note, Parse, Share, batch_of
from ._text_files import LINES, Block, TextFile


class JsonLinesFile:
    """Its columns are the fields of its first lines, and those that are expected of it."""

    def __init__(self, file: TextFile, options: FileOptions) -> None:
        head, self._start = file.head(options)
        self._file, self.own_names = file, _parsed(head, [], 1).other_names
        if len(self.own_names) > MOST_COLUMNS:
            raise InputError(f"it has more than the limit of {MOST_COLUMNS:,} columns")
        own = set(map(folded, self.own_names))
        others = {folded(name): name for name in (*options.expected, *(options.names or ()))}
        self.names = self.own_names + [name for key, name in others.items() if key not in own]
        self._late = [
            name for name in self.own_names if options.expected and folded(name) not in others
        ]
        if not self.names:
            raise InputError("its first lines have no fields")

    def parses(self, needed: Collection[int], share: Share) -> Iterator[Parse]:
        for block in self._file.blocks(LINES, self._start, 1, share, len(self.names)):
            yield partial(self._parse, block)

    def _parse(self, block: Block) -> Chunk:
        block.require_text()
        rows = _parsed(block.text, self.names, block.first_line)
        columns = [_column(rows, at) for at in range(len(self.names))]
        late = [*self._late, *rows.other_names]
        return Chunk(batch_of(columns), [Note("LATE_FIELD", 0, name) for name in late[:1]])


def _parsed(text: bytes, names: list[str], first_line: int) -> JsonRows:
    rows = JsonRows(text, names)
    if rows.error:
        line = text.split(b"\n", rows.error_line + 1)[rows.error_line]
        hint = "; write null for NaN" if b"NaN" in line and "not JSON" in rows.error else ""
        hint = "; write one whole object on each line" if line.strip() in (b"{", b"[") else hint
        raise InputError(f"line {first_line + rows.error_line} {rows.error}{hint}")
    return rows


def _column(rows: JsonRows, at: int) -> pa.Array:
    has_arrays, row_offsets, text_offsets, text = rows.take_column(at)
    offsets = text_offsets if has_arrays else np.take(text_offsets, row_offsets)
    texts = pa.LargeStringArray.from_buffers(len(offsets) - 1, *map(pa.py_buffer, (offsets, text)))
    return pa.LargeListArray.from_arrays(row_offsets, texts) if has_arrays else texts
