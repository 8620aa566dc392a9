"""The best items for each of some users."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import pyarrow as pa

from .._dataset._entities import Kind
from .._errors import warn
from .._reading._files import open_files
from .._reading._sources import FileOptions, describe_files
from .._serving._recommender import Named, Recommender
from .._serving._sides import joined, named_in, recipe_of_side
from .._training._display import Display, say

NUMBERS = ("rank", "score")
_RESULTS_AT_ONCE = 1 << 17


def read(recommender: Recommender, kind: Kind, files: list[str], how: FileOptions) -> Named:
    """Each id once, in the order of the files."""
    recipe = recommender.description.recipe
    sources = open_files(files, replace(how, trained_on=recipe_of_side(recipe, kind)))
    say(describe_files(f"{kind}s", sources))
    entities, ids = joined(named_in(recipe, kind, sources))
    distinct = entities.distinct()
    numbers = distinct.numbers_of(entities.keys)
    firsts = np.sort(np.unique(numbers, return_index=True)[1])
    if blank := np.count_nonzero(numbers < 0):
        warn(f"rows with no {kind} were skipped: {blank:,}")
        firsts = firsts[numbers[firsts] >= 0]
    return Named(distinct.take(numbers[firsts]), ids.take(firsts))


def recommended(
    recommender: Recommender, users: Named, items: Named | None, k: int, display: Display
) -> Iterator[pa.Table]:
    among = None if items is None else recommender.candidates(items)
    count, size = len(users.entities), max(1, _RESULTS_AT_ONCE // k)
    if unknown := np.count_nonzero(~recommender.table.contains(users.entities.keys)):
        say(f"{unknown:,} of the {count:,} users were not trained on")
    display.start("recommending", count, unit="users")
    for at in range(0, max(count, 1), size):
        rows = np.arange(at, min(at + size, count))
        found = recommender.recommend(users.entities.take(rows), k, among)
        yield found.as_table(("user", "item"), users.ids.take(rows))
        display.advance(len(rows))
