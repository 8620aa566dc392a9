"""Finds the columns that options name, and a recipe's columns in another file."""

import difflib
import re
from collections import defaultdict
from collections.abc import Container, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, TypeAlias, get_args

from .._errors import InputError
from ._recipe import (
    EVERYTHING,
    FEATURES,
    ITEM_LINES,
    Column,
    Recipe,
    Role,
    Side,
    folded,
    namespaces,
)
from ._sources import WHITESPACE, FileOptions, Source

Columns: TypeAlias = str | int | Sequence[str | int]

MOST_IN_A_CROSS = 4
_MOST_LISTED = 100


@dataclass(frozen=True)
class Roles:
    """As typed: each entry of a list may be several columns, with commas, or a range of numbers."""

    labels: Sequence[str] = ()
    ids: Sequence[str] = ()
    numeric: Sequence[str] = ()
    bags: Sequence[str] = ()  # COLUMN:SEPARATOR
    weight: str | None = None
    ignore: Sequence[str] = ()
    split: str | None = None
    sides: Mapping[Side, Sequence[str]] = field(default_factory=dict)

    @staticmethod
    def among(given: Mapping[str, Any], labels: Sequence[Any], split: str | None = None) -> "Roles":
        """Picks the roles from all the arguments of a command or a call."""
        bags, weight = given["bags"], given["weight"]
        if isinstance(bags, Mapping):
            bags = [f"{column}:{separator}" for column, separator in bags.items()]
        sides = {side: given.get(side.replace(" feature", "_features")) for side in get_args(Side)}
        return Roles(
            list(map(str, labels)),
            texts_of(given["ids"]),
            texts_of(given["numeric"]),
            texts_of(bags),
            None if weight is None else str(weight),
            texts_of(given["ignore"]),
            split,
            {side: texts_of(names) for side, names in sides.items() if names is not None},
        )

    @property
    def landmark(self) -> str | None:
        """The column whose name or number tells whether a file has a header."""
        return next(iter([*self.labels, *self.sides.get("user", ())]), None)

    @property
    def pair(self) -> list[str]:
        """The user's column and the item's."""
        return [*self.sides.get("user", ()), *self.sides.get("item", ())]

    def guiding(self, options: FileOptions) -> FileOptions:
        """Returns the options with what these roles say of the files' columns."""
        numbers = [*texts_of(self.weight), *_one_by_one(self.numeric)]
        features = [*self.sides.get("user feature", ()), *self.sides.get("item feature", ())]
        lists = [*self.ids, *self.ignore, *features]
        named = [*self.labels, *self.pair, *numbers, *texts_of(self.split), *_one_by_one(lists)]
        return replace(
            options,
            label=self.landmark,
            bags=self.bags,
            ids=list(_one_by_one(self.ids)),
            pair=self.pair,
            side_features=list(_one_by_one(features)),
            numbers=numbers,
            named=list(dict.fromkeys(named)),
            learns_from_all=not (self.ids or self.sides or options.trained_on),
        )


def _one_by_one(lists: Sequence[str]) -> Iterator[str]:
    """Takes lists and ranges apart before any column's name is known."""
    for part in (part.strip() for text in lists for part in text.split(",")):
        if span := re.fullmatch(r"(\d{1,5})\s*-\s*(\d{1,5})", part):
            yield from map(str, range(int(span[1]), int(span[2]) + 1))
        elif part:
            yield part


class Names:
    """A table's columns. One is found by name, then in any letter case, then by number from 0."""

    def __init__(self, names: list[str]) -> None:
        self.all = names
        self._exact: dict[str, list[int]] = defaultdict(list)
        self._folded: dict[str, list[int]] = defaultdict(list)
        for at, name in enumerate(names):
            self._exact[name].append(at)
            self._folded[folded(name)].append(at)

    def one(self, wanted: str) -> int:
        if (found := self.find(wanted)) is None:
            is_list = "," in wanted and all(self.find(it) is not None for it in wanted.split(","))
            advice = (
                "repeat the option for each"
                if is_list
                else f"the columns are {shortened(self.all)}"
            )
            raise InputError(f"there is no column {wanted.strip()!r}; {advice}")
        return found

    def several(self, lists: Sequence[str]) -> list[int]:
        return list(dict.fromkeys(at for text in lists for at in self._listed(text)))

    def find(self, wanted: str) -> int | None:
        wanted = wanted.strip()
        found = self._exact.get(wanted) or self._folded.get(folded(wanted), [])
        if len(found) > 1:
            raise InputError(f"{wanted!r} could be any of the columns {found}; give its number")
        if found:
            return found[0]
        return int(wanted) if wanted.isdecimal() and int(wanted) < len(self.all) else None

    def _listed(self, text: str) -> Iterator[int]:
        """A column's own name wins over reading it as a list or a range."""
        if "," in text and self.find(text) is None:
            yield from self.several([part for part in text.split(",") if part.strip()])
        elif (span := re.fullmatch(r"\s*(\d+)\s*-\s*(\d+)\s*", text)) and self.find(text) is None:
            if not int(span[1]) <= int(span[2]) < len(self.all):
                raise InputError(f"{text!r} is no range of the columns 0-{len(self.all) - 1}")
            yield from range(int(span[1]), int(span[2]) + 1)
        elif self.find(text) is None and (fields := self._fields_of(text)):
            yield from fields
        else:
            yield self.one(text)

    def _fields_of(self, outer: str) -> list[int]:
        """Finds the columns that a struct or an object became, such as `user.id` for `user`."""
        prefix = folded(outer) + "."
        return [at for at, name in enumerate(self.all) if folded(name).startswith(prefix)]


