"""Reads the users to recommend to, or the items to choose among."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa

from sparsefluid.features import MISSING

from .._dataset._entities import Entities, Kind, id_column
from .._errors import InputError
from .._reading._columns import locate
from .._reading._frames import from_table
from .._reading._reader import Reader
from .._reading._recipe import FEATURES, Recipe, folded
from .._reading._samples import Encoder
from .._reading._sources import Source
from .._reading._text import as_text
from ._recommender import Named


def recipe_of_side(recipe: Recipe, *sides: str) -> Recipe:
    """It reads no other column."""
    columns = [
        column if column.side in sides else replace(column, role="ignored", side=None)
        for column in recipe.columns
    ]
    return replace(recipe, columns=columns)


def named_in(recipe: Recipe, kind: Kind, sources: Sequence[Source]) -> Iterator[Named]:
    """One for each row. The ids may also be the only column, or be called "user" or "item"."""
    own, column = recipe_of_side(recipe, kind, f"{kind} feature"), id_column(recipe, kind)
    for given in sources:
        spaces, source, encoder = list(map(folded, given.names)), given, Encoder(own)
        is_list = len(spaces) == 1 and (given.layout.format == "csv" or not recipe.has_names)
        if is_list or (kind in spaces and column.namespace not in spaces):
            names = list(given.names)
            names[0 if is_list else spaces.index(kind)] = column.name
            source = replace(given, names=names, has_names=True)
            encoder = Encoder(replace(own, has_names=True))
        reader = Reader(encoder, [source], FEATURES, partial(_position_of_id, encoder.recipe, kind))
        for chunk in reader.chunks():
            ids = as_text(chunk.others[0], kind, key_rule=recipe.key_rule).cast(pa.large_string())
            yield Named(Entities.in_rows(chunk.samples, encoder, kind), ids)
        reader.finish(is_trained=True, may_be_empty=True)


def _position_of_id(recipe: Recipe, kind: Kind, source: Source) -> list[int]:
    return [locate(recipe, source, FEATURES)[recipe.columns.index(id_column(recipe, kind))]]


def named_from(recipe: Recipe, kind: Kind, given: Any) -> Named:
    """From a list of ids, or from a table, which may also have features."""
    recipe, name = replace(recipe, has_names=True), id_column(recipe, kind).name
    is_table = isinstance(given, Mapping) or hasattr(given, "columns")
    if isinstance(given, str | bytes) or not (is_table or isinstance(given, Iterable)):
        raise InputError(f"give the {kind}s as a list of ids, even if there is one, or as a table")
    if isinstance(given, list | tuple) and any(isinstance(row, Mapping) for row in given):
        given = [row if isinstance(row, Mapping) else {name: row} for row in given]
    elif not is_table:
        given = {name: given if hasattr(given, "dtype") or hasattr(given, "type") else list(given)}
    found = joined(
        named_in(recipe, kind, [from_table(given, f"the table of {kind}s", recipe.key_rule)])
    )
    is_blank = found.entities.keys == MISSING
    if kind == "user":
        is_blank &= ~found.entities.has_features  # A visitor may have features and no id.
    if is_blank.any():
        raise InputError(f"entry {is_blank.argmax() + 1} of the {kind}s has no {name!r}")
    return found


def joined(parts: Iterable[Named]) -> Named:
    none = Named(Entities.plain(np.empty(0, np.int64)), pa.nulls(0, pa.large_string()))
    entities, ids = zip(none, *parts, strict=True)
    return Named(Entities.joined(entities), pa.concat_arrays(ids))
