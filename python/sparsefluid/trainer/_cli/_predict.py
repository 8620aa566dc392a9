"""Writes a score for each row of some files."""

import contextlib
import sys
from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
import pyarrow.parquet as pq

from .._errors import InputError, warn
from .._reading._columns import Names
from .._reading._reader import Encoded, Reader
from .._reading._recipe import FEATURES
from .._reading._samples import count_of, sliced
from .._reading._sources import Source
from .._reading._text import as_text
from .._serving._scorer import Scorer
from .._training._display import Display, say
from ._outputs import new_files

_ENOUGH_IDS = 20
_MOST_WARNINGS = 10
_FORMULA = r"^\s*[-+=@]"
_NUMBER = r"^\s*[-+]?[\d.,]*([eE][-+]?\d+)?\s*$"
_CONTROL = r"[\x00-\x08\x0b-\x1f\x7f-\x9f]"


def scored(
    scorer: Scorer, sources: Sequence[Source], keep: Sequence[str], display: Display
) -> Iterator[pa.Table]:
    """The kept columns as they were read, and then the score."""
    reader = Reader(
        scorer.encoder,
        sources,
        FEATURES,
        lambda source: Names(source.names).several(keep),
        score=scorer.scores,
    )
    names, score = [sources[0].names[at] for at in Names(sources[0].names).several(keep)], "score"
    while score in map(str.casefold, names):
        score = f"predicted_{score}"
    display.start("predicting")
    for number, chunk in enumerate(reader.chunks()):
        if number == 0:
            _warn_of_strangers(scorer, chunk)
        if chunk.first_row == 0 and not chunk.source.has_names:
            _warn_of_a_header(scorer, chunk)
        is_text = chunk.source.layout.format != "parquet"
        kept = [_with_nulls(cells) if is_text else cells for cells in chunk.others]
        yield pa.table([*kept, chunk.samples["score"]], [*names, score])
        display.advance(count_of(chunk.samples))
    reader.finish(is_trained=True)


def _with_nulls(cells: pa.Array) -> pa.Array:
    """In place of empty text. Lists from JSON lines are joined, since not every chunk has some."""
    text = as_text(cells, "", "|").cast(pa.large_string())
    return pc.if_else(pc.equal(text, ""), None, text)


def _warn_of_strangers(scorer: Scorer, chunk: Encoded) -> None:
    figures = zip(scorer.id_columns, *scorer.known_ids(chunk.samples), strict=True)
    strange = [
        (column, count) for column, known, count in figures if count >= _ENOUGH_IDS and not known
    ]
    for column, count in strange[:_MOST_WARNINGS]:
        warn(f"the model knows none of the first {count:,} ids in {column.name!r}")


def _warn_of_a_header(scorer: Scorer, chunk: Encoded) -> None:
    (known, count), (later_known, later_count) = (
        map(sum, scorer.known_ids(sliced(chunk.samples, *rows))) for rows in ((0, 1), (1, 100))
    )
    if count > 0 and known == 0 and 2 * later_known > later_count:
        warn(
            f"the model knows no id in the first row of {chunk.source.title}; if that is a header, "
            "pass --header"
        )


def write(tables: Iterator[pa.Table], out: Path | None, overwrite: bool, verbatim: bool) -> int:
    """Parquet or CSV by the name of `out`, or CSV to standard output. Returns how many rows."""
    if out and out.is_dir():
        raise InputError(f"{out} is a folder; name a file, such as {out / 'scores.csv'}")
    is_parquet = out is not None and out.suffix.lower() in (".parquet", ".pq")
    if not is_parquet:
        tables = _for_csv(tables, verbatim, to_terminal=out is None and sys.stdout.isatty())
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


def _for_csv(tables: Iterator[pa.Table], verbatim: bool, to_terminal: bool) -> Iterator[pa.Table]:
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
        *kept, scores = table.columns
        texts = [
            harmless(as_text(cells.combine_chunks(), name, "|").cast(pa.string()))
            for name, cells in zip(table.column_names, kept, strict=False)
        ]
        yield pa.table([*texts, scores], harmless(pa.array(table.column_names)).to_pylist())
    if marked:
        say(
            "cells that a spreadsheet would run as formulas now start with '; --verbatim stops that"
        )
