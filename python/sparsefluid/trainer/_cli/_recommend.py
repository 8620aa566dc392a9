"""The best items for each of some users."""

from collections.abc import Collection, Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow as pa

from .._dataset._entities import Kind, id_column
from .._errors import InputError, warn
from .._reading._columns import shortened
from .._reading._files import open_files
from .._reading._recipe import folded
from .._reading._samples import keys_of
from .._reading._sources import Chunk, FileOptions, Parse, Share, Source, batch_of, describe_files
from .._training._display import Display, say
from .._using._recommender import Named, Recommender
from .._using._sides import joined, named_in, namespaces_by_name, recipe_of_side

NUMBERS = ("rank", "score")
_RESULTS_AT_ONCE = 1 << 17
_ROWS_TO_LOOK_AT = 20


def require_table_name(out: Path | None) -> None:
    if out and not {".csv", ".tsv", ".txt", ".parquet", ".pq"} & set(map(str.lower, out.suffixes)):
        raise InputError(f"--out takes the name of a .csv, .tsv or .parquet file, not {out}")


def read(
    recommender: Recommender, users: list[str] | None, items: list[str] | None, how: FileOptions
) -> tuple[Named, Named | None]:
    """Returns the users to recommend to, and the items to choose among if some are named."""
    asked = _read(recommender, "user", users, how) if users else recommender.users
    how = replace(how, header=None, names=None) if users else how
    return asked, _read(recommender, "item", items, how) if items else None


def _read(recommender: Recommender, kind: Kind, files: list[str], how: FileOptions) -> Named:
    """Returns each id once, in the order of the files."""
    recipe = recommender.description.recipe
    # Any first row is taken for a header, since only the model can tell a list's first id from one.
    own = replace(recipe_of_side(recipe, kind), has_names=True)
    sources = open_files(files, replace(how, trained_on=own))
    for source in sources if how.sep is None else ():
        _require_no_spaced_columns(recommender, kind, source)
    if how.header is None and how.names is None:
        sources = [_with_its_first_row(recommender, kind, source) for source in sources]
    say(describe_files(f"{kind}s", sources))
    entities, ids = joined(named_in(recommender, kind, sources))
    first, read = sources[0], namespaces_by_name(recipe, kind)
    unread = [name for name in first.names if name and folded(name) not in read]
    if unread and first.has_names and len(first.names) > 1:
        say(f"ignored  {shortened(unread)} in {first.title}")
    if len(entities) == 0:
        raise InputError(f"{sources[0].title} has no {kind}s")
    distinct = entities.distinct()
    numbers = distinct.numbers_of(entities.keys)
    firsts = np.sort(np.unique(numbers, return_index=True)[1])
    if blank := np.count_nonzero(numbers < 0):
        warn(f"rows with no {kind} were skipped: {blank:,}")
        firsts = firsts[numbers[firsts] >= 0]
    return Named(distinct.take(numbers[firsts]), ids.take(firsts))


def _is_known(recommender: Recommender, kind: Kind, text: str) -> bool:
    recipe = recommender.description.recipe
    keys = keys_of(pa.array([text]), id_column(recipe, kind), recipe)
    return bool(recommender.table.contains(keys)[0])


def _require_no_spaced_columns(recommender: Recommender, kind: Kind, source: Source) -> None:
    """An id may have spaces, so they are never taken for a separator unasked."""
    first, column = source.names[0], id_column(recommender.description.recipe, kind)
    if len(source.names) > 1 or len(words := first.split()) < 2 or source.layout.format != "csv":
        return
    if folded(first) == column.namespace or _is_known(recommender, kind, first):
        return
    rows = source.first_rows([0])
    cells = [] if rows is None else rows.column(0)[:_ROWS_TO_LOOK_AT].to_pylist()
    if not any(_is_known(recommender, kind, cell) for cell in cells) and any(
        len(parts := cell.split()) == len(words)
        and any(_is_known(recommender, kind, part) for part in parts)
        for cell in [first, *cells]
    ):
        raise InputError(
            f"{source.title} seems to have columns between spaces; pass --sep whitespace"
        )


def _with_its_first_row(recommender: Recommender, kind: Kind, source: Source) -> Source:
    """Makes the first row a row of data, if it is no header."""
    recipe = recommender.description.recipe
    column, first = id_column(recipe, kind), source.names[0]
    names = {kind, column.namespace} if recipe.has_names else {kind}
    is_named = bool(names & set(map(folded, source.names)))
    if not source.layout.has_header:
        return source
    if len(source.names) > 1:
        if is_named:
            return source
        if recipe.has_names:  # Advice to pass --names would fail for the second of two files.
            raise InputError(
                f"{source.title} lacks {column.name!r}; its first line has "
                f"{shortened(source.names)}. Give it a header that calls the ids {column.name!r}"
            )
    elif not _is_known(recommender, kind, first):
        if is_named:
            return source
        # An unknown item with no features is left out and named, so a header does no harm as one.
        if kind == "user" and not first.isdecimal():
            raise InputError(
                f"{source.title} starts with {first[:80]!r}, which could be a header or a new "
                "user; pass --header or --no-header"
            )

    def parses(needed: Collection[int], share: Share) -> Iterator[Parse]:
        yield partial(Chunk, batch_of([pa.array([cell]) for cell in source.names]))
        yield from source.parses(needed, share)

    layout = replace(source.layout, has_header=False)
    numbers = list(map(str, range(len(source.names))))
    return replace(source, names=numbers, parses=parses, layout=layout, has_names=False)


def recommended(
    recommender: Recommender, users: Named, items: Named | None, k: int, display: Display
) -> Iterator[pa.Table]:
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
        yield found.as_table(("user", "item"), users.ids.take(rows))
        display.advance(len(rows))
