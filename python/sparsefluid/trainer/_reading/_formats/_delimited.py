"""Reads delimited text, with Arrow's parser."""

import contextlib
import re
from collections.abc import Collection, Iterator
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from sparsefluid._runtime._data import Dialect, Record

from ..._errors import InputError
from .._recipe import MOST_COLUMNS, Layout
from .._sources import WHOLE, Chunk, FileOptions, Note, Parse, Share
from .._text import has_any
from . import _sniffing
from ._text_files import Block, TextFile, quote_advice


class DelimitedFile:
    def __init__(self, file: TextFile, options: FileOptions) -> None:
        remembered = options.remembered
        quotes = remembered.quotes if options.quotes is None else options.quotes
        escapes = options.backslash_escapes
        escapes = remembered.backslash_escapes if escapes is None else escapes
        head, mark = file.head(options)
        given = "\t" if options.sep == r"\t" else options.sep
        if given and (set(given) & set("\r\n") or (quotes and '"' in given)):
            raise InputError(f"{given!r} cannot be a separator")
        self.sep = given or _sniffing.find_separator(
            head, lambda sep: Dialect(sep, quotes, escapes), options
        )
        self._file, self._dialect, self._quotes = file, Dialect(self.sep, quotes, escapes), quotes

        rows = _sniffing.rows_in(head, self._dialect)
        if not rows:
            next(file.blocks(self._dialect, mark, 1, WHOLE), None)  # It names an open quote.
        first = _sniffing.first_row(rows, self.sep, options)
        if len(first.fields) > MOST_COLUMNS:
            raise InputError(f"it has more than the limit of {MOST_COLUMNS:,} columns")
        names = options.names or remembered.names
        has_header = _sniffing.is_header(first.fields, names, options)
        if has_header:
            _sniffing.require_only_titles(rows[: rows.index(first)], first, options)
        data = [row for row in rows if row.line > first.line] if has_header else [first]
        width = len((data or [first])[0].fields)
        if (
            names
            and has_header
            and len(first.fields) == width
            and _sniffing.are_names(first.fields, names)
        ):
            names = None  # The header has them, perhaps in another order.
        if names and len(names) != width:
            if options.names:
                raise InputError(f"it has {width} columns, but --names has {len(names)}")
            names = None
        self.has_names = has_header or bool(names)
        # As stored models have it.
        header = [re.sub("[\r\n]", "", field) for field in first.fields]
        self.names = names or (header if has_header else list(map(str, range(width))))
        self.layout = Layout(
            "csv", file.encoding, quotes, escapes, options.names or names, has_header
        )
        # Only a header has a title above it. Without one, every line is data.
        start = first if has_header else _sniffing.Row(0, 0, [])
        self._start, self._line = mark + start.offset, 1 + start.line
        if has_header:
            [_, *rest] = self._dialect.records(head[first.offset :], 2)
            size = rest[0].offset if rest else self._dialect.frame(head[first.offset :], True).size
            self._line += self._dialect.frame(head[first.offset :][:size], True).lines
            self._start += size
        self._is_padded = width > len(self.names)
        self._advice = _sniffing.other_format(head, has_separator=True)
        if has_header and width == len(self.names) + 1 and data[0].fields[-1]:
            self._advice = "if the header lacks a name, give them all with --names"

    def parses(self, needed: Collection[int], share: Share) -> Iterator[Parse]:
        names = list(map(str, range(len(self.names))))
        as_text = pa.csv.ConvertOptions(
            check_utf8=False, column_types=dict.fromkeys(names, pa.string())
        )
        for block in self._file.blocks(self._dialect, self._start, self._line, share, len(names)):
            yield partial(self._parse, block, names, as_text)

    def _parse(self, block: Block, names: list[str], as_text: pa.csv.ConvertOptions) -> Chunk:
        def parse(text: bytes, sep: str, quotes: bool) -> pa.RecordBatch:
            # Arrow would refuse an empty text, and take a first U+FEFF for a byte-order mark.
            text = b"\n" + text if text[:1] in (b"", b"\xef") else text
            table = pa.csv.read_csv(
                pa.BufferReader(text),
                pa.csv.ReadOptions(use_threads=False, block_size=len(text) + 1, column_names=names),
                pa.csv.ParseOptions(
                    delimiter=sep, quote_char=quotes and '"', newlines_in_values=True
                ),
                as_text,
            )
            [batch] = table.combine_chunks().to_batches() or [
                pa.record_batch([[]] * len(names), table.schema)
            ]
            return batch

        block.require_text()
        read, notes = None, []
        if not block.framing.needs_rewriting:
            with contextlib.suppress(pa.ArrowInvalid):  # Some record has another width.
                read = parse(block.text, self.sep, self._quotes)
        if read is None:
            plain, ragged, padded = self._dialect.as_rfc4180(block.text, len(names))
            if ragged:
                raise self._ragged(block, ragged)
            if padded is not None and not self._is_padded:
                notes.append(Note("PADDED_ROW", padded))
            read = parse(plain, ",", quotes=True)
        batch = _without_blank_rows(read)
        may_join = self._quotes and block.framing.lines >= len(batch) and b'"' in block.text
        if may_join and (row := _row_with_rows_inside(batch, self.sep)) is not None:
            notes.append(Note("JOINED_ROWS", row))
        return Chunk(batch, notes, len(read) - len(batch))

    def _ragged(self, block: Block, record: Record) -> InputError:
        [line, *_] = block.text[record.offset :][:4000].splitlines()
        is_quoted = self._quotes and b'"' in line and (b'\\"' in line or not self._advice)
        advice = quote_advice(line) if is_quoted else self._advice
        count, text = len(record.fields), line.decode(errors="ignore")[:200]
        return InputError(
            f"line {block.first_line + record.line} has {count} field{'s' * (count > 1)}, not "
            f"{len(self.names)}: {text!r}{f'; {advice}' * bool(advice)}"
        )


def _without_blank_rows(batch: pa.RecordBatch) -> pa.RecordBatch:
    is_filled = np.zeros(len(batch), bool)
    for at in range(batch.num_columns):
        is_filled |= np.from_dlpack(pc.binary_length(pc.utf8_trim_whitespace(batch.column(at)))) > 0
        if is_filled.all():
            return batch
    return batch.filter(is_filled)


def _row_with_rows_inside(batch: pa.RecordBatch, sep: str) -> int | None:
    """Two stray quotes make one cell of the lines between them, separators and all."""
    rows = []
    for cells in batch.columns:
        if has_any(cells, b"\r\n"):
            breaks = np.asarray(pc.count_substring_regex(cells, r"(\r\n?|\n)+"))
            separators = np.asarray(pc.count_substring(cells, sep))
            is_rows = (breaks > 0) & (separators >= breaks * max(batch.num_columns - 1, 1))
            rows += np.flatnonzero(is_rows)[:1].tolist()
    return min(rows, default=None)
