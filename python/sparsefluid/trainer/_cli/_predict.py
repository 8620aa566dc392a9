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
from .._reading._columns import find_columns
from .._reading._recipe import Recipe
from .._reading._samples import FEATURES, keys_of, read_samples
from .._reading._sources import Source
from .._reading._text import as_text
from .._serving._model import Scorer
from .._training._display import Display, say
from ._outputs import new_files

_ENOUGH_IDS = 20
_FORMULA = r"^\s*[-+=@]"
_NUMBER = r"^\s*[-+]?[\d.,]*([eE][-+]?\d+)?\s*$"
_CONTROL = r"[\x00-\x08\x0b-\x1f\x7f-\x9f]"


def scored(
    recipe: Recipe, scorer: Scorer, sources: Sequence[Source], keep: Sequence[str], display: Display
) -> Iterator[pa.Table]:
    """The kept columns as they were read, and then the score."""
    positions = {id(source): find_columns(source.names, keep) for source in sources}
    names, score = [sources[0].names[at] for at in positions[id(sources[0])]], "score"
    while score in map(str.casefold, names):
        score = f"predicted_{score}"
    display.start("predicting")
    for number, (source, chunk, samples) in enumerate(read_samples(recipe, sources, FEATURES)):
        if number == 0:
            _warn_of_strangers(recipe, scorer, samples)
        kept = [chunk.columns[at] for at in positions[id(source)]]
        yield pa.table([*kept, scorer.scores(samples)], [*names, score])
        display.advance(len(samples))


def _warn_of_strangers(recipe: Recipe, scorer: Scorer, samples: pa.Table) -> None:
    for column in recipe.with_role("id", "bag"):
        keys = keys_of(samples, column)
        if len(keys) >= _ENOUGH_IDS and not scorer.table.contains(keys).any():
            warn(f"the model knows none of the first {len(keys):,} ids in {column.name!r}")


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
