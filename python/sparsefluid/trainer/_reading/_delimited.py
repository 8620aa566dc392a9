"""Reads delimited text. DuckDB parses it; this checks that no line is passed over in silence."""

import csv
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import duckdb
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sparsefluid import features

from .._errors import InputError, warn
from ._database import connect, stream
from ._recipe import Recipe, folded
from ._text import has_any

_ENCODINGS = {"utf8": "utf-8", "utf16": "utf-16", "latin1": "latin-1", "iso88591": "latin-1"}
_HEAD_LINES = 100
_UNUSED = "\x1f"  # A control character, which stands in where DuckDB or csv wants a separator.
_READ = """read_csv($path, encoding = $encoding, sep = $sep, columns = $columns, skip = $skip,
    header = $header, quote = $quote, escape = $quote, auto_detect = false,
    hive_partitioning = false"""


@dataclass(frozen=True)
class TextOptions:
    """None leaves a choice to be found from the file."""

    sep: str | None = None
    encoding: str = "utf-8"
    header: bool | None = None
    quotes: bool = True
    label: str | None = None  # How it is named tells whether there is a header.
    bags: Sequence[str] = ()  # As COLUMN:SEPARATOR.
    trained_on: Recipe | None = None  # Of the model that is to read the file.


class DelimitedFile:
    def __init__(self, title: str, pattern: str, options: TextOptions) -> None:
        encoding = _ENCODINGS.get(re.sub("[-_]", "", options.encoding.lower()))
        if encoding is None:
            raise InputError("--encoding must be utf-8, utf-16 or latin-1")
        self._title, self._is_scored = title, options.trained_on is not None
        file = {"path": pattern, "encoding": encoding}
        with connect() as connection:
            lines = _first_lines(connection, file)
            given = "\t" if options.sep == r"\t" else options.sep
            self.sep = given or _find_separator(connection, file, lines, options.trained_on)
        is_a_bags_too = any(bag.endswith(f":{self.sep}") for bag in options.bags)
        if is_a_bags_too and not given and not any('"' in line for line in lines):
            raise InputError(f"its separator seems to be a bag's, {self.sep!r}; name it with --sep")
        skipped, first = _first_row(lines, self.sep, options)
        self.has_names = _is_header(first, options)
        self.names = first if self.has_names else [str(i) for i in range(len(first))]
        # Only a header has a title above it. Without one, every line is data.
        self._layout: dict[str, object] = file | {
            "sep": self.sep,
            "quote": '"' * options.quotes,
            "header": self.has_names,
            "skip": skipped * self.has_names,
        }

    def batches(self, rows: int) -> Iterator[pa.RecordBatch]:
        """Leaves blank lines out."""
        done = blank = 0
        has_warned = False
        for read in self._all_batches(rows):
            batch = _without_blank_rows(read)
            if not has_warned and (row := _row_with_rows_inside(batch, self.sep)) is not None:
                has_warned = True
                warn(
                    f"in data row {done + row + 1} of {self._title}, quotes join what look like "
                    "several rows into one; if quotes are plain text there, pass --no-quotes"
                )
            done, blank = done + len(batch), blank + len(read) - len(batch)
            yield batch
        if blank and self._is_scored:
            warn(f"lines of only empty fields were skipped in {self._title}: {blank:,}")

    def _all_batches(self, rows: int) -> Iterator[pa.RecordBatch]:
        done = 0
        try:
            for batch in self._query(f"FROM {_READ})", len(self.names), rows):
                done += len(_without_blank_rows(batch))
                yield batch
        except (duckdb.InvalidInputException, OSError) as error:
            if not self._is_only_untidy():
                raise error from None
            for batch in map(_without_blank_rows, self._untidy_batches(rows)):
                yield batch[done:]
                done = max(0, done - len(batch))

    def _untidy_batches(self, rows: int) -> Iterator[pa.RecordBatch]:
        """Allows mixed line ends and lines of spaces.

        Only padding reads as NULL here, so a short row shows, and a spare column shows a long one.
        """
        query = f"""FROM {_READ}, strict_mode = false, null_padding = true,
                      nullstr = '{_UNUSED}', parallel = false)"""
        return self._query(query, len(self.names) + 1, rows)

    def _is_only_untidy(self) -> bool:
        for batch in self._untidy_batches(1 << 12):
            *_, last, spare = batch.columns
            text = pc.binary_join_element_wise(
                *batch.columns, pa.scalar("", last.type), null_handling="replace"
            )
            is_ragged = pc.or_(last.is_null(), spare.is_valid())
            is_flawed = pc.or_(is_ragged, pc.match_substring(text, "\n"))  # A quote left open.
            if pc.any(pc.and_(is_flawed, _is_filled(text))).as_py():
                return False
        return True

    def _query(self, query: str, width: int, rows: int) -> Iterator[pa.RecordBatch]:
        columns = {f"c{i}": "VARCHAR" for i in range(width)}
        return stream(query, self._layout | {"columns": columns}, rows)


