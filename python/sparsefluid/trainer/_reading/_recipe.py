"""What each column of a table is for. A saved model keeps this, to read other tables alike."""

import itertools
import math
import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

Role = Literal["label", "weight", "id", "bag", "number", "split", "ignored"]
Content = Literal["versions", "times", "bytes"]
Side = Literal["user", "item", "user feature", "item feature"]
Format = Literal["csv", "parquet", "jsonl", "libsvm", "libffm", "user-items", "baskets"]

FEATURES: tuple[Role, ...] = ("id", "bag", "number")
EVERYTHING: tuple[Role, ...] = (*FEATURES, "label", "weight")
ITEM_LINES: tuple[Format, ...] = ("user-items", "baskets")
RECIPE_VERSION = 3  # Every recipe is written with it, and those of earlier ones are read too.
NEWEST_KEY_RULE = 3
UNSTATED_KEY_RULE = 0  # A cell must then have the same key under every rule.
MOST_COLUMNS = 10_000
MOST_LABELS = 64


def folded(name: str) -> str:
    """Returns one text for all names that differ only in letter case or in Unicode's form."""
    return unicodedata.normalize("NFC", " ".join(name.split()).casefold())


def is_an_index(name: str) -> bool:
    """Whether a column has no name, or the one that pandas or readr gives to such a column."""
    return bool(re.fullmatch(r"(unnamed: ?\d+(\.\d+)?|\.\.\.\d+)?", folded(name)))


def namespaces(names: Sequence[str]) -> list[str]:
    """Returns what tells columns apart, in any file: the second of one name is `name#1`."""
    plain = list(map(folded, names))
    taken = set(plain)
    if len(taken) == len(plain):
        return plain
    repeats: dict[str, Iterator[int]] = defaultdict(itertools.count)

    def unused(name: str) -> str:
        number = next(n for n in repeats[name] if n == 0 or f"{name}#{n}" not in taken)
        return f"{name}#{number}" if number else name

    return list(map(unused, plain))


@dataclass
class Column:
    name: str
    namespace: str
    role: Role
    separator: str | None = None  # A bag's.
    edges: list[float] = field(default_factory=list)  # Between the buckets of a number.
    decimal_comma: bool = False  # Whether some cell has shown that commas here mark decimals.
    position_edges: list[list[float]] = field(default_factory=list)  # For a list of numbers.
    has_values: bool = False  # Whether a bag's items are `id:value`.
    unit: float = 1.0  # The model divides those values by it.
    head: int = 0  # A label's place among a row's scores.
    side: Side | None = None  # In a model that recommends.
    holds: Content | None = None  # What the first rows showed its ids to be, under key rule 3.

    @property
    def takes_lists(self) -> bool:
        return self.role == "bag" or bool(self.position_edges)

    @property
    def width(self) -> int:
        return len(self.position_edges) or 1

    def as_json(self) -> dict[str, Any]:
        """Returns its fields, without the optional ones that it does not use."""
        fields = _without_empty(self, "position_edges", "has_values", "head", "side", "holds")
        return {name: value for name, value in fields.items() if name != "unit" or self.has_values}


def _without_empty(record: object, *optional: str) -> dict[str, Any]:
    return {name: value for name, value in vars(record).items() if value or name not in optional}


def distinct_names(columns: Sequence[Column]) -> list[str]:
    """Returns the columns' names, or if some share one, their namespaces."""
    names = [column.name for column in columns]
    return names if len(set(names)) == len(names) else [column.namespace for column in columns]


@dataclass
class Target:
    """The label is one of two classes, or else a number that is learnt in standard units."""

    classes: list[float] | None  # The negative one, then the positive.
    mean: float
    deviation: float

    @property
    def loss_of_a_constant(self) -> float:
        if self.classes is None:
            return self.deviation**2
        return -sum(
            chance * math.log(chance) for chance in (self.mean, 1 - self.mean) if chance > 0
        )


@dataclass(frozen=True)
class Layout:
    """How a file was read, beyond its separator."""

    format: Format = "csv"
    encoding: str = "utf-8"
    quotes: bool = True
    backslash_escapes: bool = False
    names: list[str] | None = None  # If they were given, and not read from a header.
    has_header: bool = False
    comment: str | None = None  # What starts a line to skip. Empty if the user said that none is.
    trusts_quotes: bool = False  # Whether the user said that quoted cells may look like rows.

    def as_json(self) -> dict[str, Any]:
        """Returns its fields, without the later ones that it does not need."""
        fields = _without_empty(self, "trusts_quotes")
        return {name: value for name, value in fields.items() if (name, value) != ("comment", None)}


@dataclass
class Recipe:
    columns: list[Column]  # All those of the first file, in its order.
    has_names: bool
    sep: str | None
    layout: Layout = Layout()
    key_rule: int = 1

    @property
    def singles(self) -> list[Column]:
        """The features that are not bags, in an order that no file decides."""
        return self.in_order("id", "number")

    @property
    def bags(self) -> list[Column]:
        return self.in_order("bag")

    @property
    def features(self) -> list[Column]:
        return self.singles + self.bags

    @property
    def labels(self) -> list[Column]:
        return sorted(self.with_role("label"), key=lambda column: column.head)

    @property
    def key_count(self) -> int:
        """The width of the feed `keys`, without the crosses."""
        return sum(column.width for column in self.with_role("id", "number"))

    def field_of(self, namespace: str) -> int:
        """Returns where a column of ids or numbers starts in the feed `keys`."""
        return sum(it.width for it in self.with_role("id", "number") if it.namespace < namespace)

    def with_role(self, *roles: Role) -> list[Column]:
        return [column for column in self.columns if column.role in roles]

    def in_order(self, *roles: Role) -> list[Column]:
        return sorted(self.with_role(*roles), key=lambda column: column.namespace)

    def as_json(self) -> dict[str, Any]:
        columns = [column.as_json() for column in self.columns]
        layout = self.layout.as_json()
        return {"version": RECIPE_VERSION, **vars(self), "columns": columns, "layout": layout}
