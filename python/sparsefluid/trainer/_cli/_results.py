"""Makes the tables of `predict` and `recommend`, a part at a time."""

from collections.abc import Iterator, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from .._errors import InputError
from .._reading._columns import Names
from .._reading._reader import Reader
from .._reading._recipe import FEATURES, distinct_names
from .._reading._samples import count_of
from .._reading._sources import Source
from .._reading._text import as_text
from .._training._display import Display, say
from .._using._recommender import Named, Recommender
from .._using._scorer import Scorer
from ._tables import Part

_RESULTS_AT_ONCE = 1 << 17


def scored(
    scorer: Scorer, sources: Sequence[Source], keep: Sequence[str], display: Display
) -> Iterator[Part]:
    """Yields the kept columns as they were read, and then the scores under other names."""

    def kept_in(source: Source) -> list[int]:
        return Names(source.names).several(keep)

    kept, labels = [sources[0].names[at] for at in kept_in(sources[0])], scorer.recipe.labels
    names = [f"{name}_score" for name in distinct_names(labels)] if len(labels) > 1 else ["score"]
    while set(map(str.casefold, names)) & set(map(str.casefold, kept)):
        names = [f"predicted_{name}" for name in names]
    reader = Reader(scorer.encoder, sources, FEATURES, kept_in, score=scorer.tallied)
    coverage = scorer.coverage()
    display.start("predicting")
    for number, chunk in enumerate(reader.chunks()):
        coverage.add(chunk)
        if number == 0:  # A stream's end may be far off.
            coverage.warn(are_first=True)
        is_text = chunk.source.layout.format != "parquet"
        columns = [_with_nulls(cells) if is_text else cells for cells in chunk.others]
        scores = chunk.samples["score"].reshape(count_of(chunk.samples), -1)
        yield Part(pa.table([*columns, *scores.T.copy()], kept + names), names)
        display.advance(len(scores))
    reader.finish(is_trained=True)
    for line in coverage.lines():
        say(line)


def _with_nulls(cells: pa.Array) -> pa.Array:
    """Turns empty text into nulls. It joins JSON's lists, since not every chunk has some."""
    text = as_text(cells, "", "|").cast(pa.large_string())
    return pc.if_else(pc.equal(text, ""), None, text)


def recommended(
    recommender: Recommender, users: Named, items: Named | None, k: int, display: Display
) -> Iterator[Part]:
    """Yields at least one part, which may be empty."""
    among = None if items is None else recommender.candidates(items)
    count, size = len(users.entities), max(1, _RESULTS_AT_ONCE // k)
    if len((among or recommender.all_items).items.entities) == 0:
        raise InputError("the model knows no item to choose among")
    if blank := np.count_nonzero(recommender.are_blank(users.entities)):
        say(recommender.about_blank_users(int(blank), count))
    display.start("recommending", count, unit="users")
    for at in range(0, max(count, 1), size):
        rows = np.arange(at, min(at + size, count))
        found = recommender.recommend(users.entities.take(rows), k, among)
        yield Part(found.as_table(("user", "item"), users.ids.take(rows)), ("rank", "score"))
        display.advance(len(rows))
