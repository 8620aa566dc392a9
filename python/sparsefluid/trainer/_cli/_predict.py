"""Writes a score for each row of some files."""

from collections.abc import Iterator, Sequence

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from .._errors import warn
from .._reading._columns import Names
from .._reading._reader import Encoded, Reader
from .._reading._recipe import FEATURES, Recipe, distinct_names
from .._reading._samples import count_of, sliced
from .._reading._sources import Source
from .._reading._text import as_text
from .._serving._scorer import Scorer
from .._training._display import Display

_ENOUGH_IDS = 20
_MOST_WARNINGS = 10


def score_names(recipe: Recipe, first: Source, keep: Sequence[str]) -> list[str]:
    """None is that of a kept column."""
    taken, labels = {name.casefold() for name in _kept_names(first, keep)}, recipe.labels
    names = [f"{name}_score" for name in distinct_names(labels)] if len(labels) > 1 else ["score"]
    while any(name.casefold() in taken for name in names):
        names = [f"predicted_{name}" for name in names]
    return names


def _kept_names(first: Source, keep: Sequence[str]) -> list[str]:
    return [first.names[at] for at in Names(first.names).several(keep)]


def scored(
    scorer: Scorer, sources: Sequence[Source], keep: Sequence[str], display: Display
) -> Iterator[pa.Table]:
    """The kept columns as they were read, and then the scores."""
    reader = Reader(
        scorer.encoder,
        sources,
        FEATURES,
        lambda source: Names(source.names).several(keep),
        score=scorer.scores,
    )
    names = _kept_names(sources[0], keep) + score_names(scorer.encoder.recipe, sources[0], keep)
    display.start("predicting")
    for number, chunk in enumerate(reader.chunks()):
        if number == 0:
            _warn_of_strangers(scorer, chunk)
        if chunk.first_row == 0 and not chunk.source.has_names:
            _warn_of_a_header(scorer, chunk)
        is_text = chunk.source.layout.format != "parquet"
        kept = [_with_nulls(cells) if is_text else cells for cells in chunk.others]
        scores = chunk.samples["score"].reshape(count_of(chunk.samples), -1)
        yield pa.table([*kept, *scores.T.copy()], names)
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
