"""What `Model.predict` is given, as an Arrow table in which no cell depends on its neighbours."""

import datetime
import decimal
import functools
from collections import defaultdict
from collections.abc import Collection, Hashable, Mapping, Sequence
from itertools import chain
from typing import Any

import numpy as np
import pyarrow as pa

from .._errors import InputError
from .._reading._columns import namespaces_in_order
from .._reading._recipe import Recipe, folded, namespaces
from .._reading._text import as_text

_SIMPLE = {str, int, float, bool}
_BAGS = (list, tuple, set, frozenset, np.ndarray)


def as_arrow(table: Any, recipe: Recipe) -> pa.Table:
    if isinstance(table, list):
        table = _columns_of(table, recipe.has_names)
    if not hasattr(table, "items"):
        return pa.table(table)
    if any(getattr(getattr(table, "index", None), "names", ())):
        table = table.reset_index(allow_duplicates=True)
    used = {name for c in recipe.features for name in (folded(c.name), c.namespace)}
    columns = [
        (str(name), values)
        for name, values in table.items()
        if not recipe.has_names or folded(str(name)) in used
    ]
    names = [name for name, _ in columns]
    separators = _separators(recipe, names) if recipe.bags else [None] * len(names)
    arrays = [_array(*column, sep) for column, sep in zip(columns, separators, strict=True)]
    if len(set(map(len, arrays))) > 1:
        raise InputError("the table's columns differ in length")
    return pa.table(arrays, names)


def _columns_of(rows: list[Any], by_namespace: bool) -> dict[str, list[Any]]:
    """Each row may spell the names in its own letter case."""
    columns: dict[str, list[Any]] = defaultdict(lambda: [None] * len(rows))

    @functools.cache
    def columns_for(keys: tuple[Hashable, ...]) -> list[list[Any]]:
        names = list(map(str, keys))
        return [columns[name] for name in (namespaces(names) if by_namespace else names)]

    for at, row in enumerate(rows):
        if not isinstance(row, Mapping):
            raise InputError(f"row {at} must be a dict, not of type {type(row).__name__}")
        for column, cell in zip(columns_for(tuple(row)), row.values(), strict=True):
            column[at] = cell
    return columns


def _separators(recipe: Recipe, names: list[str]) -> list[str | None]:
    of_bags = {column.namespace: column.separator for column in recipe.bags}
    spaces = namespaces(names)
    if not recipe.has_names:
        spaces = namespaces_in_order(recipe, len(names)) or spaces
    return [of_bags.get(space) for space in spaces]


def _array(name: str, values: Any, separator: str | None) -> pa.Array | pa.ChunkedArray:
    if isinstance(values, str | bytes | Mapping) or not hasattr(values, "__len__"):
        raise InputError(f"the column {name!r} must be a list, not of type {type(values).__name__}")
    if isinstance(values, pa.Array | pa.ChunkedArray):
        return values
    if hasattr(values, "to_arrow"):  # Polars.
        return values.to_arrow()
    if str(getattr(values, "dtype", "object")) != "object":
        try:
            return pa.array(values, from_pandas=True)
        except (pa.ArrowException, OverflowError):  # As for categories of several types.
            pass
    return _from_cells(name, list(values), separator)


def _from_cells(name: str, cells: list[Any], separator: str | None) -> pa.Array:
    """Arrow would find one type for all: True beside 1.5 would be 1, a time beside a date a day."""
    kinds = set(map(type, cells)) - {type(None)}
    if len(kinds) <= 1 and kinds <= _SIMPLE:
        return _from_like_cells(cells)
    if kinds == {list}:
        return _from_bags(name, [cell or [] for cell in cells], separator)
    groups = defaultdict(list)
    for at, cell in enumerate(cells):
        groups[_kind_of(cell)].append(at)
    parts = []
    for kind, positions in groups.items():
        alike = [cells[at] for at in positions]
        parts.append(
            _from_bags(name, alike, separator) if kind is list else _from_like_cells(alike)
        )
    if len(parts) == 1:
        return parts[0]
    texts = [as_text(part, name, separator).cast(pa.large_string()) for part in parts]
    return pa.concat_arrays(texts).take(np.argsort(list(chain(*groups.values()))))


def _kind_of(cell: Any) -> object:
    """Cells of one kind have the Arrow type that each would have alone."""
    if isinstance(cell, _BAGS) and getattr(cell, "ndim", 1) > 0:
        return list
    if isinstance(cell, decimal.Decimal):
        return decimal.Decimal, cell.as_tuple().exponent
    if isinstance(cell, datetime.datetime):
        return type(cell), cell.tzinfo is None
    return type(cell), getattr(cell, "dtype", None)


def _from_bags(name: str, bags: Sequence[Collection[Any]], separator: str | None) -> pa.Array:
    items = _from_cells(name, list(chain.from_iterable(bags)), separator)
    return pa.LargeListArray.from_arrays(np.cumsum([0, *map(len, bags)]), items)


def _from_like_cells(cells: list[Any]) -> pa.Array:
    is_numpys = bool(cells) and isinstance(cells[0], np.datetime64)  # Arrow refuses a list of days.
    try:
        return pa.array(np.array(cells) if is_numpys else cells, from_pandas=True)
    except (pa.ArrowException, OverflowError):  # No Arrow type holds all integers, for one.
        return pa.array([None if cell is None else str(cell) for cell in cells], pa.string())
