"""Finds the files that names, patterns and folders stand for, and opens each in its format."""

import glob
import os
from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TypeAlias
from urllib.parse import unquote

import pyarrow as pa

from .._errors import InputError, warn
from ._formats._delimited import DelimitedFile
from ._formats._json_lines import JsonLinesFile
from ._formats._parquet import ParquetFile
from ._formats._sparse_text import NAMES, SparseTextFile
from ._formats._text_files import TextFile, plain_suffix
from ._recipe import FEATURES, Format, Layout, folded
from ._sources import STANDARD_INPUT, Chunk, FileOptions, Parse, Share, Source, batch_of, blaming

Files: TypeAlias = str | os.PathLike[str] | Sequence[str | os.PathLike[str]]

_FORMATS: dict[str, Format] = {
    **dict.fromkeys((".csv", ".tsv"), "csv"),
    **dict.fromkeys((".json", ".jsonl", ".ndjson"), "jsonl"),
    **dict.fromkeys((".libsvm", ".svm", ".svmlight"), "libsvm"),
    **dict.fromkeys((".ffm", ".libffm"), "libffm"),
}
_NULL_PARTITION = "__HIVE_DEFAULT_PARTITION__"
_NOT_PLAIN_FOLDERS = {
    "_delta_log": "is a Delta table, which keeps deleted rows too; export it as Parquet",
    "_temporary": "is still being written, or its job failed: it has a folder _temporary",
}


def open_files(files: Files, options: FileOptions) -> list[Source]:
    """A name that is no file's is taken as a pattern, and "-" as standard input."""
    names = [os.fspath(x) for x in ([files] if isinstance(files, str | os.PathLike) else files)]
    if not names:
        raise InputError("no file was named")
    if options.trained_on:
        expected = options.trained_on.with_role(*FEATURES, "label")
        options = replace(options, expected=[column.name for column in expected])
    if "-" in names:
        if len(names) > 1:
            raise InputError("standard input, -, cannot be read beside other files")
        return [_open(None, options)]
    paths = [path for name in names for path in _matches(Path(name))]
    sources = []
    for path, partition in zip(paths, _partitions(paths, names, options), strict=True):
        sources.append(_with_constants(_open(path, options), partition))
        options = replace(options, expected=options.expected or sources[0].names)
    return sources


def _matches(name: Path) -> list[Path]:
    if name.is_file():
        return [name]
    if name.exists() and not name.is_dir():
        raise InputError(f"{name} is a pipe or a device; give it as standard input, and name it -")
    paths = (
        [name] if name.exists() else list(map(Path, sorted(glob.glob(str(name), recursive=True))))
    )
    files = [path for path in paths if path.is_file()]
    in_folders = (path for folder in paths if folder.is_dir() for path in _files_in(folder))
    # Spark leaves empty files: its _SUCCESS, and a part for each task that had no rows.
    found = list(filter(os.path.getsize, files)) or list(filter(os.path.getsize, in_folders))
    if not found and not files:
        raise InputError(f"there is no file {'with any content in ' * name.is_dir()}{name}")
    return found or files


def _files_in(folder: Path) -> Iterator[Path]:
    for path in sorted(folder.iterdir()):
        if path.name in _NOT_PLAIN_FOLDERS and path.is_dir():
            raise InputError(f"{folder} {_NOT_PLAIN_FOLDERS[path.name]}")
        if not path.name.startswith(("_", ".")) or (path.is_dir() and "=" in path.name):
            yield from _files_in(path) if path.is_dir() else [path]


def _partitions(
    paths: list[Path], names: list[str], options: FileOptions
) -> list[dict[str, str | None]]:
    """For each file, the columns in its path, as in country=de/.

    One counts if it is within a folder that was named, varies, or is expected. Any other may be
    no column at all, as in runs/rate=0.1/.
    """

    def pairs(parts: Sequence[str]) -> dict[str, str | None]:
        split = (part.partition("=") for part in parts if "=" in part[1:])
        return {unquote(k): None if v == _NULL_PARTITION else unquote(v) for k, _, v in split}

    found = [pairs(path.parent.parts) for path in paths]
    above = {key for name in names for key in pairs(Path(name).parts) if "*" not in name}
    expected = set(map(folded, options.expected))
    keys = [
        key
        for key in dict.fromkeys(key for its in found for key in its)
        if key not in above or folded(key) in expected or len({x.get(key) for x in found}) > 1
    ]
    return [{key: its.get(key) for key in keys} for its in found]


def _with_constants(source: Source, constants: dict[str, str | None]) -> Source:
    own = set(map(folded, source.names))
    if not (added := {key: value for key, value in constants.items() if folded(key) not in own}):
        return source

    def widened(parse: Parse) -> Chunk:
        chunk = parse()
        more = (pa.repeat(pa.scalar(v, pa.string()), len(chunk.batch)) for v in added.values())
        return replace(chunk, batch=batch_of([*chunk.batch.columns, *more]))

    def parses(needed: Collection[int], share: Share) -> Iterator[Parse]:
        for parse in source.parses([at for at in needed if at < len(source.names)], share):
            yield partial(widened, parse)

    return replace(source, names=[*source.names, *added], parses=parses)


def _open(path: Path | None, options: FileOptions) -> Source:
    title = STANDARD_INPUT if path is None else str(path)
    with blaming(title):
        if (kind := _format_of(path, options)) == "parquet":
            if path is None:
                raise InputError("Parquet must be a file, since it is read from its end")
            parquet = ParquetFile(path)
            return Source(title, parquet.names, parquet.parses, Layout(kind), path=path)
        file = TextFile(path, options.encoding or options.remembered.encoding)
        if options.encoding is None and file.encoding != "utf-8":
            file.warn_if_utf8(title)
        source = _open_text(file, kind, title, options)
        return replace(source, path=path, split_last=file.split_last)


def _open_text(file: TextFile, kind: Format, title: str, options: FileOptions) -> Source:
    layout = Layout(kind, file.encoding)
    if kind == "csv":
        text = DelimitedFile(file, options)
        return Source(title, text.names, text.parses, text.layout, text.has_names, text.sep)
    if kind != "jsonl":
        return Source(title, NAMES, SparseTextFile(file, kind, options).parses, layout)
    lines = JsonLinesFile(file, options)
    own = set(map(folded, lines.own_names))
    wanted = options.trained_on.features if options.trained_on else []
    if absent := [column.name for column in wanted if folded(column.name) not in own]:
        warn(f"the first lines of {title} lack {absent}, so those are read as missing")
    return Source(title, lines.names, lines.parses, layout)


def _format_of(path: Path | None, options: FileOptions) -> Format:
    if path is not None:
        with path.open("rb") as file:
            start = file.read(4)
            file.seek(-len(start), os.SEEK_END)
            if start == file.read() == b"PAR1":
                return "parquet"
        if start == b"PAR1" and path.suffix == ".parquet":
            raise InputError("it is Parquet, but its end is missing")
        if path.suffix in (".7z", ".tgz", ".xlsx", ".xz", ".zip") or plain_suffix(path) == ".tar":
            raise InputError("only Parquet and text can be read, compressed as .gz, .zst or .bz2")
    remembered = "csv" if options.remembered.format == "parquet" else options.remembered.format
    named = _FORMATS.get(plain_suffix(path)) if path else None
    return options.format or ("csv" if options.sep else named or remembered)
