"""Finds the columns that options name, and a recipe's columns in another file."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from .._errors import InputError
from ._recipe import Column, Recipe, Role, folded, namespaces
from ._sources import Source

_MOST_COLUMNS = 10_000


@dataclass(frozen=True)
class Roles:
    """As typed: each entry of a list may be several columns, with commas, or a range of numbers."""

    label: str | None = None
    ids: Sequence[str] = ()
    numeric: Sequence[str] = ()
    bags: Sequence[str] = ()  # COLUMN:SEPARATOR
    weight: str | None = None
    ignore: Sequence[str] = ()
    split: str | None = None


def make_recipe(source: Source, roles: Roles) -> Recipe:
    names = source.names
    if len(names) > _MOST_COLUMNS:
        raise InputError(f"{source.title} has more than the limit of {_MOST_COLUMNS:,} columns")
    columns = [
        Column(name, namespace, "ignored" if roles.ids or not name else "id")
        for name, namespace in zip(names, namespaces(names), strict=True)
    ]
    if roles.split is not None:
        columns[find_column(names, roles.split)].role = "split"
    for at, (role, separator) in _named(names, roles).items():
        columns[at].role, columns[at].separator = role, separator
    recipe = Recipe(columns, source.has_names, source.sep)
    if not recipe.features:
        raise InputError("no column is left to learn from")
    return recipe


def require_same_roles(recipe: Recipe, roles: Roles) -> None:
    for at, (role, separator) in _named([c.name for c in recipe.columns], roles).items():
        if (column := recipe.columns[at]).role != role or column.separator != separator:
            raise InputError(f"the model has another role for {column.name!r}: {column.role}")


def locate(recipe: Recipe, source: Source, wanted: Sequence[Column]) -> dict[str, int]:
    """Where each is, by namespace. Without names, the order must be the same."""
    if recipe.has_names and source.has_names:
        spaces = namespaces(source.names)
    elif not (spaces := namespaces_in_order(recipe, len(source.names))):
        raise InputError(
            f"{source.title} has {len(source.names)} columns, not {len(recipe.columns)}"
        )
    if missing := [column.name for column in wanted if column.namespace not in spaces]:
        raise InputError(f"{source.title} lacks {missing}; its columns are {source.names}")
    return {column.namespace: spaces.index(column.namespace) for column in wanted}


def namespaces_in_order(recipe: Recipe, count: int) -> list[str]:
    """Of so many columns without names: all, all but the label, or the features. Else empty."""
    unlabelled = [column for column in recipe.columns if column.role != "label"]
    for columns in (recipe.columns, unlabelled, recipe.with_role("id", "bag", "number")):
        if len(columns) == count:
            return [column.namespace for column in columns]
    return []


def find_column(names: list[str], wanted: str) -> int:
    """By name, then by name in any letter case, then by number from 0."""
    if (found := _find(names, wanted)) is None:
        raise InputError(f"there is no column {wanted.strip()!r}; the columns are {names}")
    return found


def find_columns(names: list[str], lists: Sequence[str]) -> list[int]:
    return list(dict.fromkeys(at for text in lists for at in _listed(names, text)))


def _find(names: list[str], wanted: str) -> int | None:
    wanted = wanted.strip()
    for form in (str, folded):
        found = [i for i, name in enumerate(names) if form(name) == form(wanted)]
        if len(found) > 1:
            raise InputError(f"{wanted!r} could be any of the columns {found}; give its number")
        if found:
            return found[0]
    return int(wanted) if wanted.isdecimal() and int(wanted) < len(names) else None


def _listed(names: list[str], text: str) -> Iterator[int]:
    """A column's own name wins over reading it as a list or a range."""
    if "," in text and _find(names, text) is None:
        yield from find_columns(names, [part for part in text.split(",") if part.strip()])
    elif (span := re.fullmatch(r"\s*(\d+)\s*-\s*(\d+)\s*", text)) and _find(names, text) is None:
        if not int(span[1]) <= int(span[2]) < len(names):
            raise InputError(f"{text!r} is no range of the columns 0-{len(names) - 1}")
        yield from range(int(span[1]), int(span[2]) + 1)
    else:
        yield find_column(names, text)


def _named(names: list[str], roles: Roles) -> dict[int, tuple[Role, str | None]]:
    named: dict[int, tuple[Role, str | None]] = {}

    def give(positions: list[int], role: Role, separator: str | None = None) -> None:
        for at in positions:
            earlier, its_separator = named.setdefault(at, (role, separator))
            if earlier != role:
                raise InputError(f"{names[at]!r} cannot be both {earlier} and {role}")
            if its_separator != separator:
                both = f"both {its_separator!r} and {separator!r}"
                raise InputError(f"{names[at]!r} cannot be split at {both}")

    if roles.label is not None:
        give([find_column(names, roles.label)], "label")
    if roles.weight is not None:
        give([find_column(names, roles.weight)], "weight")
    # So that a range may have holes.
    ignored = find_columns(names, roles.ignore)
    give(ignored, "ignored")
    give([at for at in find_columns(names, roles.ids) if at not in ignored], "id")
    give([at for at in find_columns(names, roles.numeric) if at not in ignored], "number")
    for bag in roles.bags:
        columns, separator = _split_bag(names, bag)
        give(find_columns(names, [columns]), "bag", separator)
    return named


def _split_bag(names: list[str], bag: str) -> tuple[str, str]:
    """Either part may have colons of its own."""
    splits = [(bag[:i], bag[i + 1 :]) for i in range(1, len(bag) - 1) if bag[i] == ":"]
    if not splits:
        raise InputError(f"--bags takes COLUMN:SEPARATOR, as in 'genres:|', not {bag!r}")
    return next((s for s in reversed(splits) if _find(names, s[0]) is not None), splits[0])
