"""Reads lines of `user item item ...`, and lines that are each a basket, as users and items."""

import re
import zlib
from collections.abc import Collection, Iterator
from functools import partial

import pyarrow as pa

from sparsefluid._runtime._data import Record

from ..._errors import InputError
from .._sources import WHITESPACE, WHOLE, Chunk, FileOptions, Parse, Share, batch_of
from ._headers import names_a_list
from ._syntax import Syntax, offset_of_line
from ._text_files import HEAD_LINES, Block, TextFile, line_breaks_in

NAMES = ["user", "item"]

_SPACED_NUMBERS = re.compile(r"\s*\d+( +\d+)+\s*")


class ItemLinesFile:
    """Each item makes a row. A user with no items makes one row, whose item is missing."""

    def __init__(self, file: TextFile, has_users: bool, options: FileOptions) -> None:
        self._file, self._has_users = file, has_users
        head, mark = file.head(options)
        self.syntax = Syntax.of(options)
        if not self.syntax.sep:
            self.syntax = self.syntax.with_sep(_separator_in(head, self.syntax))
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
                user, cells = record.fields[0], [it for it in record.fields[1:] if it.strip()]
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


def _separator_in(head: bytes, syntax: Syntax) -> str:
    text = re.sub(r'"[^"\r\n]*"', "", syntax.without_comments(head).decode())
    if not (found := [sep for sep in "\t,;|" if sep in text]):
        return WHITESPACE
    cells = re.split(r"[\t,;|\r\n]", text)
    if len(found) > 1 or any(map(_SPACED_NUMBERS.fullmatch, cells)):
        marks = " and ".join(map(repr, found if len(found) > 1 else [*found, " "]))
        raise InputError(
            f"its lines have {marks}; name the separator with --sep, as in --sep {WHITESPACE}"
        )
    return found[0]