def texts_of(columns: Columns | None) -> list[str]:
    if columns is None:
        return []
    return [str(columns)] if isinstance(columns, str | int) else list(map(str, columns))


def folded_names_in(lists: Sequence[str]) -> set[str]:
    """Returns all that the texts may name: each whole, and each of its parts between commas."""
    return {folded(part) for text in lists for part in (text, *text.split(","))}


def shortened(names: list[str], most: int = _MOST_LISTED) -> str:
    more = len(names) - most
    return str(names[:most]) + f" and {more:,} more" * (more > 0)


def misspelt(absent: Sequence[str], others: Sequence[str]) -> tuple[str, str] | None:
    """Returns an absent column, and one of the others whose name is nearly the same."""
    by_letters = {re.sub(r"[\W_]", "", folded(name)): name for name in others[:_MOST_LISTED]}
    for name in absent[:_MOST_LISTED]:
        letters = re.sub(r"[\W_]", "", folded(name))
        for near in difflib.get_close_matches(letters, by_letters, cutoff=0.8):
            if re.findall(r"\d+", near) == re.findall(r"\d+", letters):  # Unlike f12 and f13.
                return name, by_letters[near]
    return None


def named_roles(names: Names, roles: Roles) -> dict[int, tuple[Role, str | None]]:
    """The role, and a bag's separator, of each column that an option names."""
    named: dict[int, tuple[Role, str | None]] = {}

    def give(positions: list[int], role: Role, separator: str | None = None) -> None:
        for at in positions:
            earlier, its_separator = named.setdefault(at, (role, separator))
            if earlier != role:
                raise InputError(f"{names.all[at]!r} cannot be both {earlier} and {role}")
            if its_separator != separator:
                both = f"both {its_separator!r} and {separator!r}"
                raise InputError(f"{names.all[at]!r} cannot be split at {both}")

    give(list(map(names.one, roles.labels)), "label")
    if roles.weight is not None:
        give([names.one(roles.weight)], "weight")
    # So that a range may have holes.
    ignored = dict.fromkeys(names.several(roles.ignore))
    give(list(ignored), "ignored")
    give([at for at in names.several(roles.ids) if at not in ignored], "id")
    give([at for at in names.several(roles.numeric) if at not in ignored], "number")
    for bag in roles.bags:
        columns, separator = _split_bag(names, bag)
        give(names.several([columns]), "bag", separator)
    return named


def named_sides(names: Names, roles: Roles) -> dict[int, Side]:
    """The side of each column that an option of retrieval names."""
    named: dict[int, Side] = {}
    for side, given in roles.sides.items():
        for at in map(names.one, given) if side in ("user", "item") else names.several(given):
            if (earlier := named.setdefault(at, side)) != side:
                raise InputError(f"{names.all[at]!r} cannot be both {earlier} and {side}")
    return named


def crossed_namespaces(recipe: Recipe, cross: str | Sequence[str | int]) -> list[str]:
    """Of the columns of `A:B`, in the order of the feeds. A name may have colons of its own."""
    names = Names([column.name for column in recipe.columns])
    parts = _split_cross(names, cross) if isinstance(cross, str) else list(map(str, cross))
    columns = [recipe.columns[names.one(part)] for part in parts]
    spaces = sorted({column.namespace for column in columns})
    if not 2 <= len(spaces) == len(columns) <= MOST_IN_A_CROSS:
        raise InputError(
            f"--cross takes 2 to {MOST_IN_A_CROSS} different columns, as in user:item, "
            f"not {cross!r}"
        )
    for column in columns:
        if column.role not in ("id", "number") or column.position_edges:
            kind = "a list" if column.position_edges else column.role
            raise InputError(
                f"--cross takes features with one id or number a row, but {column.name!r} is "
                f"{'a ' * (kind in ('bag', 'label', 'weight', 'split'))}{kind}"
            )
    return spaces


