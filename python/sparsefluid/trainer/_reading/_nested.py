"""Flattens what is nested in a table: structs into columns, and lists of items into rows."""

from collections.abc import Iterator, Sequence

import numpy as np
import numpy.typing as npt
import pyarrow as pa
import pyarrow.compute as pc

from sparsefluid import Error
from sparsefluid._runtime._data import decoded, packed_text, split_written_lists, unpacked_text

from .._errors import InputError
from ._recipe import Recipe
from ._sources import batch_of
from ._text import has_any, is_list, with_items

_LIST_OF_WORDS = r"""^\s*\[[^\]'"]+,[^\]'"]+\]\s*$"""


def has_structs(kind: pa.DataType) -> bool:
    """Whether it is a struct, or lists of them. A map is not."""
    if is_list(kind) and not pa.types.is_map(kind):
        return has_structs(kind.value_type)
    return bool(pa.types.is_struct(kind))


def flat_names(schema: pa.Schema | Sequence[pa.Field]) -> list[str]:
    """Returns the names of the columns that `without_structs` gives."""
    names = (name for field in schema for name in _paths(field.name, field.type))
    # What Arrow calls pandas' unnamed index gets no name, and so is no feature.
    return ["" if name.startswith("__index_level_") else name for name in names]


def without_structs(batch: pa.RecordBatch) -> pa.RecordBatch:
    """Makes a column such as `user.id` of each field of a struct, as JSON lines have.

    A list of structs becomes a list for each field.
    """
    if not any(map(has_structs, batch.schema.types)):
        return batch
    columns = [leaf for column in batch.columns for leaf in _leaves(column)]
    return pa.RecordBatch.from_arrays(columns, flat_names(batch.schema))


def _paths(name: str, kind: pa.DataType) -> Iterator[str]:
    if not has_structs(kind):
        yield name
    elif is_list(kind):
        yield from _paths(name, kind.value_type)
    else:
        for field in kind:
            yield from _paths(f"{name}.{field.name}", field.type)


def _leaves(cells: pa.Array) -> Iterator[pa.Array]:
    if not has_structs(cells.type):
        yield cells
    elif is_list(cells.type):
        yield from (with_items(cells, leaf) for leaf in _leaves(cells.flatten()))
    else:
        for field in cells.flatten():
            yield from _leaves(field)


def as_pairs(
    batch: pa.RecordBatch, recipe: Recipe, positions: Sequence[int], others: Sequence[int]
) -> tuple[pa.RecordBatch, list[int] | None]:
    """Returns a row for each item, and if some row has a list of them, where each came from.

    `positions` has each of the recipe's columns in the batch, or -1. A weight, a feature of the
    items or one of the `others` may be a list too, with an entry for each item. A row with an empty
    list stays, without an item, so that its user is known.
    """
    read = {at: c for c, at in zip(recipe.columns, positions, strict=True) if at >= 0}
    item = next((at for at, column in read.items() if column.side == "item"), None)
    lists = None if item is None else _as_lists(batch[item], read[item].name, recipe.key_rule)
    if item is None or lists is None:
        return batch, None
    lengths = _lengths(lists)
    rows = np.repeat(np.arange(len(batch)), np.maximum(lengths, 1))
    has_item = lengths[rows] > 0
    places = pa.array(np.cumsum(has_item) - 1, mask=~has_item)

    def spread(at: int, cells: pa.Array) -> pa.Array:
        column = read.get(at)
        if at == item:
            return _taken(lists.flatten(), places)
        if column is None and at not in others:
            return pa.nulls(len(rows))
        name = column.name if column else "--valid-after"
        is_of_items = column is None or column.role == "weight" or column.side == "item feature"
        # A bag or a vector is a list already, so only a list of those has one for each item.
        is_one_list = column and (column.role == "bag" or column.position_edges)
        own = _as_lists(cells, name, recipe.key_rule) if is_of_items else None
        if own is None or (is_one_list and not is_list(own.type.value_type)):
            return _taken(cells, pa.array(rows))
        if not np.array_equal(_lengths(own), lengths):
            raise InputError(
                f"{name!r} holds lists, but not with one entry for each item in {read[item].name!r}"
            )
        entries = _taken(own.flatten(), places)
        if column and column.role == "weight":  # A row that makes no pair needs none.
            entries = entries.cast(pa.large_string())
            return pc.if_else(has_item, entries, "0")
        return entries

    return batch_of([spread(at, cells) for at, cells in enumerate(batch.columns)]), rows.tolist()


def _as_lists(cells: pa.Array, name: str, key_rule: int) -> pa.Array | None:
    """Returns None unless they are lists, or under rule 3 text in which some cell is `[0, 10]`."""
    if is_list((cells := decoded(cells)).type):
        return cells
    if cells.type == pa.string_view():
        cells = cells.cast(pa.large_string())
    is_text = cells.type in (pa.string(), pa.large_string())
    if key_rule < 3 or not is_text or len(cells) == 0 or not has_any(cells, b"["):
        return None
    try:
        starts, items, has_lists = split_written_lists(*packed_text(cells, null_is_empty=True))
    except Error as error:
        raise InputError(f"in {name!r}, {error}") from None
    # Without quotes, "[REC]" could be a list of one item or the item itself.
    is_doubtful = pc.and_(pc.match_substring_regex(cells, _LIST_OF_WORDS), np.diff(starts) == 1)
    # In a column of lists most cells have brackets. In any other, "[Live, 1999]" is a title.
    has_brackets = pc.match_substring_regex(cells, r"^\s*\[").filter(pc.not_equal(cells, ""))
    if pc.any(is_doubtful).as_py() and 2 * has_brackets.true_count > len(has_brackets):
        raise InputError(
            f"{name!r} has {cells.filter(is_doubtful)[0].as_py()[:80]!r}, a list whose ids have no "
            "quotes; write such lists as JSON, or use Parquet or JSON lines"
        )
    return pa.LargeListArray.from_arrays(starts, unpacked_text(*items)) if has_lists else None


def _lengths(lists: pa.Array) -> npt.NDArray[np.int64]:
    return np.asarray(lists.value_lengths().fill_null(0), np.int64)


def _taken(cells: pa.Array, places: pa.Array) -> pa.Array:
    return decoded(pa.DictionaryArray.from_arrays(places, cells, safe=False))
