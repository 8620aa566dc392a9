"""What each column of a table is for. A saved model keeps this, to read other tables alike."""

import unicodedata
from dataclasses import dataclass, field
from typing import Literal

Role = Literal["label", "weight", "id", "bag", "number", "split", "ignored"]


def folded(name: str) -> str:
    """The same for names that differ only in letter case or in Unicode's form."""
    return unicodedata.normalize("NFC", " ".join(name.split()).casefold())


def namespaces(names: list[str]) -> list[str]:
    """What tells columns apart, in any file: the second of one name is `name#1`."""
    plain = list(map(folded, names))
    repeats = (plain[:i].count(name) for i, name in enumerate(plain))
    return [f"{name}#{n}" if n else name for name, n in zip(plain, repeats, strict=True)]


@dataclass
class Column:
    name: str
    namespace: str
    role: Role
    separator: str | None = None  # A bag's.
    edges: list[float] = field(default_factory=list)  # Between the buckets of a number.
    decimal_comma: bool = False  # Whether some cell has shown that commas here mark decimals.


@dataclass
class Target:
    """The label is one of two classes, or else a number that is learnt in standard units."""

    classes: list[float] | None  # The negative one, then the positive.
    mean: float
    deviation: float


@dataclass
class Recipe:
    columns: list[Column]  # All those of the first file, in its order.
    has_names: bool
    sep: str | None

    @property
    def singles(self) -> list[Column]:
        """The features with one key a sample. Like the bags, in an order that no file decides."""
        return sorted(self.with_role("id", "number"), key=lambda column: column.namespace)

    @property
    def bags(self) -> list[Column]:
        return sorted(self.with_role("bag"), key=lambda column: column.namespace)

    @property
    def features(self) -> list[Column]:
        return self.singles + self.bags

    def with_role(self, *roles: Role) -> list[Column]:
        return [column for column in self.columns if column.role in roles]
