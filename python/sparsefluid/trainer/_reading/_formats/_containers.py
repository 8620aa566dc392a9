"""Gives the bytes that a file holds, whether it is plain, compressed or an archive of one table."""

import contextlib
import lzma
import re
import shutil
import tarfile
import tempfile
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from dataclasses import dataclass
from functools import partial
from pathlib import Path, PurePath
from typing import IO, Any

import pyarrow as pa

from ..._errors import InputError
from .._columns import shortened

_ARROWS_CODECS = {".bz2": "bz2", ".gz": "gzip", ".lz4": "lz4", ".zst": "zstd", ".zstd": "zstd"}
_TAR = re.compile(r"\.(tar(\.(gz|bz2|xz))?|tgz)$", re.IGNORECASE)
# What file managers and publishers put in an archive beside its table.
_NO_TABLE = re.compile(
    r"(^|/)(__MACOSX/|\.[^/]*$|_SUCCESS$|(readme|licen[cs]e)[^/]*$)|\.(md|pdf|html)$", re.IGNORECASE
)
_DAMAGE = (EOFError, lzma.LZMAError, tarfile.TarError, zipfile.BadZipFile, zlib.error)
_BYTES_AT_ONCE = 1 << 20


@dataclass(frozen=True)
class Content:
    """Bytes that can be read from their start any number of times."""

    suffix: str  # Of the table's own name, in lower case, such as ".csv".
    open: Callable[[], AbstractContextManager[Any]]
    plain_path: Path | None = None  # Set if the file holds the bytes as they are.

    @staticmethod
    def of(path: Path) -> "Content":
        path, suffix = path.absolute(), path.suffix.lower()
        if _TAR.search(path.name):
            with _damage_as_os_error(), tarfile.open(path) as tar:
                name = _only_table([it.name for it in tar if it.isfile()])
            return Content(_suffix_of(name), partial(_in_tar, path, name))
        if suffix == ".zip":
            with _damage_as_os_error(), zipfile.ZipFile(path) as archive:
                name = _only_table([it.filename for it in archive.infolist() if not it.is_dir()])
            return Content(_suffix_of(name), partial(_in_zip, path, name))
        if suffix in (".xz", ".lzma"):
            return Content(_suffix_of(path.stem), partial(lzma.open, path))
        if codec := _ARROWS_CODECS.get(suffix):
            return Content(_suffix_of(path.stem), partial(pa.input_stream, path, codec))
        return Content.plain(path)

    @staticmethod
    def plain(path: Path) -> "Content":
        path = path.absolute()
        return Content(path.suffix.lower(), partial(pa.input_stream, path, None), path)

    @staticmethod
    def in_memory(data: bytes | bytearray) -> "Content":
        return Content("", partial(pa.BufferReader, data))

    def pieces(self, size: int) -> Iterator[bytes]:
        """Yields up to `size` bytes at a time. Raises an OSError for a damaged file."""
        with _damage_as_os_error(), self.open() as stream:
            yield from iter(partial(stream.read, size), b"")

    @contextlib.contextmanager
    def seekable(self) -> Iterator[Path | IO[bytes]]:
        """Gives what a reader can seek in: the file itself, or else an unpacked copy."""
        if self.plain_path:
            yield self.plain_path
            return
        with tempfile.TemporaryFile() as copy:
            with _damage_as_os_error(), self.open() as stream:
                shutil.copyfileobj(stream, copy, _BYTES_AT_ONCE)
            copy.seek(0)
            yield copy


def _suffix_of(name: str) -> str:
    return PurePath(name).suffix.lower()


def _only_table(names: list[str]) -> str:
    tables = [name for name in names if not _NO_TABLE.search(name)]
    if not tables:
        raise InputError("the archive holds no table")
    if len(tables) > 1:
        raise InputError(
            f"the archive holds several files, {shortened(tables, 10)}; unpack it, and name those "
            "to read"
        )
    return tables[0]


@contextlib.contextmanager
def _in_zip(path: Path, name: str) -> Iterator[IO[bytes]]:
    with zipfile.ZipFile(path) as archive:
        try:
            member = archive.open(name)
        except RuntimeError as error:  # It needs a password, or a method that Python lacks.
            raise InputError(f"{error}; unpack it first") from None
        with member:
            yield member


@contextlib.contextmanager
def _in_tar(path: Path, name: str) -> Iterator[IO[bytes] | None]:
    with tarfile.open(path) as tar:
        yield tar.extractfile(next(it for it in tar if it.name == name and it.isfile()))


@contextlib.contextmanager
def _damage_as_os_error() -> Iterator[None]:
    """Arrow's codecs raise an OSError for damage, and Python's each have a class of their own."""
    try:
        yield
    except _DAMAGE as error:
        raise OSError(str(error)) from None
