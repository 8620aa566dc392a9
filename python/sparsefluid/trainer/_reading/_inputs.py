"""Opens what a job is given, which is files, tables or both, and takes their columns together."""

import os
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import pyarrow as pa

from .._errors import InputError
from ._columns import Names, Roles, folded_names_in, shortened
from ._files import open_files
from ._frames import from_table, is_table
from ._recipe import folded, is_an_index
from ._sources import Chunk, FileOptions, Parse, Share, Source, batch_of


def open_inputs(given: Any, title: str, key_rule: int, options: FileOptions) -> list[Source]:
    """`given` is a table, the name of files, or a list of either. `title` is a table's."""
    if not (isinstance(given, list | tuple) and _has_tables(given, options)):
        return (
            [from_table(given, title, key_rule)] if is_table(given) else open_files(given, options)
        )
    if any(isinstance(part, str) and part == "-" for part in given):
        raise InputError("standard input, -, cannot be read beside tables")
    return [
        source
        for number, part in enumerate(given, 1)
        for source in open_inputs(
            part, title.replace("the table", f"table {number}"), key_rule, options
        )
    ]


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
    if not roles.sides:
        return sources[0]
    logs = (it for it in sources if None not in map(Names(it.names).find, roles.pair))
    if (log := next(logs, None)) is None:
        return sources[0]
    # A column's name, with the source that supplies it and its position there.
    added: dict[str, tuple[Source, int]] = {}
    known = set(map(folded, log.names))
    for source in sources:
        for at, name in enumerate(source.names if source.has_names and log.has_names else ()):
            if folded(name) not in known and _is_named(name, roles):
                known.add(folded(name))
                added[name] = source, at
    columns = [*((log, at) for at in range(len(log.names))), *added.values()]

    def first_rows(needed: Collection[int]) -> Chunk:
        cells = {at: _first_cells(*columns[at]) for at in needed}
        rows = max(map(len, cells.values()), default=0)
        padded = {
            at: pa.concat_arrays([it, pa.nulls(rows - len(it), it.type)])
            for at, it in cells.items()
        }
        return Chunk(batch_of([padded.get(at, pa.nulls(rows)) for at in range(len(columns))]))

    def parses(needed: Collection[int], share: Share) -> Iterator[Parse]:
        yield partial(first_rows, needed)

    return replace(log, names=[*log.names, *added], parses=parses) if added else log


def _is_named(name: str, roles: Roles) -> bool:
    lists = [*roles.ignore, *(it for side in roles.sides.values() for it in side)]
    return folded(name) in folded_names_in(lists)


def _first_cells(source: Source, at: int) -> pa.Array:
    rows = source.first_rows([at])
    return pa.nulls(0) if rows is None else rows.column(at)


def without_later_columns(sources: Sequence[Source], roles: Roles) -> Roles:
    """Raises if a later source has a column that would be a feature, had the first one had it.

    Returns the roles without such columns among those to ignore, since a recipe cannot have them.
    """
    first, *later = sources
    own = set(map(folded, first.names))
    extra = {
        folded(name): (name, source)
        for source in reversed(later)
        if source.has_names and first.has_names
        for name in source.names
        if folded(name) not in own and not is_an_index(name)
    }
    ignore = []
    for text in roles.ignore:
        parts = [text] if folded(text) in own or folded(text) in extra else text.split(",")
        ignore += [part for part in parts if folded(part) not in extra and part.strip()]
    if not (roles.ids or roles.sides):
        for name, source in extra.values():
            lacks_some = not own - {""} <= set(map(folded, source.names))  # That is another error.
            if not (_is_named(name, roles) or lacks_some):
                names = [
                    it for it, its in extra.values() if its is source and not _is_named(it, roles)
                ]
                raise InputError(
                    f"{source.title} has {shortened(names)}, which {first.title} lacks; give "
                    "every file those columns, or leave them out with --ignore"
                )
    return replace(roles, ignore=ignore) if extra else roles
