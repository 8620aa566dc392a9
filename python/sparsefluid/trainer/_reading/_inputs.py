"""Opens what a job is given, which is files, tables or both, and takes their columns together."""

import os
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from itertools import chain
from typing import Any

import pyarrow as pa

from .._errors import InputError
from ._columns import Names, Roles, folded_names_in, shortened
from ._files import open_files
from ._frames import from_table, is_table
from ._recipe import folded, is_an_index
from ._sources import Chunk, FileOptions, Parse, Share, Source, with_gaps


def open_inputs(given: Any, title: str, key_rule: int, options: FileOptions) -> list[Source]:
    """`given` is a table, the name of files, or a list of either. `title` is a table's."""
    if not (isinstance(given, list | tuple) and _has_tables(given, options)):
        return (
            [from_table(given, title, key_rule)] if is_table(given) else open_files(given, options)
        )
    if any(isinstance(part, str) and part == "-" for part in given):
        raise InputError("standard input, -, cannot be read beside tables")
    sources = []
    for number, part in enumerate(given, 1):
        own_title = title.replace("the table", f"table {number}")
        sources += open_inputs(part, own_title, key_rule, options)
    return sources


def names_files(given: Any) -> bool:
    """Whether it is the name of a file, or a list that starts with one."""
    first = given[0] if isinstance(given, list | tuple) and given else given
    return isinstance(first, str | os.PathLike)


def _has_tables(parts: Sequence[Any], options: FileOptions) -> bool:
    """Tells a list with tables in it from a list of names, and from a list of rows."""
    if not parts or not isinstance(parts[0], Mapping):
        return any(map(is_table, parts))
    # A row's label or user is never a list, so a dict with nothing but lists is a table.
    columns = parts[0].values()
    has_only_lists = all(
        hasattr(it, "__len__") and not isinstance(it, str | Mapping) for it in columns
    )
    return options.label is not None and len(columns) > 0 and has_only_lists


def all_columns(sources: Sequence[Source], roles: Roles) -> Source:
    """Returns the source to make a recipe from: the first, or a log with its catalogs' features."""
    log = next((it for it in sources if None not in map(Names(it.names).find, roles.pair)), None)
    if not (log and log.has_names and roles.sides):
        return log or sources[0]
    columns, known = [(log, at) for at in range(len(log.names))], set(map(folded, log.names))
    for source in sources:
        for at, name in enumerate(source.names if source.has_names else ()):
            if folded(name) not in known and _is_named(name, roles):
                known.add(folded(name))
                columns.append((source, at))

    def first_cells(source: Source, at: int) -> pa.Array:
        return rows.column(at) if (rows := source.first_rows([at])) else pa.nulls(0)

    def parses(needed: Collection[int], share: Share) -> Iterator[Parse]:
        cells = {at: first_cells(*columns[at]) for at in needed}
        rows = max(map(len, cells.values()), default=0)
        padded = {
            at: pa.concat_arrays([it, pa.nulls(rows - len(it), it.type)])
            for at, it in cells.items()
        }
        yield partial(Chunk, with_gaps(padded, len(columns)))

    names = [source.names[at] for source, at in columns]
    return log if names == log.names else replace(log, names=names, parses=parses)


def without_later_columns(sources: Sequence[Source], roles: Roles) -> Roles:
    """Raises if a later source has a column that would be a feature, had the first one had it.

    Returns the roles without such columns among those to ignore, since a recipe cannot have them.
    """
    first, own, extra = sources[0], set(map(folded, sources[0].names)), set[str]()
    for source in (it for it in sources[1:] if it.has_names and first.has_names):
        names = [it for it in source.names if folded(it) not in own and not is_an_index(it)]
        extra.update(map(folded, names))
        unnamed = [name for name in names if not _is_named(name, roles)]
        lacks_some = not own - {""} <= set(map(folded, source.names))  # That is another error.
        if unnamed and not (roles.ids or roles.sides or lacks_some):
            raise InputError(
                f"{source.title} has {shortened(unnamed)}, which {first.title} lacks; give every "
                "file those columns, or leave them out with --ignore"
            )
    parts = ([it] if folded(it) in own | extra else it.split(",") for it in roles.ignore)
    ignore = [it for it in chain.from_iterable(parts) if folded(it) not in extra and it.strip()]
    return replace(roles, ignore=ignore) if extra else roles


def _is_named(name: str, roles: Roles) -> bool:
    return folded(name) in folded_names_in([*roles.ignore, *chain(*roles.sides.values())])
