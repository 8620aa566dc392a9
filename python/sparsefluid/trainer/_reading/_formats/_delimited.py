"""Reads delimited text, with Arrow's parser."""

import re
from collections import Counter
from collections.abc import Collection, Iterator
from dataclasses import replace
from functools import partial
from itertools import islice

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from sparsefluid._runtime._data import Record

from ..._errors import InputError
from .._recipe import ITEM_LINES, MOST_COLUMNS, folded
from .._sources import WHITESPACE, WHOLE, Chunk, FileOptions, Parse, Share
from .._text import has_any
from .._totals import is_total_word
from . import _foreign, _sniffing
from ._headers import is_word
from ._syntax import Syntax, advice_on_comments, offset_of_line
from ._text_files import Block, TextFile, contains, line_breaks_in, quote_advice

_COMMENT = re.compile(rb"(?<![^\r\n])#+(?:[ \r\n]|\Z)")
_ROWS_TO_TELL_NUMBERS = 10
_LEAST_EVEN_LINES = 5


class DelimitedFile:
    def __init__(self, file: TextFile, options: FileOptions) -> None:
        self._file, self._options, syntax = file, options, Syntax.of(options)
        head, mark = file.head(options)
        _foreign.require_no_signature(head)
        self.sep = syntax.sep or _sniffing.find_separator(head, syntax, options)
        self._syntax = syntax = syntax.with_sep(self.sep)

        rows = _sniffing.rows_in(head, syntax)
        if not rows:
            next(file.blocks(syntax.dialect, mark, 1, WHOLE), None)  # It names an open quote.
        first = _sniffing.first_row(rows, self.sep, options)
        if len(first.fields) > MOST_COLUMNS:
            raise InputError(f"it has more than the limit of {MOST_COLUMNS:,} columns")
        above, below = rows[: rows.index(first)], rows[rows.index(first) + 1 :]
        self._advice = self._advice_on_widths(head, rows)
        names = options.names or options.remembered.names
        if names and _is_a_catalogs_header(first.fields, names, options):
            names, has_header = None, True
        else:
            has_header = _sniffing.is_header([it.fields for it in (first, *below)], names, options)
        if has_header:
            _sniffing.require_only_titles(above, first, options)
        data = below if has_header else [first, *below]
        width = len((data or [first])[0].fields)
        given_names = names and options.names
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
        sought = {folded(name) for name in options.pair if not name.isdecimal()}
        if sought and self._advice and sought.isdisjoint(map(folded, self.names)):
            raise InputError(f"it has no column {options.pair[0]!r}; {self._advice}")
        if not options.sep:
            _sniffing.require_one_separator(data, self.names, self.sep, options)
        self.layout = replace(
            syntax.layout("csv", file.encoding),
            names=given_names or names,
            has_header=has_header,
            trusts_quotes=bool(options.quotes) or options.remembered.trusts_quotes,
        )
        # Only a header has a title above it. Without one, every line is data.
        skipped, self._header, self._header_line = 0, list[str](), b""
        if has_header:
            from_header = syntax.tidied(head[offset_of_line(head, first.line) :])
            skipped = first.line + line_breaks_in(syntax.dialect.records(from_header, 1)[0]) + 1
            if any(map(is_word, first.fields)):  # A header such as 0,1 could also be a row.
                self._header, self._header_line = first.fields, from_header.splitlines()[0]
        self._start, self._line = mark + offset_of_line(head, skipped), 1 + skipped
        self._is_padded = width > len(self.names)
        if has_header and width == len(self.names) + 1 and data[0].fields[-1]:
            self._advice = "if the header lacks a name, give them all with --names"

    def _advice_on_widths(self, head: bytes, rows: list[_sniffing.Row]) -> str | None:
        """Returns what may explain a row with too few or too many fields."""
        options, is_new = self._options, not self._options.trained_on
        if other := _foreign.other_format(head, is_for_training=is_new, has_separator=True):
            return other
        advice = []
        if self.sep == " " and re.search(rb"\t|  |^ | \r?$", head, re.MULTILINE):
            advice.append(f"if any white space separates its fields, pass --sep {WHITESPACE}")
        widths = Counter(sum(map(bool, row.fields)) for row in rows)
        are_uneven = max(widths.values()) < 0.9 * len(rows)
        if are_uneven and (options.pair or options.remembered.format in ITEM_LINES):
            advice.append(_sniffing.ITEM_LINES_ADVICE)
        return "; ".join(advice)

    def parses(self, needed: Collection[int], share: Share) -> Iterator[Parse]:
        names = list(map(str, range(len(self.names))))
        as_text = pa.csv.ConvertOptions(
            check_utf8=False, column_types=dict.fromkeys(names, pa.string())
        )
        dialect = self._syntax.dialect
        for block in self._file.blocks(dialect, self._start, self._line, share, len(names)):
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
        syntax = self._syntax
        if (tidied := syntax.tidied(block.text)) is not block.text:
            block = Block(tidied, block.first_line, syntax.dialect.frame(tidied, True))
        self._require_right_options(block)
        if not block.framing.needs_rewriting and syntax.dialect.has_width(block.text, len(names)):
            read = parse(block.text, syntax.delimiter, syntax.quotes)
        else:
            plain, ragged, padded = syntax.dialect.as_rfc4180(block.text, len(names))
            if ragged:
                raise self._ragged(block, ragged)
            if padded is not None and not self._is_padded:
                raise self._ragged(block, self._filled_records(block)[padded])
            read = parse(plain, ",", quotes=True)
        filled = _without_blank_rows(read)
        may_join = syntax.quotes and block.framing.lines >= len(filled) and b'"' in block.text
        if may_join and not self.layout.trusts_quotes:
            self._require_no_joined_rows(block, filled)
        batch = read if self._options.keeps_blank_rows else filled
        blank_rows = len(read) - len(batch)
        if self._header and contains(block.text, self._header_line):
            batch = _without_rows_like(self._header, batch)
        return Chunk(batch, blank_rows)

    def _require_right_options(self, block: Block) -> None:
        """Raises for a comment or an escaped quote that would be read as part of a row."""
        syntax, text = self._syntax, block.text

        def line_at(offset: int) -> int:
            return block.first_line + len(text[: offset + 1].splitlines()) - 1

        if syntax.comment is None and b"#" in text and _COMMENT.search(text):
            for record in syntax.dialect.records(text, len(text)):
                if _COMMENT.match(text, record.offset) and not self._is_header(record):
                    raise InputError(f"line {line_at(record.offset)} {syntax.ABOUT_A_COMMENT}")
        if self._options.backslash_escapes is None and (at := syntax.misplaced_escape(text)):
            raise InputError(
                f'line {line_at(at)} has \\" in the middle of a quoted field; if that stands for a '
                "quote, pass --backslash-escapes, and otherwise --no-backslash-escapes"
            )

    def _require_no_joined_rows(self, block: Block, batch: pa.RecordBatch) -> None:
        if (row := _row_with_rows_inside(batch, self._syntax.delimiter)) is not None:
            record = self._filled_records(block)[row]
            first = block.first_line + record.line
            last = first + line_breaks_in(record)
            raise InputError(
                f"a quote in line {first} and one in line {last} join what look like several rows "
                "into one; pass --no-quotes if quotes are plain text there, or --quotes if that "
                "is one cell"
            )

    def _is_header(self, record: Record) -> bool:
        return [field.strip() for field in record.fields] == self._header

    def _filled_records(self, block: Block) -> list[Record]:
        records = self._syntax.dialect.records(block.text, len(block.text))
        return [record for record in records if any(map(str.strip, record.fields))]

    def _ragged(self, block: Block, record: Record) -> InputError:
        rest, first = block.text[record.offset :], block.first_line + record.line
        [line, *_] = rest[:4000].splitlines()
        count, text = len(record.fields), line.decode(errors="ignore")[:200]
        advice = self._advice_on_a_row(line, record)
        if later := line_breaks_in(record):
            advice = f"quotes join it to line {first + later}; {quote_advice(line)}"
        return InputError(
            f"line {first} has {count} field{'s' * (count > 1)}, not "
            f"{len(self.names)}: {text!r}{f'; {advice}' * bool(advice)}"
        )

    def _advice_on_a_row(self, line: bytes, record: Record) -> str | None:
        fields = record.fields
        if (advice := advice_on_comments(line)) and not self._syntax.comment:
            return advice
        if len(fields) > len(self.names) and not any(fields[len(self.names) :]):
            return "quote the cell that holds a separator, or remove those at the line's end"
        if is_total_word(fields[0]):
            return "if it is a total, remove it"
        if self._syntax.quotes and b'"' in line and (b'\\"' in line or not self._advice):
            return quote_advice(line)
        return self._advice


