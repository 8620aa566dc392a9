"""The bytes of a text file, decompressed, as UTF-8, and cut into blocks of whole records."""

import codecs
import os
import re
import sys
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import chain, repeat, takewhile
from pathlib import Path

from sparsefluid._runtime._data import Dialect, Framing, Record

from ..._errors import InputError
from .._sources import FileOptions, Share
from ._containers import Content

LINES = Dialect("\n", False, False)  # For the formats in which a record is a line.
HEAD_LINES = 100

_BYTES_IN_A_BLOCK = 1 << 20
_BYTES_FOR_A_COLUMN = 1 << 10  # Each column of a block costs some microseconds.
_LONGEST_RECORD = 32 << 20
_HOLE = bytes(64)
_IF_COMPRESSED = ", or if it is compressed, unpack it or end its name in .gz, .zst, .xz or .zip"


class LineTooLong(InputError):
    def __init__(self, line: int) -> None:
        super().__init__(f"line {line} is longer than the limit of {_LONGEST_RECORD >> 20} MiB")


@dataclass(frozen=True)
class Block:
    text: bytes
    first_line: int  # From 1.
    framing: Framing

    def require_text(self) -> None:
        """Apart from the cutting, so that threads can share the work."""
        _require_text(self.text, self.first_line)


def line_breaks_in(record: Record) -> int:
    """Returns how many lines after its first the record ends."""
    return len(re.findall(r"\r\n?|\n", " ".join(record.fields)))


def contains(text: bytes, part: bytes) -> bool:
    """Far quicker than `in` when some byte of the part is absent, as it usually is."""
    return all(byte in text for byte in set(part)) and part in text


def quote_advice(text: bytes) -> str:
    if b'\\"' in text:
        return r"if \" stands for a quote there, pass --backslash-escapes"
    return "if quotes are plain text there, pass --no-quotes"


