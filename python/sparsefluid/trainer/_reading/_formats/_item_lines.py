"""Reads lines of `user item item ...`, and lines that are each a basket, as users and items."""

import re
import shlex
import zlib
from collections.abc import Collection, Iterator
from functools import partial

import pyarrow as pa

from sparsefluid._runtime._data import Record

from ..._errors import InputError
from .._recipe import ITEM_LINES
from .._sources import WHITESPACE, WHOLE, Chunk, FileOptions, Parse, Share, batch_of
from ._headers import names_a_list
from ._syntax import Syntax, offset_of_line
from ._text_files import HEAD_LINES, Block, TextFile, line_breaks_in

NAMES = ["user", "item"]

_MARKS = "\t,;|"
_NUMBERED_ID = r"[A-Za-z_]*\d+"
_LIST_OF_IDS = re.compile(rf"\s*({_NUMBERED_ID}([\s,;|]+|$))*")
_SPACED_NUMBERS = re.compile(r"\s*\d+( +\d+)+\s*")


class ItemLinesFile:
    """Each item makes a row. A user with no items makes one row, whose item is missing."""

    def __init__(self, file: TextFile, has_users: bool, options: FileOptions) -> None:
        self._file, self._has_users = file, has_users
        head, mark = file.head(options)
        self.syntax, self._has_a_list = Syntax.of(options), False
        if not self.syntax.sep:
            head_of_rows = self.syntax.without_comments(head)
            sep = has_users and _separator_before_a_list(head_of_rows, self.syntax)
            self._has_a_list = bool(sep)
            sep = sep or _separator_in(head_of_rows, has_users, options)
            self.syntax = self.syntax.with_sep(sep)
        records = self.syntax.dialect.records(self.syntax.tidied(head), HEAD_LINES)
        filled = [record for record in records if _cells_of(record)]
        self.has_header = bool(options.header and filled)
        if filled and options.header is None:
            below = (cell for record in filled[1:] for cell in _cells_of(record))
            self.has_header = names_a_list(_cells_of(filled[0]), below)
        skipped = filled[0].line + 1 if self.has_header else 0
        self._start, self._line = mark + offset_of_line(head, skipped), 1 + skipped

    def parses(self, needed: Collection[int], share: Share) -> Iterator[Parse]:
        if not self._has_users:  # A basket's id has its line, which only the first share knows.
            if share.begin > 0:
                return
            share = WHOLE
        for block in self._file.blocks(self.syntax.dialect, self._start, self._line, share):
            yield partial(self._parse, block)

    def _parse(self, block: Block) -> Chunk:
        block.require_text()
        text, users, items = self.syntax.tidied(block.text), list[str](), list[str]()
        for record in self.syntax.dialect.records(text, len(text) + 1):
            if not (cells := _cells_of(record)):
                continue
            line = block.first_line + record.line
            self._require_plain(record, line)
            if self._has_users:
                user, *cells = record.fields
                user = user.removesuffix(":")  # As in `7: 1 2 3`.
                cells = re.split(r"[\s,;|]+", " ".join(cells)) if self._has_a_list else cells
                cells = [cell for cell in cells if cell.strip()]
            else:
                # The line tells equal baskets apart, and the checksum those of different files.
                user = f"basket-{line}-{zlib.crc32(chr(0).join(cells).encode()):08x}"
            items += cells or [""]
            users += [user] * (len(items) - len(users))
        return Chunk(batch_of([pa.array(users, pa.string()), pa.array(items, pa.string())]))

    def _require_plain(self, record: Record, line: int) -> None:
        if self.syntax.comment is None and record.fields[0].partition(" ")[0] == "#":
            raise InputError(f"line {line} {self.syntax.ABOUT_A_COMMENT}")
        if breaks := line_breaks_in(record):
            raise InputError(
                f"quotes join the lines {line} to {line + breaks}; if quotes are plain text there, "
                "pass --no-quotes"
            )


def _cells_of(record: Record) -> list[str]:
    return [cell for cell in map(str.strip, record.fields) if cell]


def _separator_before_a_list(head: bytes, syntax: Syntax) -> str | None:
    """Finds that of a table with two columns, of which the second is such as `7 8 9` or `7,8,9`."""
    if mark := re.search(f"[{_MARKS}]".encode(), head):
        records = syntax.with_sep(sep := mark[0].decode()).dialect.records(head, HEAD_LINES)
        rows = [record.fields for record in records if _cells_of(record)]
        rows = rows[1:] if len(rows) > 1 and names_a_list(rows[0], ()) else rows
        if all(len(row) <= 2 and _LIST_OF_IDS.fullmatch("".join(row[1:])) for row in rows):
            return sep if all(len(row[0].split()) <= 1 for row in rows) else None
    return None


def _separator_in(head: bytes, has_users: bool, options: FileOptions) -> str:
    text = re.sub(r'"[^"\r\n]*"', "", head.decode())
    found = [mark for mark in _MARKS if mark in text]
    recipe = options.trained_on
    own = recipe.sep if recipe and recipe.layout.format in ITEM_LINES else None
    if own and (found in ([], ["\t"]) if own == WHITESPACE else own in text):
        return own
    if not found:
        return WHITESPACE
    cells = re.split(rf"[{_MARKS}\r\n]", text)
    has_one_each = has_users and all(line.count(found[0]) <= 1 for line in text.splitlines())
    if any(map(_SPACED_NUMBERS.fullmatch, cells)) or (
        has_one_each and " " in "".join(map(str.strip, cells))
    ):
        found.append(" ")
    if len(found) == 1:
        return found[0]
    choices = (
        ["tab", WHITESPACE]
        if found == ["\t", " "]
        else [shlex.quote(found[0].replace("\t", "tab"))]
    )
    raise InputError(
        f"its lines have {' and '.join(map(repr, found))}, but need one separator throughout; if "
        f"they have one, name it, as in --sep {' or --sep '.join(choices)}"
    )
