"""Makes a recipe from the options and the first file, or checks them against a model's."""

import re
from collections.abc import Container

import pyarrow as pa
import pyarrow.compute as pc

from sparsefluid._runtime._data import decoded

from .._errors import InputError, warn
from ._columns import Names, Roles, named_roles, named_sides, shortened
from ._recipe import (
    FEATURES,
    MOST_COLUMNS,
    MOST_LABELS,
    Column,
    Content,
    Recipe,
    Side,
    is_an_index,
    namespaces,
)
from ._sources import Source
from ._text import as_text, extension_name, has_any, is_bytes, is_list

_ROWS_TO_JUDGE_IDS = range(20, 201)
_FRACTION = re.compile(r"\s*[-+]?\d*[.,]\d*[1-9]\d*([eE][-+]?\d+)?\s*")


def make_recipe(source: Source, roles: Roles, key_rule: int) -> Recipe:
    names = Names(source.names)
    if len(source.names) > MOST_COLUMNS:
        raise InputError(f"{source.title} has more than the limit of {MOST_COLUMNS:,} columns")
    columns = [
        Column(
            name, namespace, "ignored" if roles.ids or roles.sides or is_an_index(name) else "id"
        )
        for name, namespace in zip(source.names, namespaces(source.names), strict=True)
    ]
    if source.layout.format in ("libsvm", "libffm"):
        if roles.sides:
            raise InputError(f"--task retrieval needs a table, and not {source.layout.format}")
        label, query, items = columns
        label.role, query.role = "ignored" if roles.labels else "label", "ignored"
        items.role, items.separator = "bag", " "
    if roles.split is not None:
        columns[names.one(roles.split)].role = "split"
    named = named_roles(names, roles)
    for at, (role, separator) in named.items():
        columns[at].role, columns[at].separator = role, separator
    if source.layout.format in ("libsvm", "libffm"):
        items.has_values = items.role == "bag"
    labels = list(dict.fromkeys(map(names.one, roles.labels)))
    if len(labels) > MOST_LABELS:
        raise InputError(f"a model may have up to {MOST_LABELS} labels")
    for head, at in enumerate(labels):
        columns[at].head = head
    if roles.sides:
        _take_sides(columns, named_sides(names, roles), named)

    recipe = Recipe(columns, source.has_names, source.sep, source.layout, key_rule)
    if not recipe.features:
        raise InputError("no column is left to learn from")
    numbers = [at for at, column in enumerate(columns) if column.role == "number"]
    presumed = [at for at, column in enumerate(columns) if column.role == "id" and at not in named]
    ids = [at for at, it in enumerate(columns) if it.role in ("id", "bag") and not it.has_values]
    if (numbers or ids) and (rows := source.first_rows([*numbers, *ids])):
        for at in numbers:
            # Beside a list of items, a list of numbers has one for each item.
            has_one_each = columns[at].side == "item feature" and _has_item_lists(rows, columns)
            cells = rows.column(at)
            cells = cells.flatten() if has_one_each and is_list(cells.type) else cells
            columns[at].position_edges = [[] for _ in range(_longest_list(cells))]
        for at in ids if key_rule >= 3 else ():
            columns[at].holds = _content_of(rows.column(at), columns[at].separator)
        if floats := [columns[at].name for at in presumed if _are_measurements(rows.column(at))]:
            warn(
                f"{shortened(floats)} hold fractions that all differ, but are taken as ids; name "
                "them in --numeric, or in --ids if they are ids"
            )
    if recipe.key_count > MOST_COLUMNS:
        raise InputError(f"the lists of numbers make more than {MOST_COLUMNS:,} columns")
    return recipe


def _take_sides(columns: list[Column], sides: dict[int, Side], named: Container[int]) -> None:
    for at, column in enumerate(columns):
        column.side = sides.get(at)
        if column.side and at not in named:
            column.role = "id"
        roles = ("id",) if column.side in ("user", "item") else FEATURES
        if column.side and column.role not in roles:
            raise InputError(f"{column.name!r} cannot be both {column.side} and {column.role}")
        if not column.side and column.role in FEATURES:
            raise InputError(f"name {column.name!r} in --user-features or --item-features too")


def require_same_roles(recipe: Recipe, roles: Roles, source: Source) -> None:
    """Options may name the columns of the model, and --ignore those that only the file has."""
    known = {column.namespace for column in recipe.columns}
    spaces = namespaces(source.names) if recipe.has_names and source.has_names else []
    new = [name for name, space in zip(source.names, spaces, strict=False) if space not in known]
    names = Names([*(column.name for column in recipe.columns), *new])
    named = named_roles(names, roles)
    for at, side in named_sides(names, roles).items():
        if at >= len(recipe.columns) or recipe.columns[at].side != side:
            raise InputError(f"the {side} of the model in --init-from is not {names.all[at]!r}")
    for at, (role, separator) in named.items():
        if at >= len(recipe.columns) and role != "ignored":
            raise InputError(
                f"the model in --init-from has no column {new[at - len(recipe.columns)]!r}, and "
                "cannot gain one; train a new model"
            )
        if at < len(recipe.columns) and (role, separator) != (
            (c := recipe.columns[at]).role,
            c.separator,
        ):
            raise InputError(f"the model has another role for {c.name!r}: {c.role}")
    unnamed = (name for at, name in enumerate(new, len(recipe.columns)) if at not in named)
    if unread := [name for name in unnamed if not is_an_index(name) and name != roles.split]:
        warn(f"the model in --init-from does not have {shortened(unread)}, so they are not read")


def _has_item_lists(rows: pa.RecordBatch, columns: list[Column]) -> bool:
    return any(is_list(rows.column(at).type) for at, it in enumerate(columns) if it.side == "item")


def _content_of(cells: pa.Array, separator: str | None) -> Content | None:
    """Returns what later cells of a column of ids must be read as, judging by its first ones."""
    while is_list((cells := decoded(cells)).type) and not pa.types.is_map(cells.type):
        cells = cells.flatten()
    kind = cells.type
    if extension_name(kind) == "pandas.period":
        first = as_text(cells.drop_null()[:1], "", key_rule=3).to_pylist()
        return None if "".join(first).isdecimal() else "times"  # A year is a bare number.
    if pa.types.is_temporal(kind):
        return "times"
    if is_bytes(kind):
        return "bytes"
    if kind not in (pa.string(), pa.large_string(), pa.string_view()):
        return None
    # Text that has 1.9 does not pad its fractions, so the zero of 1.10 means something there.
    text = cells.cast(pa.large_string())
    pattern = r"(^|[^\w.])\d+\.[1-9]($|[^\w.])" if separator else r"^\s*\d+\.[1-9]\s*$"
    may_have_versions = len(text) > 0 and has_any(text, b".")
    has_versions = may_have_versions and pc.any(pc.match_substring_regex(text, pattern)).as_py()
    return "versions" if has_versions else None


def _longest_list(cells: pa.Array) -> int:
    if not is_list(cells.type):
        return 0
    return min(pc.max(cells.value_lengths()).as_py() or 1, MOST_COLUMNS + 1)


def _are_measurements(cells: pa.Array) -> bool:
    if not (pa.types.is_floating(cells.type) or cells.type in (pa.string(), pa.large_string())):
        return False
    texts = [str(cell) for cell in cells[: _ROWS_TO_JUDGE_IDS[-1]].to_pylist() if cell]
    are_fractions = len(texts) in _ROWS_TO_JUDGE_IDS and len(set(texts)) >= 0.95 * len(texts)
    return are_fractions and sum(bool(_FRACTION.fullmatch(x)) for x in texts) >= 0.8 * len(texts)
