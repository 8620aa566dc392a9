"""Writes a score for each row of some files."""

from collections.abc import Iterator, Sequence

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from .._reading._columns import Names
from .._reading._reader import Reader
from .._reading._recipe import FEATURES, Recipe, distinct_names
from .._reading._samples import count_of
from .._reading._sources import Source
from .._reading._text import as_text
from .._training._display import Display, say
from .._using._scorer import Scorer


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
    coverage = scorer.coverage()
    display.start("predicting")
    for number, chunk in enumerate(reader.chunks()):
        coverage.add(chunk)
        if number == 0:  # A stream's end may be far off.
            coverage.warn(are_first=True)
        is_text = chunk.source.layout.format != "parquet"
        kept = [_with_nulls(cells) if is_text else cells for cells in chunk.others]
        scores = chunk.samples["score"].reshape(count_of(chunk.samples), -1)
        yield pa.table([*kept, *scores.T.copy()], names)
        display.advance(count_of(chunk.samples))
    reader.finish(is_trained=True)
    for line in coverage.lines():
        say(line)


def _with_nulls(cells: pa.Array) -> pa.Array:
    """In place of empty text. Lists from JSON lines are joined, since not every chunk has some."""
    text = as_text(cells, "", "|").cast(pa.large_string())
    return pc.if_else(pc.equal(text, ""), None, text)
