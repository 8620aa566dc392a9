"""Reads JSON records. Each value is kept as its text, so that no id passes through a float."""

import codecs
import json
import re
from collections.abc import Collection, Iterator
from dataclasses import replace
from functools import partial

import numpy as np
import pyarrow as pa

from sparsefluid._runtime._data import JsonRows

from ..._errors import InputError
from .._columns import shortened
from .._recipe import MOST_COLUMNS, folded
from .._sources import Chunk, FileOptions, Parse, Share, batch_of
from .._text import is_list
from ._containers import Content
from ._foreign import ABOUT_A_MAPPING, ABOUT_PYTHONS_DICTS, NESTED_START
from ._syntax import Syntax, advice_on_comments
from ._text_files import LINES, Block, LineTooLong, TextFile, contains

_LARGEST_ARRAY = 256 << 20  # Python's objects take about ten times the bytes of their text.
_STRING = re.compile(rb'("[^"\\\n]*(?:\\.[^"\\\n]*)*"?)')


class JsonLinesFile:
    """Its columns are the fields of its first lines, and those that are expected of it."""

    def __init__(self, file: TextFile, options: FileOptions) -> None:
        self.syntax = replace(Syntax.of(options), quotes=False)  # No JSON text spans lines.
        start = self.syntax.without_comments(file.peek().removeprefix(codecs.BOM_UTF8))
        if start.lstrip().startswith(b"["):
            lines = _lines_of_array(file, self.syntax)
            file, self._start = TextFile(Content.in_memory(lines), "utf-8"), 0
            self.own_names = _parsed(bytes(lines), [], 1).other_names
        else:
            head, self._start = _head_of(
                file, options, self.syntax, bool(NESTED_START.match(start))
            )
            self.own_names = _parsed(head, [], 1).other_names
            if NESTED_START.match(start) and _is_a_mapping(head, self.own_names, options):
                raise InputError(ABOUT_A_MAPPING)
        if len(self.own_names) > MOST_COLUMNS:
            raise InputError(f"it has more than the limit of {MOST_COLUMNS:,} columns")
        own = set(map(folded, self.own_names))
        others = {folded(name): name for name in (*options.expected, *(options.names or ()))}
        self.names = self.own_names + [name for key, name in others.items() if key not in own]
        self._file, self._options = file, options
        if not self.names:
            raise InputError("its first lines have no fields")

    def parses(self, needed: Collection[int], share: Share) -> Iterator[Parse]:
        for block in self._file.blocks(LINES, self._start, 1, share, len(self.names)):
            yield partial(self._parse, block)

    def _parse(self, block: Block) -> Chunk:
        block.require_text()
        block = replace(block, text=self.syntax.without_comments(block.text))
        rows = _parsed(block.text, self.names, block.first_line)
        if self._options.learns_from_all and rows.other_names:
            self._require_no_late_field(rows.other_names, block)
        return Chunk(batch_of([_column(rows, at) for at in range(len(self.names))]))

    def _require_no_late_field(self, others: list[str], block: Block) -> None:
        # A null in place of an object, whose fields are columns, hides nothing.
        late = [it for it in others if not any(name.startswith(f"{it}.") for name in self.names)]
        if not late:
            return
        lines = enumerate(block.text.split(b"\n"), block.first_line)
        line = next(at for at, text in lines if late[0] in _parsed(text, [], at).other_names)
        raise InputError(
            f"line {line} has the field {late[0]!r}, which the first lines lack; to read "
            f"{shortened(late, 10)}, list them in --names, and to leave them out, in --ignore too"
        )


def _head_of(
    file: TextFile, options: FileOptions, syntax: Syntax, is_nested: bool
) -> tuple[bytes, int]:
    try:
        head, start = file.head(options)
    except LineTooLong:
        if is_nested:
            raise InputError(ABOUT_A_MAPPING) from None
        raise
    head = syntax.without_comments(head)
    if is_nested and not head.lstrip().partition(b"\n")[0].rstrip().endswith(b"}"):
        raise InputError(ABOUT_A_MAPPING)
    return head, start


def _is_a_mapping(head: bytes, names: list[str], options: FileOptions) -> bool:
    """Whether its keys are ids: none is a column that is sought, and no two lines share one."""
    first_line, _, rest = head.strip().partition(b"\n")
    if options.label in names and not rest:  # As in {column: [value, ...]}.
        return is_list(_column(_parsed(first_line, [options.label], 1), 0).type)
    sought = {folded(name) for name in (*options.expected, *options.named, options.label or "")}
    if any(folded(name) in sought and not name.isdecimal() for name in names):
        return False
    return set(_parsed(first_line, [], 1).other_names).isdisjoint(_parsed(rest, [], 1).other_names)


def _lines_of_array(file: TextFile, syntax: Syntax) -> bytearray:
    """Returns the array's records as JSON lines, whose numbers are their digits in quotes."""
    text = file.whole(_LARGEST_ARRAY)
    if text is None:
        raise InputError(
            f"it is a JSON array beyond the limit of {_LARGEST_ARRAY >> 20} MiB; write a record on "
            "each line, as jq -c '.[]' does"
        )
    records = syntax.without_comments(bytes(text).removeprefix(codecs.BOM_UTF8))
    lines, encode = bytearray(), json.JSONEncoder(ensure_ascii=False).encode
    try:
        for at, record in enumerate(json.loads(records, parse_int=str, parse_float=str)):
            if not isinstance(record, dict):
                raise InputError(f"entry {at + 1} of its array is not a JSON object")
            lines += f"{encode(record)}\n".encode()
    except json.JSONDecodeError as error:
        advice = advice_on_comments(error.doc[error.pos :][:2].encode()) if error.colno == 1 else ""
        hint = f"; {advice}" * bool(advice)
        raise InputError(
            f"line {error.lineno} is not JSON, at column {error.colno}{hint}"
        ) from None
    except RecursionError:
        raise InputError("its arrays or objects nest too deeply") from None
    if not lines:
        raise InputError("its array is empty")
    return lines


def _parsed(text: bytes, names: list[str], first_line: int) -> JsonRows:
    rows = JsonRows(_without_pythons_constants(text), names)
    if rows.error:
        line = text.split(b"\n", rows.error_line + 1)[rows.error_line]
        hint = "; write one whole object on each line" * (line.strip() in (b"{", b"["))
        hint += f"; {ABOUT_PYTHONS_DICTS}" * line.startswith(b"{'")
        hint += f"; {advice}" if (advice := advice_on_comments(line)) else ""
        raise InputError(f"line {first_line + rows.error_line} {rows.error}{hint}")
    return rows


def _without_pythons_constants(text: bytes) -> bytes:
    """Python writes NaN for a missing number, and Infinity, though JSON has neither."""
    if not (contains(text, b"NaN") or contains(text, b"Infinity")):
        return text
    parts = _STRING.split(text)
    bare = b'"'.join(parts[::2]).replace(b"NaN", b"null").split(b'"')
    if b"Infinity" in text:
        bare = [re.sub(rb"(-?)Infinity", rb'"\1inf"', part) for part in bare]
    parts[::2] = bare
    return b"".join(parts)


def _column(rows: JsonRows, at: int) -> pa.Array:
    has_arrays, row_offsets, text_offsets, text = rows.take_column(at)
    offsets = text_offsets if has_arrays else np.take(text_offsets, row_offsets)
    texts = pa.LargeStringArray.from_buffers(len(offsets) - 1, *map(pa.py_buffer, (offsets, text)))
    return pa.LargeListArray.from_arrays(row_offsets, texts) if has_arrays else texts
