"""Reads the users to recommend to, or the items to choose among."""

from collections.abc import Container, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa

from .._dataset._entities import Entities, Kind, id_column
from .._errors import InputError
from .._reading._columns import locate, namespaces_in_order
from .._reading._frames import from_table
from .._reading._reader import Reader
from .._reading._recipe import FEATURES, Recipe, namespaces
from .._reading._samples import Encoder
from .._reading._sources import Source
from .._reading._text import as_text
from ._recommender import Named


def recipe_of_side(recipe: Recipe, kind: Kind, features: Container[str] = ()) -> Recipe:
    """It reads the id, and those of that side's features whose namespaces are given."""
    columns = [
        column
        if column.side == kind
        or (column.side == f"{kind} feature" and column.namespace in features)
        else replace(column, role="ignored", side=None)
        for column in recipe.columns
    ]
    return replace(recipe, columns=columns)


def named_in(recipe: Recipe, kind: Kind, sources: Sequence[Source]) -> Iterator[Named]:
    """One for each row. A source may lack any of the features."""
    wanted = id_column(recipe, kind).namespace
    for source in sources:
        if recipe.has_names and source.has_names:
            spaces = namespaces(source.names)
        elif len(source.names) == 1:
            spaces = [wanted]
        else:
            spaces = namespaces_in_order(recipe, len(source.names))
        encoder = Encoder(recipe_of_side(recipe, kind, spaces))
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
    if isinstance(given, str | bytes | int):
        raise InputError(f"give the {kind}s as a list, even if there is one")
    if isinstance(given, list | tuple) and any(isinstance(row, Mapping) for row in given):
        given = [row if isinstance(row, Mapping) else {name: row} for row in given]
    elif not (isinstance(given, Mapping) or hasattr(given, "columns")):
        given = {name: given if hasattr(given, "dtype") or hasattr(given, "type") else list(given)}
    source = from_table(given, f"the {kind}s", recipe.key_rule, recipe)
    return joined(named_in(recipe, kind, [source]))


def joined(parts: Iterable[Named]) -> Named:
    none = Named(Entities.plain(np.empty(0, np.int64)), pa.nulls(0, pa.large_string()))
    entities, ids = zip(none, *parts, strict=True)
    return Named(Entities.joined(entities), pa.concat_arrays(ids))