def _split_cross(names: Names, cross: str) -> list[str]:
    parts = [""]
    for piece in cross.split(":"):
        parts[-1] += piece
        if names.find(parts[-1]) is None:
            parts[-1] += ":"
        else:
            parts.append("")
    return cross.split(":") if parts[-1] else parts[:-1]


def locate(
    recipe: Recipe, source: Source, roles: Sequence[Role], needs_weight: bool = False
) -> list[int]:
    """Where each of the recipe's columns is, or -1 if it has none of those roles.

    Without names, the order must be the same. A column that the source may lack, and does, is just
    beyond its last.
    """
    if recipe.has_names and source.has_names:
        spaces = namespaces(source.names)
    elif not (spaces := namespaces_in_order(recipe, len(source.names), "label" in roles)):
        raise InputError(
            f"{source.title} has {len(source.names)} columns, not {len(recipe.columns)}"
            + _advice_on_layout(recipe, source)
        )
    found = {space: at for at, space in enumerate(spaces)}
    found |= dict.fromkeys(_spared(recipe, found, "weight" in roles), len(source.names))
    needs_weight &= all(c.namespace in spaces for c in recipe.columns if c.side in ("user", "item"))
    needed = [c for c in recipe.in_order(*roles) if needs_weight or c.role != "weight"]
    if missing := [column for column in needed if column.namespace not in found]:
        may_be_data = len(missing) == len(needed) and len(spaces) == len(recipe.columns)
        advice = _advice_on_layout(recipe, source) or _advice_on_catalogs(recipe, missing, spaces)
        if not advice and may_be_data and source.layout.has_header:
            advice = ". If it has no header, pass --names"
        raise InputError(
            f"{source.title} lacks {shortened([column.name for column in missing])}; its columns "
            f"are {shortened(source.names)}{advice}"
        )
    return [found.get(c.namespace, -1) if c.role in roles else -1 for c in recipe.columns]


def _advice_on_layout(recipe: Recipe, source: Source) -> str:
    if source.layout.format != "csv":
        return ""
    if recipe.layout.format in ITEM_LINES:
        return f". If it is written as the training file was, pass --format {recipe.layout.format}"
    if len(source.names) == 1 and (not source.has_names or " " in source.names[0]):
        return f". If spaces separate its fields, pass --sep {WHITESPACE}"
    return ""


def _advice_on_catalogs(recipe: Recipe, missing: list[Column], spaces: list[str]) -> str:
    known = [column for column in recipe.columns if column.namespace in spaces]
    kinds = [column.side for column in known if column.side in ("user", "item")]
    if not kinds and any(column.side for column in known):
        return ". A catalog must call its column of ids what the log does"
    if not 0 < len(known) < len(spaces):
        return ""
    if kinds:
        return f". If it is a catalog, name its other columns in --{kinds[0]}-features"
    advice = ". If it is a catalog, join it to the log first; only --task retrieval reads one apart"
    return advice if any(column.role == "label" for column in missing) else ""


def is_a_catalog(recipe: Recipe, source: Source) -> bool:
    """Whether it describes users or items, and has no pairs of them."""
    positions = zip(recipe.columns, locate(recipe, source, EVERYTHING), strict=True)
    return any(c.side in ("user", "item") and at == len(source.names) for c, at in positions)


def _spared(recipe: Recipe, present: Container[str], may_be_a_catalog: bool) -> list[str]:
    """In retrieval, any feature may be absent. So may an id, beside the other's features."""
    sides = {column.side for column in recipe.columns if column.namespace in present}
    spared = {"user feature", "item feature"}
    for kind, other in (("user", "item"), ("item", "user")) * may_be_a_catalog:
        spared |= {other} if {kind, f"{kind} feature"} <= sides else set()
    return [c.namespace for c in recipe.columns if c.side in spared and c.namespace not in present]


def namespaces_in_order(recipe: Recipe, count: int, has_label: bool = False) -> list[str]:
    """Of so many columns without names: all, all but one that may be absent, or the features."""
    but_one = [c for c in recipe.columns if c.role != ("weight" if has_label else "label")]
    unlabelled = [column for column in recipe.columns if column.role != "label"]
    for columns in (recipe.columns, but_one, unlabelled, recipe.with_role(*FEATURES)):
        if len(columns) == count:
            return [column.namespace for column in columns]
    return []


def _split_bag(names: Names, bag: str) -> tuple[str, str]:
    """Either part may have colons of its own."""
    splits = [(bag[:i], bag[i + 1 :]) for i in range(1, len(bag) - 1) if bag[i] == ":"]
    if not splits:
        raise InputError(f"--bags takes COLUMN:SEPARATOR, as in 'genres:|', not {bag!r}")
    return next((s for s in reversed(splits) if names.find(s[0]) is not None), splits[0])