def _is_filled(cells: pa.Array) -> pa.Array:
    return pc.not_equal(pc.utf8_trim_whitespace(cells), "").fill_null(False)


def _without_blank_rows(batch: pa.RecordBatch) -> pa.RecordBatch:
    is_filled = False
    for cells in batch.columns:
        is_filled = pc.or_(is_filled, _is_filled(cells))
        if pc.all(is_filled).as_py():
            return batch
    return batch.filter(is_filled)


def _row_with_rows_inside(batch: pa.RecordBatch, sep: str) -> int | None:
    """Two stray quotes make one cell of the lines between them, separators and all."""
    for cells in batch.columns:
        if has_any(cells, b"\n"):
            breaks, separators = (pc.count_substring(cells, part) for part in ("\n", sep))
            is_rows = pc.equal(separators, pc.multiply(breaks, batch.num_columns - 1))
            if (row := pc.index(pc.and_(is_rows, pc.greater(separators, 0)), True).as_py()) >= 0:
                return int(row)
    return None


def _first_lines(connection: duckdb.DuckDBPyConnection, file: dict[str, str]) -> list[str]:
    head = connection.execute(
        f"""SELECT coalesce(line, '') FROM read_csv($path, encoding = $encoding, sep = $sep,
              columns = {{'line': 'VARCHAR'}}, header = false, quote = '', escape = '',
              auto_detect = false, strict_mode = false, hive_partitioning = false)
            LIMIT {_HEAD_LINES}""",
        file | {"sep": _UNUSED},
    ).fetchall()
    if not any(line.strip() for (line,) in head):
        raise InputError("it is empty")
    return [line for (line,) in head]


def _find_separator(
    connection: duckdb.DuckDBPyConnection,
    file: dict[str, str],
    lines: list[str],
    recipe: Recipe | None,
) -> str:
    example = next(line for line in lines if line.strip())
    if recipe and [folded(example.strip('" '))] == [c.namespace for c in recipe.features]:
        return _UNUSED  # There is one column, in which the sniffer might find a bag's separator.
    # To the strict sniffer, one ragged line makes a file look like a single column.
    for lenient in (False, True):
        try:
            [(sep, columns)] = connection.execute(
                """SELECT Delimiter, Columns FROM sniff_csv($path, encoding = $encoding,
                     all_varchar = true, null_padding = $lenient, strict_mode = NOT $lenient)""",
                file | {"lenient": lenient},
            ).fetchall()
        except duckdb.InvalidInputException:
            continue
        if len(columns) > 1:
            return str(sep)
    if recipe:
        return recipe.sep or ","
    raise InputError(f"found no separator in {example[:80]!r}; name it with --sep, as in --sep ::")


def _first_row(lines: list[str], sep: str, options: TextOptions) -> tuple[int, list[str]]:
    """The number of lines, such as a title, above the first row, and its fields.

    That is the row with a name that we look for, or else the first with several filled fields.
    """
    reader = csv.reader(
        (line.replace(sep, _UNUSED) for line in lines),
        delimiter=_UNUSED,
        quoting=csv.QUOTE_MINIMAL if options.quotes else csv.QUOTE_NONE,
    )
    above, rows = 0, []
    for fields in reader:
        rows.append((above, [field.replace(_UNUSED, sep).strip() for field in fields]))
        above = reader.line_num

    recipe = options.trained_on
    name = folded(recipe.features[0].name if recipe else options.label or "")
    filled = [row for row in rows if sum(map(bool, row[1])) > 1]
    if name and not name.isdecimal() and options.header is not False:
        filled = [row for row in filled if name in map(folded, row[1])] or filled
    if recipe:
        filled += [row for row in rows if any(row[1])]  # Its files may have one column.
    if not filled:
        raise InputError(f"none of the first lines has a label and an id separated by {sep!r}")
    return filled[0]


def _is_header(first: list[str], options: TextOptions) -> bool:
    """A label given by name needs a header. One given by number must be a label from the start."""
    if options.header is not None:
        return options.header
    if options.trained_on:
        return options.trained_on.has_names
    numbered, label = [name for name in first if name], options.label or ""
    if len(numbered) > 2 and numbered == [str(i) for i in range(len(numbered))]:
        raise InputError(
            "the first row could be data or column numbers; pass --header or --no-header"
        )
    if not label.isdecimal() or int(label) >= len(first):
        return not label.isdecimal()
    return bool(np.isinf(features.parse_numbers([first[int(label)]]))[0])