def _is_a_catalogs_header(first: list[str], names: list[str], options: FileOptions) -> bool:
    """Whether it names a user or an item, and a feature that the given names of the log lack."""
    own = set(map(folded, first))
    features = set(map(folded, options.named)) - set(map(folded, names))
    return bool(own & set(map(folded, options.pair))) and bool(own & features)


def _without_blank_rows(batch: pa.RecordBatch) -> pa.RecordBatch:
    is_filled = np.zeros(len(batch), bool)
    for at in range(batch.num_columns):
        is_filled |= np.from_dlpack(pc.binary_length(pc.utf8_trim_whitespace(batch.column(at)))) > 0
        if is_filled.all():
            return batch
    return batch.filter(is_filled)


def _without_rows_like(header: list[str], batch: pa.RecordBatch) -> pa.RecordBatch:
    """Files that were joined with `cat` repeat their header, perhaps after a byte-order mark."""
    is_header = np.ones(len(batch), bool)
    for name, cells in zip(header, batch.columns, strict=False):
        is_header &= np.asarray(pc.equal(pc.utf8_trim(cells, ' \t\ufeff"'), name))
    return batch.filter(~is_header)


def _row_with_rows_inside(batch: pa.RecordBatch, sep: str) -> int | None:
    """Two stray quotes make one cell of the lines between them, separators and all."""
    rows, in_a_row = list[int](), batch.num_columns - 1
    for at, cells in enumerate(batch.columns):
        if not has_any(cells, b"\r\n"):
            continue
        breaks = np.asarray(pc.count_substring_regex(cells, r"(\r\n?|\n)+"))
        separators = np.asarray(pc.count_substring(cells, sep))
        suspects = np.flatnonzero((breaks > 0) & (separators >= 0.9 * breaks * in_a_row)).tolist()
        # In a column of prose, a few cells have as many separators by chance, but not so evenly.
        if 2 * len(suspects) < np.count_nonzero(breaks):
            suspects = [
                row for row in suspects if _has_even_lines(cells[row].as_py(), sep, in_a_row)
            ]
        joined = (row for row in suspects if not _is_prose(batch, at, row, sep))
        rows += islice(joined, 1)
    return min(rows, default=None)


def _is_prose(batch: pa.RecordBatch, at: int, row: int, sep: str) -> bool:
    """Whether the cell's lines start or end with words, where the rows have numbers."""
    lines = re.split(r"[\r\n]+", batch.column(at)[row].as_py())
    starts = [line.partition(sep)[0] for line in lines[1:]]
    ends = [line.rpartition(sep)[2] for line in lines[:-1]]
    for column, fields in ((0, starts), (batch.num_columns - 1, ends)):
        usual = list(filter(None, batch.column(column)[:_ROWS_TO_TELL_NUMBERS].to_pylist()))
        has_numbers = len(usual) == _ROWS_TO_TELL_NUMBERS and not any(map(is_word, usual))
        if column != at and has_numbers and any(fields) and all(map(is_word, filter(None, fields))):
            return True
    return False


def _has_even_lines(cell: str, sep: str, in_a_row: int) -> bool:
    counts = [line.count(sep) for line in re.split(r"[\r\n]+", cell)[1:-1]]
    return counts.count(in_a_row) >= max(0.9 * len(counts), _LEAST_EVEN_LINES)
