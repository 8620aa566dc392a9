"""Tables to read from, a chunk at a time: files of Parquet or delimited text, or one in memory."""

import contextlib
import csv
import glob
import os
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TypeAlias

import duckdb
import pyarrow as pa

from .._errors import InputError
from .._prefetch import prefetched
from ._database import connect, in_one_line, stream
from ._delimited import DelimitedFile, TextOptions

Files: TypeAlias = str | os.PathLike[str] | Sequence[str | os.PathLike[str]]

_CELLS_IN_A_CHUNK = 1 << 21


@dataclass(frozen=True)
class Chunk:
    columns: list[pa.Array]
    source: str
    first_row: int

    def __len__(self) -> int:
        return len(self.columns[0])

    def place(self, row: int) -> str:
        return f"data row {self.first_row + row + 1} of {self.source}"


@dataclass(frozen=True)
class Source:
    title: str
    names: list[str]  # Without a header, the columns' numbers.
    has_names: bool
    sep: str | None
    batches: Callable[[int], Iterator[pa.RecordBatch]]

    def __str__(self) -> str:
        header = "a header" if self.has_names else "no header"
        return self.title + (f", with {header} and the separator {self.sep!r}" if self.sep else "")

    def chunks(self) -> Iterator[Chunk]:
        done = 0
        with _blaming(self.title):
            for batch in self.batches(max(64, _CELLS_IN_A_CHUNK // len(self.names))):
                if len(batch) > 0:
                    yield Chunk(batch.columns, self.title, done)
                done += len(batch)


def from_table(table: pa.Table, title: str) -> Source:
    return Source(title, table.column_names, True, None, lambda rows: iter(table.to_batches(rows)))


def open_files(files: Files, options: TextOptions) -> list[Source]:
    """A name that is no file's is taken as a pattern."""
    names = [files] if isinstance(files, str | os.PathLike) else files
    if not names:
        raise InputError("no file was named")
    return [_open(path, options) for name in names for path in _matches(Path(name))]


def describe_files(role: str, sources: Sequence[Source]) -> str:
    first, *rest = sources
    others = [source.title for source in rest[:3]] + [f"{len(rest) - 3:,} more"] * (len(rest) > 3)
    return f"{role:9}{first}{'; and ' * bool(rest)}{', '.join(others)}"


def _matches(name: Path) -> list[Path]:
    if name.is_dir():
        raise InputError(f"{name} is a folder; name its files, as in '{name / '*.csv'}'")
    if name.exists() and not name.is_file():
        raise InputError(f"{name} is a pipe or a device; save its content as a file")
    paths = [name] if name.exists() else map(Path, sorted(glob.glob(str(name), recursive=True)))
    if not (found := [path for path in paths if path.is_file()]):
        raise InputError(f"there is no file {name}")
    return found


def _open(path: Path, options: TextOptions) -> Source:
    pattern = glob.escape(str(path.absolute()))
    with _blaming(str(path)):
        with path.open("rb") as file:
            start = file.read(4)
            file.seek(-len(start), os.SEEK_END)
            if start == file.read() == b"PAR1":
                return _open_parquet(str(path), pattern)
        if start == b"PAR1" and path.suffix == ".parquet":
            raise InputError("it is Parquet, but its end is missing")
        if path.suffix in (".7z", ".bz2", ".xlsx", ".xz", ".zip"):
            raise InputError("only Parquet and text can be read, compressed as .gz or .zst")
        text = DelimitedFile(str(path), pattern, options)
        return Source(
            str(path),
            text.names,
            text.has_names,
            text.sep,
            lambda rows: prefetched(text.batches(rows)),
        )


def _open_parquet(title: str, pattern: str) -> Source:
    query, values = "FROM read_parquet($path, hive_partitioning = false)", {"path": pattern}
    with connect() as connection:
        columns = connection.execute(f"DESCRIBE {query}", values).fetchall()
    names = ["" if name.startswith("__index_level_") else name for name, *_ in columns]  # pandas'.
    return Source(
        title, names, True, None, lambda rows: prefetched(stream(query, {**values}, rows))
    )


@contextlib.contextmanager
def _blaming(title: str) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise InputError(f"cannot read {title}: {error}") from None
    except (duckdb.Error, csv.Error, OSError, UnicodeError) as error:
        raise InputError(f"cannot read {title}: {in_one_line(error)}") from None
