"""Opens a user's file as a table of text, with DuckDB doing the parsing."""

import csv
import glob
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import duckdb

from ._errors import InputError

_ENCODINGS = ("utf-8", "utf-16", "latin-1")
_HEAD_LINES = 100
_UNUSED = "\x1f"  # A control character, which stands in where DuckDB or csv wants a separator.
_READ = """FROM read_csv($path, encoding = $encoding, sep = $sep, columns = $columns, skip = $skip,
    header = $header, quote = '"', escape = '"', auto_detect = false, hive_partitioning = false"""


@dataclass(frozen=True)
class TextOptions:
    """None leaves a choice to be found from the file."""

    sep: str | None = None
    encoding: str = "utf-8"
    header: bool | None = None


@dataclass(frozen=True)
class Source:
    """A table in `connection` named `cells`, with text columns c0, c1, ... in the file's order."""

    connection: duckdb.DuckDBPyConnection
    names: list[str]


def open_frame(frame: Any) -> Source:
    """From a pandas DataFrame."""
    connection = duckdb.connect()
    return _from_relation(connection, connection.from_df(frame))


def open_file(path: Path, label: str, options: TextOptions) -> Source:
    """Parquet by its extension, and anything else as delimited text, perhaps compressed."""
    if not path.is_file():
        raise InputError(f"there is no file {path}")
    if path.stat().st_size == 0:
        raise InputError(f"{path} is empty")
    if options.encoding.lower() not in _ENCODINGS:
        raise InputError(f"--encoding must be one of {', '.join(_ENCODINGS)}")
    connection = duckdb.connect(config={"autoinstall_known_extensions": False})
    connection.execute("SET enable_progress_bar = false")
    literal_path = glob.escape(str(path.absolute()))
    try:
        if path.suffix.lower() == ".parquet":
            return _from_relation(connection, connection.read_parquet(literal_path))
        return _from_text(connection, literal_path, label, options)
    except (duckdb.Error, csv.Error) as error:
        raise InputError(f"cannot read {path}: {_in_one_line(str(error))}") from None


def _from_relation(
    connection: duckdb.DuckDBPyConnection, relation: duckdb.DuckDBPyRelation
) -> Source:
    as_text = ", ".join(f"#{i + 1}::VARCHAR AS c{i}" for i in range(len(relation.columns)))
    relation.project(as_text).create("cells")
    return Source(connection, list(relation.columns))


def _from_text(
    connection: duckdb.DuckDBPyConnection, path: str, label: str, options: TextOptions
) -> Source:
    file = {"path": path, "encoding": options.encoding}
    head = connection.execute(
        f"""SELECT coalesce(line, '') FROM read_csv($path, encoding = $encoding, sep = $sep,
              columns = {{'line': 'VARCHAR'}}, header = false, quote = '', escape = '',
              auto_detect = false, strict_mode = false, hive_partitioning = false)
            LIMIT {_HEAD_LINES}""",
        file | {"sep": _UNUSED},
    ).fetchall()
    lines = [line for (line,) in head]
    sep = options.sep or _find_separator(connection, file, lines)
    skipped, first = _first_row(lines, sep)
    has_header = _is_header(first, label) if options.header is None else options.header
    # Only a header has a title above it. Without one, every line is data.
    layout = file | {"sep": sep, "header": has_header, "skip": skipped * has_header}
    try:
        connection.execute(f"CREATE TABLE cells AS {_READ})", layout | _columns(len(first)))
    except duckdb.InvalidInputException:
        if not _read_untidy_lines(connection, layout, len(first)):
            raise
    names = first if has_header else [str(i) for i in range(len(first))]
    return Source(connection, names)


def _columns(count: int) -> dict[str, dict[str, str]]:
    return {"columns": {f"c{i}": "VARCHAR" for i in range(count)}}


def _read_untidy_lines(
    connection: duckdb.DuckDBPyConnection, layout: dict[str, Any], width: int
) -> bool:
    """Allows mixed line ends and lines of spaces. Returns whether those were the only flaws.

    Only padding reads as NULL here, so a short row shows, and a spare column shows a long one.
    """
    connection.execute(
        f"""CREATE TABLE cells AS {_READ}, strict_mode = false, null_padding = true,
              nullstr = $unused, parallel = false)""",
        layout | _columns(width + 1) | {"unused": _UNUSED},
    )
    [(flawed,)] = connection.execute(
        f"""SELECT count(*) FROM (SELECT *, concat(*COLUMNS(*)) AS text FROM cells)
             WHERE trim(text, ' \t') != ''
               AND (c{width - 1} IS NULL OR c{width} IS NOT NULL OR contains(text, chr(10)))"""
    ).fetchall()
    return not flawed


def _find_separator(
    connection: duckdb.DuckDBPyConnection, file: dict[str, str], lines: list[str]
) -> str:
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
    example = next((line for line in lines if line.strip()), "")
    raise InputError(f"found no separator in {example[:80]!r}; name it with --sep, as in --sep ::")


def _first_row(lines: list[str], sep: str) -> tuple[int, list[str]]:
    """The first row with several filled fields, and the number of lines, such as a title, above."""
    rows = csv.reader((line.replace(sep, _UNUSED) for line in lines), delimiter=_UNUSED)
    above = 0
    for row in rows:
        fields = [field.replace(_UNUSED, sep).strip() for field in row]
        if sum(map(bool, fields)) > 1:
            return above, fields
        above = rows.line_num
    raise InputError(f"none of the first lines has a label and an id separated by {sep!r}")


def _is_header(first: list[str], label: str) -> bool:
    """A label given by name needs a header. One given by number must be a label from the start."""
    numbered = [name for name in first if name]
    if len(numbered) > 2 and numbered == [str(i) for i in range(len(numbered))]:
        raise InputError(
            "the first row could be data or column numbers; pass --header or --no-header"
        )
    if not label.isdecimal() or int(label) >= len(first):
        return not label.isdecimal()
    return re.fullmatch(r"true|false|[-+.,\d]*(\de[-+]?\d+)?", first[int(label)].lower()) is None


def _in_one_line(message: str) -> str:
    """DuckDB's account of a bad line, without its advice on options that this command lacks."""
    if "not utf-8 encoded" in message.lower() or "invalid unicode" in message.lower():
        return "it is not UTF-8; name its encoding, as in --encoding latin-1 or --encoding utf-16"
    account = re.split(r"Possible (?:fixes|Solution)|\n\s*file = ", message)[0]
    account = re.sub(r"^.*?Error: (CSV Error on Line: )?", lambda m: "line " * bool(m[1]), account)
    lines = [line.strip()[:200] for line in account.splitlines() if line.strip()]
    return "; ".join(lines[:2] + lines[2:][-1:])  # An open quote drags in the rest of the file.
