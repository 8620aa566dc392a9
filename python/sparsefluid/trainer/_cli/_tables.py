"""Writes tables as Parquet or CSV, in which users' text stays text."""

import contextlib
import re
import sys
from collections.abc import Container, Iterator
from functools import partial
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
import pyarrow.parquet as pq

import sparsefluid as fluid

from .._errors import InputError
from .._reading._text import as_text
from .._training._display import say
from ._outputs import new_files

_FORMULA = r"^\s*[-+=@]"
_NUMBER = r"^\s*[-+]?[\d.,]*([eE][-+]?\d+)?\s*$"
_CONTROL = r"[\x00-\x08\x0b-\x1f\x7f-\x9f]"
# A CSV file under such a name would be misread, by this program too.
_NOT_WRITTEN = re.compile(
    r"\.(xlsx?|ods|zip|xz|zstd|tar|tgz|feather|arrows?|ipc|(nd)?jsonl?)(\.(gz|bz2|zst|lz4))?$",
    re.IGNORECASE,
)


def write(
    tables: Iterator[pa.Table],
    numbers: Container[str],
    out: Path | None,
    overwrite: bool,
    verbatim: bool,
) -> int:
    """Parquet or CSV by the name of `out`, or CSV to standard output. Returns how many rows.

    In CSV, all columns but those named in `numbers` are text.
    """
    out = out and fluid.io.local_path(out)
    if out and out.is_dir():
        raise InputError(f"{out} is a folder; name a file, such as {out / 'scores.csv'}")
    if out and _NOT_WRITTEN.search(out.name):
        raise InputError(f"--out takes the name of a .csv, .tsv or .parquet file, not {out}")
    is_parquet = out is not None and out.suffix.lower() in (".parquet", ".pq")
    if not is_parquet:
        tables = _for_csv(
            tables, numbers, verbatim, to_terminal=out is None and sys.stdout.isatty()
        )
    dialect = pa.csv.WriteOptions(delimiter="\t" if out and ".tsv" in out.suffixes else ",")
    rows, writer = 0, None
    with contextlib.ExitStack() as stack:
        sink = sys.stdout.buffer
        if out:
            staging = stack.enter_context(new_files(out, out.parent, overwrite))
            sink = stack.enter_context(pa.output_stream(staging / out.name))
        for table in tables:
            if writer is None:
                open_writer, schema = (
                    pq.ParquetWriter
                    if is_parquet
                    else partial(pa.csv.CSVWriter, write_options=dialect),
                    table.schema,
                )
                writer = stack.enter_context(open_writer(sink, schema))
            if table.schema != schema:
                raise InputError("the files differ in the types of the columns to --keep")
            writer.write_table(table)
            sink.flush()  # Rows from a stream may come slowly.
            rows += len(table)
    return rows


def _for_csv(
    tables: Iterator[pa.Table], numbers: Container[str], verbatim: bool, to_terminal: bool
) -> Iterator[pa.Table]:
    marked = 0

    def harmless(text: pa.Array) -> pa.Array:
        nonlocal marked
        if verbatim:
            return text
        if to_terminal:
            text = pc.replace_substring_regex(text, _CONTROL, "\ufffd")
        is_formula = pc.and_not(*(pc.match_substring_regex(text, p) for p in (_FORMULA, _NUMBER)))
        marked += pc.sum(is_formula, min_count=0).as_py()
        return pc.if_else(is_formula, pc.utf8_replace_slice(text, 0, 0, "'"), text)

    for table in tables:
        columns = [
            cells
            if name in numbers
            else harmless(as_text(cells.combine_chunks(), name, "|").cast(pa.string()))
            for name, cells in zip(table.column_names, table.columns, strict=True)
        ]
        yield pa.table(columns, harmless(pa.array(table.column_names)).to_pylist())
    if marked:
        say(
            "cells that a spreadsheet would run as formulas now start with '; --verbatim stops that"
        )
