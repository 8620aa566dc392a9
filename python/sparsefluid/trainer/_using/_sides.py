"""Reads the users to recommend to, or the items to choose among."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa

from sparsefluid.features import MISSING

from .._dataset._entities import Entities, Kind, id_column
from .._errors import InputError
from .._reading._columns import locate, namespaces_in_order, shortened
from .._reading._frames import flattened, from_table
from .._reading._reader import Reader
from .._reading._recipe import FEATURES, Recipe, folded, namespaces
from .._reading._samples import Encoder, keys_of
from .._reading._sources import Source
from .._reading._text import as_text
from ._recommender import Named, Recommender
from ._scorer import in_pieces

_OTHER: dict[Kind, Kind] = {"user": "item", "item": "user"}
# A column with one of these names asks for something, so it cannot be passed over as others are.
_REQUESTS = {"candidates", "exclude", "history", "items", "k", "seen", "users"}


def recipe_of_side(recipe: Recipe, *sides: str) -> Recipe:
    """Returns a recipe that reads only the columns of those sides."""
    columns = [
        column if column.side in sides else replace(column, role="ignored", side=None)
        for column in recipe.columns
    ]
    return replace(recipe, columns=columns)


def named_in(recommender: Recommender, kind: Kind, sources: Sequence[Source]) -> Iterator[Named]:
    """Reads each row. The ids may also be the only column, or be called "user" or "item"."""
    for source in sources:
        yield from _named_in(recommender, recommender.recipe, kind, source)


def named_from(recommender: Recommender, kind: Kind, given: Any) -> Named:
    """Reads a list of ids or of dicts, or a table, which may also have features.

    A DataFrame may have further columns, as a file may. Dicts are written for the call, so each of
    their names must count.
    """
    if plain := recommender.read_quickly(kind, given):
        return plain
    recipe = replace(recommender.recipe, has_names=True)
    name, own = id_column(recipe, kind).name, namespaces_by_name(recipe, kind)
    is_table = isinstance(given, Mapping) or hasattr(given, "columns")
    if isinstance(given, str | bytes) or not (is_table or isinstance(given, Iterable)):
        raise InputError(f"give the {kind}s as a list of ids, even if there is one, or as a table")
    if hasattr(given, "dtype") or hasattr(given, "type"):
        given = given if is_table else {name: given}
    elif not is_table:
        entries = list(given)
        has_dicts = any(isinstance(entry, Mapping) for entry in entries)
        given = _rows_of(entries, recipe, kind) if has_dicts else {name: entries}
    source = from_table(given, f"the table of {kind}s", recipe.key_rule)
    found = joined(_named_in(recommender, recipe, kind, in_pieces(source, recipe.key_count)))
    if isinstance(given, Mapping) and _position_of_partners(recipe, kind, source) is None:
        for unknown in (it for it in source.names if folded(it) not in own):
            raise InputError(f"{source.title} has {_cannot_be_used(unknown, recipe, kind)}")
    is_blank = found.entities.keys == MISSING
    if kind == "user":
        is_blank &= ~found.entities.has_features  # A visitor may have features and no id.
    if is_blank.any():
        raise InputError(f"entry {is_blank.argmax() + 1} of the {kind}s has no {name!r}")
    return found


def namespaces_by_name(recipe: Recipe, kind: Kind) -> dict[str, str]:
    """Returns the namespace of each column of that side, by each folded name that it goes by."""
    own = [it.namespace for it in recipe.columns if it.side in (kind, f"{kind} feature")]
    return {kind: id_column(recipe, kind).namespace} | dict(zip(own, own, strict=True))


def _rows_of(entries: list[Any], recipe: Recipe, kind: Kind) -> list[dict[str, Any]]:
    own, column, rows = namespaces_by_name(recipe, kind), id_column(recipe, kind), []
    for number, entry in enumerate(entries, 1):
        row: dict[str, Any] = {}
        for name, cell in (
            flattened(entry) if isinstance(entry, Mapping) else [(column.name, entry)]
        ):
            if (namespace := own.get(folded(name))) is None:
                has_id = any(own.get(folded(it)) == column.namespace for it, _ in flattened(entry))
                lack = "" if has_id else f"no {column.name!r}, but "
                problem = lack + _cannot_be_used(name, recipe, kind)
                raise InputError(f"entry {number} of the {kind}s has {problem}")
            if namespace in row:
                raise InputError(f"entry {number} of the {kind}s gives its {namespace!r} twice")
            row[namespace] = cell
        rows.append({column.namespace: None} | row)
    return rows


def _named_in(
    recommender: Recommender, recipe: Recipe, kind: Kind, given: Source
) -> Iterator[Named]:
    own, column = recipe_of_side(recipe, kind, f"{kind} feature"), id_column(recipe, kind)
    spaces, source = list(map(folded, given.names)), given
    is_list = len(spaces) == 1 and (given.layout.format == "csv" or not recipe.has_names)
    if is_list or (kind in spaces and column.namespace not in spaces):
        names = list(given.names)
        names[0 if is_list else spaces.index(kind)] = column.name
        source, own = replace(given, names=names, has_names=True), replace(own, has_names=True)
    for name in source.names if not is_list else ():
        if folded(name) in _REQUESTS - {it.namespace for it in recipe.columns}:
            raise InputError(f"{source.title} has {_cannot_be_used(name, recipe, kind)}")
    at = locate(own, source, FEATURES)[recipe.columns.index(column)]
    partners = _position_of_partners(replace(recipe, has_names=own.has_names), kind, source)
    others = [at] if partners is None else [at, partners]
    reader = Reader(encoder := Encoder(own), [source], FEATURES, lambda _: others)
    for chunk in reader.chunks():
        entities = Entities.in_rows(chunk.samples, encoder, kind)
        if partners is not None:
            _require_known_pairs(recommender, kind, entities, chunk.others[1], source, partners)
        ids = as_text(chunk.others[0], kind, key_rule=recipe.key_rule).cast(pa.large_string())
        yield Named(entities, ids)
    reader.finish(is_trained=True, may_be_empty=True)


def _position_of_partners(recipe: Recipe, kind: Kind, source: Source) -> int | None:
    """Finds the column of items in a table of users, or that of users in a table of items."""
    if recipe.has_names and source.has_names:
        spaces = namespaces(source.names)
    else:
        spaces = namespaces_in_order(
            recipe_of_side(recipe, kind, f"{kind} feature"), len(source.names)
        )
    other = _OTHER[kind]
    names = {other, id_column(recipe, other).namespace} - namespaces_by_name(recipe, kind).keys()
    return next((at for at, space in enumerate(spaces) if space in names), None)


def _require_known_pairs(
    recommender: Recommender, kind: Kind, own: Entities, cells: pa.Array, source: Source, at: int
) -> None:
    """The log that a model was trained on may list its users, since it asks for nothing new."""
    recipe, name = recommender.recipe, source.names[at]
    text = as_text(cells, name, "|", recipe.key_rule)
    keys = keys_of(text, id_column(recipe, _OTHER[kind]), recipe)
    if kind == "item" and (keys != MISSING).any():
        raise InputError(
            f"{source.title} has the users {name!r} too, but all users share one list of items; "
            "leave that column out, or score each user's own items with predict"
        )
    if kind == "user" and not (recommender.has_pairs(own.keys, keys) | (keys == MISSING)).all():
        raise InputError(
            f"{source.title} pairs users with new items in {name!r}, which would not count; leave "
            "that column out, add the pairs with train --init-from, or score them with predict"
        )


def _cannot_be_used(name: str, recipe: Recipe, kind: Kind) -> str:
    known = [it.name for it in recipe.columns if it.side in (kind, f"{kind} feature")]
    return f"{name[:80]!r}, which the model cannot use; it reads only {shortened(known)}"


def joined(parts: Iterable[Named]) -> Named:
    found = list(parts)
    if not found:
        return Named(Entities.plain(np.empty(0, np.int64)), pa.nulls(0, pa.large_string()))
    if len(found) == 1:
        return found[0]
    entities, ids = zip(*found, strict=True)
    return Named(Entities.joined(entities), pa.concat_arrays(ids))
