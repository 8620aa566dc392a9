"""How a text separates, quotes and comments its fields."""

import functools
import re
from dataclasses import dataclass, replace
from typing import ClassVar

from sparsefluid._runtime._data import Dialect

from ..._errors import InputError
from .._recipe import Format, Layout
from .._sources import WHITESPACE, FileOptions

_SPELLINGS = {r"\t": "\t", "tab": "\t", r"\s+": WHITESPACE}
_QUOTED = rb'"[^"]*(?:""[^"]*)*"(?!")'
_QUOTED_WITH_ESCAPES = rb'"[^"\\]*(?:(?:""|\\[\s\S])[^"\\]*)*"(?!")'
_RUN_OF_SPACES = re.compile(rb"  +")


@dataclass(frozen=True)
class Syntax:
    ABOUT_A_COMMENT: ClassVar = (
        "seems to be a comment; pass --comment '#' to skip such lines, or --comment '' if they "
        "are rows"
    )

    sep: str  # Empty until it is known.
    quotes: bool
    escapes: bool
    comment: str | None  # None if the user has not said, and empty if there are no comments.

    @staticmethod
    def of(options: FileOptions) -> "Syntax":
        remembered, sep = options.remembered, options.sep or ""
        escapes = options.backslash_escapes
        syntax = Syntax(
            _SPELLINGS.get(sep, sep),
            remembered.quotes if options.quotes is None else options.quotes,
            remembered.backslash_escapes if escapes is None else escapes,
            remembered.comment if options.comment is None else options.comment,
        )
        if set(sep) & set("\r\n") or (syntax.quotes and '"' in sep):
            raise InputError(f"{sep!r} cannot be a separator")
        if set(syntax.comment or "") & set('\r\n"'):
            raise InputError(f"{syntax.comment!r} cannot start a comment")
        return syntax

    def with_sep(self, sep: str) -> "Syntax":
        return replace(self, sep=sep)

    def layout(self, format: Format, encoding: str) -> Layout:
        return Layout(format, encoding, self.quotes, self.escapes, comment=self.comment)

    @property
    def delimiter(self) -> str:
        """What separates the fields of a text that has been `tidied`."""
        return " " if self.sep == WHITESPACE else self.sep

    @functools.cached_property
    def dialect(self) -> Dialect:
        return Dialect(self.delimiter, self.quotes, self.escapes)

    def tidied(self, text: bytes) -> bytes:
        """Empties the comments, and makes white space single spaces. Each line keeps its number."""
        text = self.without_comments(text)
        if self.sep != WHITESPACE:
            return text
        parts = self._split_at_quoted(b"\n" + text + b"\n")
        parts[::2] = map(_with_single_spaces, parts[::2])
        return b"".join(parts)[1:-1]

    def without_comments(self, text: bytes) -> bytes:
        if not self.comment or (mark := self.comment.encode()) not in text:
            return text
        comment = rb"(?<![^\r\n])" + re.escape(mark) + rb"[^\r\n]*"
        return re.sub(self._quoted_field + b"|" + comment, rb"\1", text)

    def misplaced_escape(self, text: bytes) -> int | None:
        r"""Returns the offset of a \" that closes a quote in the middle of its field, if any."""
        if not self.quotes or self.escapes or b"\\" not in text or b'\\"' not in text:
            return None
        field_end = re.compile(rb" *(?:[\r\n]|\Z|" + re.escape(self.delimiter.encode()) + b")")
        for field in re.finditer(self._quoted_field, text):
            if field[0].endswith(b'\\"') and not field_end.match(text, field.end()):
                return field.end()
        return None

    def _split_at_quoted(self, text: bytes) -> list[bytes]:
        """Every second part is a quoted field."""
        return re.split(self._quoted_field, text) if b'"' in text else [text]

    @property
    def _quoted_field(self) -> bytes:
        """A pattern with one group. Without quotes, it matches nothing."""
        if not self.quotes:
            return rb"((?!))"
        before = b"" if self.sep == WHITESPACE else (self.sep[-1:] or ",;|").encode()
        start = rb"(?<![^\r\n\t " + re.escape(before) + b"])"
        return b"(" + start + (_QUOTED_WITH_ESCAPES if self.escapes else _QUOTED) + b")"


def advice_on_comments(line: bytes) -> str:
    """For a line that cannot be read. Returns an empty text unless it starts as a comment does."""
    mark = re.match(rb"#|%|//", line)
    return f"to skip such lines, pass --comment '{mark[0].decode()}'" if mark else ""


def offset_of_line(text: bytes, line: int) -> int:
    """Lines are counted from 0."""
    return sum(map(len, text.splitlines(keepends=True)[:line]))


def _with_single_spaces(text: bytes) -> bytes:
    text = text.replace(b"\t", b" ")
    if b"  " in text:
        text = _RUN_OF_SPACES.sub(b" ", text)
    for end in (b"\n", b"\r"):
        text = text.replace(b" " + end, end).replace(end + b" ", end)
    return text
