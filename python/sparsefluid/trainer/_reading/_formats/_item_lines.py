"""Reads lines of `user item item ...`, and lines that are each a basket, as users and items."""

import re
import zlib

import pyarrow as pa

from ..._errors import InputError
from .._recipe import ITEM_LINES
from .._sources import WHITESPACE, Chunk, Source, batch_of
from ._headers import names_a_list, rows_in
from ._separators import USUAL_SEPARATORS, as_option
from ._text_files import ABOUT_A_COMMENT, TextFile

_LIST_OF_IDS = re.compile(r"\s*([A-Za-z_]*\d+([\s,;|]+|$))*")
_SPACED_NUMBERS = re.compile(r"\s*\d+( +\d+)+\s*")


def open_item_lines(file: TextFile) -> Source:
    """Each item makes a row. A user with no items makes one row, whose item is missing."""
    head, has_users = file.head(), file.layout.format == "user-items"
    before_a_list = has_users and not file.sep and _separator_before_a_list(head, file)
    sep = file.sep or before_a_list or _separator_in(head, has_users, file)
    dialect = file.dialect(sep)
    rows, has_header = rows_in(head, dialect), file.options.header
    if rows and has_header is None:
        has_header = names_a_list(rows[0].filled, (it for row in rows[1:] for it in row.filled))

    def parse(text: bytes, first_line: int) -> Chunk:
        users, items = list[str](), list[str]()
        for record in dialect.records(text, len(text)):
            fields, line = record.fields, first_line + record.line
            if not (cells := [cell for cell in map(str.strip, fields) if cell]):
                continue
            if file.layout.comment is None and fields[0].partition(" ")[0] == "#":
                raise InputError(f"line {line} {ABOUT_A_COMMENT}")
            if record.last_line > record.line:
                raise InputError(
                    f"quotes join the lines {line} to {first_line + record.last_line}; if quotes "
                    "are plain text there, pass --no-quotes"
                )
            if has_users:
                user, cells = fields[0].removesuffix(":"), fields[1:]  # As in `7: 1 2 3`.
                cells = re.split(r"[\s,;|]+", " ".join(cells)) if before_a_list else cells
                cells = [cell for cell in cells if cell.strip()]
            else:
                # The line tells equal baskets apart, and the checksum those of different files.
                user = f"basket-{line}-{zlib.crc32(chr(0).join(cells).encode()):08x}"
            items += cells or [""]
            users += [user] * (len(items) - len(users))
        return Chunk(batch_of([pa.array(users, pa.string()), pa.array(items, pa.string())]))

    # A header is one line, even if a stray quote in it seems to join the next ones.
    lines_above = rows[0].record.line + 1 if rows and has_header else 0
    above = b"".join(head.splitlines(keepends=True)[:lines_above])
    return file.source(["user", "item"], parse, sep, above, has_header=bool(above))


def _separator_before_a_list(head: bytes, file: TextFile) -> str | None:
    """Finds that of a table with two columns, of which the second is such as `7 8 9` or `7,8,9`."""
    if mark := re.search(f"[{USUAL_SEPARATORS}]", file.without_comments(head).decode()):
        rows = [row.fields for row in rows_in(head, file.dialect(mark[0]))]
        rows = rows[1:] if len(rows) > 1 and names_a_list(rows[0], ()) else rows
        if all(len(row) <= 2 and _LIST_OF_IDS.fullmatch("".join(row[1:])) for row in rows):
            return mark[0] if all(len(row[0].split()) <= 1 for row in rows) else None
    return None


def _separator_in(head: bytes, has_users: bool, file: TextFile) -> str:
    text = re.sub(r'"[^"\r\n]*"', "", file.without_comments(head).decode())
    found = [mark for mark in USUAL_SEPARATORS if mark in text]
    recipe = file.options.trained_on
    own = recipe.sep if recipe and recipe.layout.format in ITEM_LINES else None
    if own and (found in ([], ["\t"]) if own == WHITESPACE else own in text):
        return own
    if not found:
        return WHITESPACE
    cells = re.split(rf"[{USUAL_SEPARATORS}\r\n]", text)
    has_one_each = has_users and all(line.count(found[0]) <= 1 for line in text.splitlines())
    has_spaces = has_one_each and " " in "".join(map(str.strip, cells))
    if has_spaces or any(map(_SPACED_NUMBERS.fullmatch, cells)):
        found.append(" ")
    if len(found) > 1:
        raise InputError(
            f"its lines have {' and '.join(map(repr, found))}, but need one separator throughout; "
            f"if they have one, name it, as in {' or '.join(map(as_option, found))}"
        )
    return found[0]
