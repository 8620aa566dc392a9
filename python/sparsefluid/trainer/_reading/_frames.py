"""Tables in memory, as Arrow's, in which no cell depends on its neighbours."""

import contextlib
import datetime
import decimal
import functools
import os
from collections import defaultdict
from collections.abc import Collection, Hashable, Iterator, Mapping, Sequence, Set
from functools import partial
from itertools import chain
from typing import Any

import numpy as np
import pyarrow as pa

from .._errors import InputError
from ._nested import flat_names, has_structs, without_structs
from ._recipe import Layout, Recipe, folded, namespaces
from ._sources import Chunk, Parse, Share, Source, blaming, rows_in_a_chunk
from ._text import as_text, is_list

LONGEST_NAME, _DEEPEST = 1024, 64
_CELLS_IN_A_CHUNK = 1 << 18
_MOST_GAPS_IN_OBJECTS = 32  # For each value, so that memory stays in proportion to the input.
_SIMPLE = {str, int, float, bool}
_BAGS = (list, tuple, set, frozenset, np.ndarray)


def is_table(data: object) -> bool:
    """Rather than the name of a file, or several."""
    if isinstance(data, list | tuple):
        return any(isinstance(row, Mapping) for row in data[:1])
    return not isinstance(data, str | os.PathLike | Iterator | Set)


def from_table(data: Any, title: str, key_rule: int, scored_by: Recipe | None = None) -> Source:
    """For a model to score, the columns that it does not read may hold anything."""
    with blaming(title) if hasattr(data, "__arrow_c_stream__") else contextlib.nullcontext():
        table = _as_arrow(data, key_rule, scored_by)
    names = flat_names(table.schema)
    size = rows_in_a_part(len(names))

    def parses(needed: Collection[int], share: Share) -> Iterator[Parse]:
        rows = table[round(len(table) * share.begin) : round(len(table) * share.end)]
        return (partial(Chunk, without_structs(batch)) for batch in rows.to_batches(size))

    return Source(title, names, parses, Layout("parquet"), is_large=len(table) > size)


def rows_in_a_part(columns: int) -> int:
    """Returns how many of a table's rows one thread takes at a time."""
    return rows_in_a_chunk(columns, _CELLS_IN_A_CHUNK)


def beside_one_row(source: Source, shared: Source) -> Source:
    """Each row of `source` also has the cells of the other's only row."""
    cells = shared.first_rows(())
    assert cells is not None
    return source.with_constants(shared.names, cells)


def _as_arrow(table: Any, key_rule: int, recipe: Recipe | None) -> pa.Table:
    by_name = recipe is None or recipe.has_names
    is_nested = False
    if isinstance(table, list | tuple):
        table, is_nested = _columns_of(table, by_name)
    if not hasattr(table, "items"):
        if not (hasattr(table, "__arrow_c_stream__") or hasattr(table, "__arrow_c_array__")):
            raise TypeError(
                "expected a pandas, Polars or Arrow table, a dict of lists or a list of dicts, "
                f"not a {type(table).__name__}"
            )
        return table if isinstance(table, pa.Table) else pa.table(table)
    if any(getattr(getattr(table, "index", None), "names", ())):
        table = table.reset_index(allow_duplicates=True)
    columns = [(str(name), values) for name, values in table.items()]
    unread, used = [], set[str]()
    if recipe and by_name:
        used = {name for c in recipe.features for name in (folded(c.name), c.namespace)}
        outers = {name[:at] for name in used for at, char in enumerate(name) if char == "."}
        wanted = used | outers
        unread = [name for name, _ in columns if folded(name) not in wanted]
        columns = [column for column in columns if folded(column[0]) in wanted]
        for outer, dot, _ in (name.partition(".") for name in unread * is_nested):
            if dot and folded(outer) in used:
                raise InputError(f"the column {outer!r} must hold values, and not objects")
    arrays = []
    for name, values in columns:
        try:
            arrays.append(_array(name, values, key_rule))
        except UnicodeError as error:
            raise InputError(f"the column {name!r} has text that is not Unicode: {error}") from None
        if has_structs(arrays[-1].type) and folded(name) in used:
            raise InputError(f"the column {name!r} must hold values, and not objects")
    if len(set(map(len, arrays))) > 1:
        raise InputError("the table's columns differ in length")
    nulls = [pa.nulls(len(arrays[0]) if arrays else 0)] * len(unread)
    return pa.table(arrays + nulls, [name for name, _ in columns] + unread)


def _columns_of(rows: Sequence[Any], by_namespace: bool) -> tuple[dict[str, list[Any]], bool]:
    """And whether any is nested. Each row may spell the names in its own letter case."""
    is_nested = False
    columns: dict[str, list[Any]] = defaultdict(lambda: [None] * len(rows))

    @functools.cache
    def columns_for(keys: tuple[Hashable, ...]) -> list[list[Any]]:
        names = list(map(str, keys))
        return [columns[name] for name in (namespaces(names) if by_namespace else names)]

    for at, row in enumerate(rows):
        if not isinstance(row, Mapping):
            raise InputError(f"row {at} must be a dict, not of type {type(row).__name__}")
        cells = dict(flattened(row)) if dict in map(type, row.values()) else row
        is_nested |= cells is not row
        for column, cell in zip(columns_for(tuple(cells)), cells.values(), strict=True):
            column[at] = cell
    return columns, is_nested


