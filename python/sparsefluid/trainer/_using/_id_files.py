"""Reads the files of users to recommend to, or of items to choose among."""

from collections.abc import Callable, Collection, Iterator
from dataclasses import replace
from functools import partial

import numpy as np
import pyarrow as pa

from sparsefluid.features import MISSING

from .._dataset._entities import Kind, id_column
from .._errors import InputError, warn
from .._reading._columns import shortened
from .._reading._files import open_files
from .._reading._recipe import folded
from .._reading._samples import keys_of
from .._reading._sources import Chunk, FileOptions, Parse, Share, Source, batch_of, describe_files
from ._recommender import Named, Recommender
from ._sides import joined, named_in, namespaces_by_name, recipe_of_side

_ROWS_TO_LOOK_AT = 20


def read_id_files(
    recommender: Recommender,
    kind: Kind,
    files: list[str],
    how: FileOptions,
    say: Callable[[str], None],
) -> Named:
    """Returns each id once, in the order of the files."""
    recipe = recommender.recipe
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
    if blank := np.count_nonzero(entities.keys == MISSING):
        warn(f"rows with no {kind} were skipped: {blank:,}")
    keys, firsts = np.unique(entities.keys, return_index=True)
    firsts = firsts[keys != MISSING]
    return Named(entities.distinct(), ids.take(firsts)).take(np.argsort(firsts))


def _is_known(recommender: Recommender, kind: Kind, text: str) -> bool:
    keys = keys_of(pa.array([text]), id_column(recommender.recipe, kind), recommender.recipe)
    return bool(recommender.table.contains(keys)[0])


def _require_no_spaced_columns(recommender: Recommender, kind: Kind, source: Source) -> None:
    """An id may have spaces, so they are never taken for a separator unasked."""
    first, column = source.names[0], id_column(recommender.recipe, kind)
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
    recipe = recommender.recipe
    column, first = id_column(recipe, kind), source.names[0]
    names = {kind, column.namespace} if recipe.has_names else {kind}
    is_named = bool(names & set(map(folded, source.names)))
    is_list = len(source.names) == 1
    is_an_id = is_list and _is_known(recommender, kind, first)
    if not source.layout.has_header or (is_named and not is_an_id):
        return source
    if not is_list and recipe.has_names:  # Advice to pass --names would fail for a second file.
        raise InputError(
            f"{source.title} lacks {column.name!r}; its first line has "
            f"{shortened(source.names)}. Give it a header that calls the ids {column.name!r}"
        )
    # An unknown item with no features is left out and named, so a header does no harm as one.
    if is_list and kind == "user" and not (is_an_id or first.isdecimal()):
        raise InputError(
            f"{source.title} starts with {first[:80]!r}, which could be a header or a new user; "
            "pass --header or --no-header"
        )

    def parses(needed: Collection[int], share: Share) -> Iterator[Parse]:
        yield partial(Chunk, batch_of([pa.array([cell]) for cell in source.names]))
        yield from source.parses(needed, share)

    layout = replace(source.layout, has_header=False)
    numbers = list(map(str, range(len(source.names))))
    return replace(source, names=numbers, parses=parses, layout=layout, has_names=False)