class TextFile:
    """With no content it is standard input, whose first block may be read any number of times."""

    def __init__(self, content: Content | None, encoding: str) -> None:
        try:
            "".encode(encoding)
        except (LookupError, ValueError):
            raise InputError(f"--encoding {encoding} is no encoding that Python knows") from None
        self.encoding = codecs.lookup(encoding).name.removesuffix("-sig")
        self._content, self._head = content, b""
        self._last: tuple[Block, Dialect] | None = None
        self._again: list[Block] = []  # The next one last.
        self._unread = self._decoded(_BYTES_IN_A_BLOCK)

    def head(self, options: FileOptions) -> tuple[bytes, int]:
        """The first lines, and how many bytes of a byte-order mark precede them. Call it once."""
        text, lines, is_all = b"", 0, True
        # A model knows what to expect, so a slow stream's first row need not wait for others.
        is_expected = self._content is None and options.trained_on
        enough = 1 + options.remembered.has_header if is_expected else HEAD_LINES
        comment = (options.comment or options.remembered.comment or "").encode()
        for data in _within_lines(self._unread):
            text, lines = text + data, lines + max(data.count(b"\n"), data.count(b"\r"))
            lines -= (b"\n" + data).count(b"\n" + comment) if comment else 0
            if lines >= enough or len(text) > _LONGEST_RECORD:
                is_all = False
                break
        if self._content is None:
            self._head = text
        else:
            self._unread = iter(())  # A job may have more files than can be open.
        mark = len(codecs.BOM_UTF8) * text.startswith(codecs.BOM_UTF8)
        head = text[mark : LINES.frame(text, is_all).size]
        if b"\0" in head[:4]:
            raise _not_text(1)
        _require_text(head, 1)
        if not head.strip():
            raise InputError("it is empty") if is_all or head else LineTooLong(1)
        return head, mark

    def peek(self) -> bytes:
        """Returns the first bytes of the text. Call it before `head`."""
        first = next(_within_lines(self._unread), b"")
        self._unread = chain([first], self._unread)
        return first

    def whole(self, most: int) -> bytearray | None:
        """Returns all the text, or None beyond so many bytes. Call it in place of `head`."""
        text = bytearray()
        for data in _within_lines(self._unread):
            text += data
            if len(text) > most:
                return None
        _require_text(text, 1)
        return text

    def require_not_utf8(self) -> None:
        """Refuses UTF-8 for a model that remembers another encoding, which would change its ids."""
        if self._content is not None:
            start = next(self._bytes(_BYTES_IN_A_BLOCK), b"").rpartition(b"\n")[0]
            if not start.isascii() and "\ufffd" not in start.decode(errors="replace"):
                raise InputError(
                    f"it seems to be UTF-8, but the model was trained on {self.encoding}; pass "
                    f"--encoding utf-8, or --encoding {self.encoding} if it is that"
                )

    def blocks(
        self, dialect: Dialect, start: int, line: int, share: Share, columns: int = 1
    ) -> Iterator[Block]:
        """From that byte of the text, which begins that line. A later share's lines are wrong."""
        size = max(_BYTES_IN_A_BLOCK, _BYTES_FOR_A_COLUMN * columns)
        if self._content is None:
            data = chain([self._head[start:]], self._unread)
        elif self.encoding == "utf-8" and self._content.plain_path:
            data = chain(_lines_of(self._content.plain_path, start, share, size))
        else:
            data = chain(_without_first(start, self._decoded(size)) if share.begin == 0 else ())
        blocks = _framed(data, dialect, line)
        return self._splitting(blocks, dialect) if self._content is None else blocks

    def split_last(self) -> bool:
        """Makes standard input's last block come again in two, unless it is a single record."""
        if self._last is None:
            return False
        (block, dialect), self._last = self._last, None
        text = block.text
        for end in (len(text) // 2, len(text) - 1):
            if (first := dialect.frame(text[:end], False)).size > 0:
                rest = text[first.size :]
                self._again += [
                    Block(rest, block.first_line + first.lines, dialect.frame(rest, True)),
                    Block(text[: first.size], block.first_line, first),
                ]
                return True
        return False

    def _splitting(self, blocks: Iterator[Block], dialect: Dialect) -> Iterator[Block]:
        self._again = []
        while block := (self._again.pop() if self._again else next(blocks, None)):
            self._last = block, dialect
            yield block

    def _decoded(self, size: int) -> Iterator[bytes]:
        data = self._bytes(size)
        if self.encoding != "utf-8":
            data = map(str.encode, codecs.iterdecode(data, self.encoding))
        yield from data

    def _bytes(self, size: int) -> Iterator[bytes]:
        if self._content is None:
            yield from takewhile(bool, map(os.read, repeat(sys.stdin.fileno()), repeat(size)))
            return
        yield from self._content.pieces(size)


def _framed(data: Iterable[bytes], dialect: Dialect, line: int) -> Iterator[Block]:
    parts: list[bytes] = []  # What follows the last whole record.
    size = tried = 0
    try:
        for more in chain(filter(None, data), [b""]):
            parts.append(more)
            size += len(more)
            # A long record is searched for its end only as it doubles.
            if more and _BYTES_IN_A_BLOCK < size < min(2 * tried, _LONGEST_RECORD):
                continue
            text = b"".join(parts)
            framing = dialect.frame(text, not more)
            if framing.stray_quote is not None:
                raise _stray_quote(text, dialect, line, framing.stray_quote)
            if framing.size > 0:
                yield Block(text[: framing.size], line, framing)
            parts, size = [text[framing.size :]], len(text) - framing.size
            if framing.open_quote is not None and (not more or size > _LONGEST_RECORD):
                raise InputError(
                    f"line {line + framing.open_quote} opens a quote that does not close"
                    f"{' within 32 MiB' * bool(more)}; {quote_advice(parts[0])}"
                )
            line, tried = line + framing.lines, size
            if size > _LONGEST_RECORD:
                raise LineTooLong(line)
    except UnicodeError as error:
        raise _undecodable(error, line + b"".join(parts).count(b"\n")) from None
    except OSError as error:
        raise InputError(f"it is damaged or cut short, after line {line - 1}: {error}") from None


def _stray_quote(text: bytes, dialect: Dialect, first_line: int, opening: int) -> InputError:
    record = [it for it in dialect.records(text, opening + 1) if it.line <= opening][-1]
    return InputError(
        f"line {first_line + opening} opens a quote that closes within a field of line "
        f"{first_line + record.line + line_breaks_in(record)}; {quote_advice(text)}"
    )


def _within_lines(data: Iterator[bytes]) -> Iterator[bytes]:
    """Gives errors their place. It leaves `data` open."""
    line = 1
    try:
        for more in data:
            line += more.count(b"\n")
            yield more
    except UnicodeError as error:
        raise _undecodable(error, line) from None
    except OSError as error:
        raise (
            error if error.errno else InputError(f"it is damaged or cut short: {error}")
        ) from None


def _lines_of(path: Path, start: int, share: Share, size: int) -> Iterator[bytes]:
    with path.open("rb") as file:
        length = os.fstat(file.fileno()).st_size

        def line_start(fraction: float) -> int:
            if fraction in (0, 1):
                return length if fraction else start
            file.seek(start + int((length - start) * fraction))
            while (line := file.readline(size)) and not line.endswith(b"\n"):
                pass
            return min(file.tell(), length)

        begin, end = map(line_start, share)
        file.seek(begin)
        yield from (file.read(min(size, end - at)) for at in range(begin, end, size))


def _without_first(count: int, data: Iterable[bytes]) -> Iterator[bytes]:
    for more in data:
        yield more[count:]
        count = max(0, count - len(more))


def _require_text(text: bytes | bytearray, line: int) -> None:
    try:
        text.decode()
    except UnicodeDecodeError as error:
        raise _not_text(line + LINES.frame(bytes(text[: error.start]), False).lines) from None
    if b"\0" in text and (at := text.find(_HOLE)) >= 0:
        line += LINES.frame(bytes(text[: at + 1]), False).lines
        raise InputError(f"it is damaged: line {line} has a run of zero bytes")


def _not_text(line: int) -> InputError:
    return InputError(
        f"line {line} is not UTF-8; name its encoding, as in --encoding cp1252 or --encoding "
        "utf-16" + _IF_COMPRESSED * (line == 1)
    )


def _undecodable(error: UnicodeError, line: int) -> InputError:
    if isinstance(error, UnicodeDecodeError):
        line += error.object[: error.start].decode(error.encoding, "replace").count("\n")
    advice = "; without a byte-order mark, UTF-16 is utf-16-le or utf-16-be" * (line == 1)
    return InputError(
        f"line {line} is not in its encoding; name the right one with --encoding{advice}"
    )