def flattened(
    row: Mapping[Any, Any], prefix: str = "", depth: int = 1
) -> Iterator[tuple[str, Any]]:
    """A nested field is a column such as `user.id`, as in JSON lines, and with their limits."""
    if depth > _DEEPEST:
        raise InputError(f"the field {prefix[:80]!r} nests more than {_DEEPEST} deep")
    for name, cell in row.items():
        path = f"{prefix}{name}"
        if 4 * len(path) > LONGEST_NAME < len(path.encode(errors="replace")):
            raise InputError(f"the name {path[:80]!r}... is over {LONGEST_NAME:,} bytes")
        if isinstance(cell, dict):
            yield from flattened(cell, f"{path}.", depth + 1)
        else:
            yield path, cell


def _array(name: str, values: Any, key_rule: int) -> pa.Array | pa.ChunkedArray:
    if isinstance(values, str | bytes | Mapping) or not hasattr(values, "__len__"):
        raise InputError(
            f"the column {name!r} must be a list, not of type {type(values).__name__}; if the dict "
            "is one row, put it in a list"
        )
    if isinstance(values, pa.Array | pa.ChunkedArray):
        return values
    if hasattr(values, "to_arrow"):  # Polars.
        return values.to_arrow()
    kind = getattr(values, "dtype", "object")
    if str(getattr(getattr(kind, "categories", None), "dtype", kind)).startswith("interval"):
        return pa.array(values.astype(str).where(values.notna()), from_pandas=True)  # From `cut`.
    if str(kind) != "object":
        with contextlib.suppress(pa.ArrowException, OverflowError):  # Categories may mix types.
            return pa.array(values, from_pandas=True)
    return _from_cells(name, list(values), key_rule)


def _from_cells(name: str, cells: list[Any], key_rule: int) -> pa.Array:
    """Arrow would find one type for all: True beside 1.5 would be 1, a time beside a date a day."""
    kinds = set(map(type, cells)) - {type(None)}
    if len(kinds) <= 1 and kinds <= _SIMPLE:
        return _from_like_cells(cells)
    if kinds == {list}:
        return _from_bags(name, [cell or [] for cell in cells], key_rule)
    if dict in kinds and all(type(it) is dict or it is None or _is_nan(it) for it in cells):
        return _from_dicts(name, [it if type(it) is dict else {} for it in cells], key_rule)
    groups = defaultdict(list)
    for at, cell in enumerate(cells):
        groups[_kind_of(cell)].append(at)
    parts = []
    for kind, positions in groups.items():
        alike = [cells[at] for at in positions]
        parts.append(_from_bags(name, alike, key_rule) if kind is list else _from_like_cells(alike))
    if len(parts) == 1:
        return parts[0]
    in_lists = list in groups
    texts = [_as_texts(part, name, key_rule, in_lists) for part in parts]
    return pa.concat_arrays(texts).take(np.argsort(list(chain(*groups.values()))))


def _as_texts(cells: pa.Array, name: str, key_rule: int, in_lists: bool) -> pa.Array:
    """Beside lists, any other cell is a list of one item."""
    if not in_lists:
        return as_text(cells, name, key_rule=key_rule).cast(pa.large_string())
    if not is_list(cells.type):
        cells = pa.LargeListArray.from_arrays(np.arange(len(cells) + 1), cells)
    offsets, items = cells.offsets, cells.values
    while is_list(items.type):
        offsets, items = items.offsets.take(offsets), items.values
    return pa.LargeListArray.from_arrays(offsets, _as_texts(items, name, key_rule, False))


def _kind_of(cell: Any) -> object:
    """Cells of one kind have the Arrow type that each would have alone."""
    if isinstance(cell, _BAGS) and getattr(cell, "ndim", 1) > 0:
        return list
    if isinstance(cell, decimal.Decimal):
        return decimal.Decimal, cell.as_tuple().exponent
    if isinstance(cell, datetime.datetime):
        return type(cell), cell.tzinfo is None
    return type(cell), getattr(cell, "dtype", None)


def _from_bags(name: str, bags: Sequence[Collection[Any]], key_rule: int) -> pa.Array:
    items = _from_cells(name, list(chain.from_iterable(bags)), key_rule)
    return pa.LargeListArray.from_arrays(np.cumsum([0, *map(len, bags)]), items)


def _from_dicts(name: str, cells: list[dict[Any, Any]], key_rule: int) -> pa.Array:
    """Each field is read as a column would be."""
    fields = list(dict.fromkeys(chain.from_iterable(cells)))
    if len(fields) * len(cells) > _MOST_GAPS_IN_OBJECTS * (len(cells) + sum(map(len, cells))):
        # Their keys are data, as a map's are. Such a column is refused only if it is used.
        return pa.nulls(len(cells), pa.map_(pa.string(), pa.string()))
    if not fields:
        return pa.nulls(len(cells))
    arrays = [_from_cells(f"{name}.{at}", [it.get(at) for it in cells], key_rule) for at in fields]
    return pa.StructArray.from_arrays(arrays, list(map(str, fields)))


def _is_nan(cell: object) -> bool:
    return isinstance(cell, float) and cell != cell


def _from_like_cells(cells: list[Any]) -> pa.Array:
    is_numpys = bool(cells) and isinstance(cells[0], np.datetime64)  # Arrow refuses a list of days.
    try:
        return pa.array(np.array(cells) if is_numpys else cells, from_pandas=True)
    except (pa.ArrowException, OverflowError):  # No Arrow type holds all integers, for one.
        return pa.array([None if cell is None else str(cell) for cell in cells], pa.string())
