"""The bodies of the server's requests, and their limits, which docs/server.md states."""

from collections.abc import Callable, Iterator
from types import NoneType
from typing import Any, NamedTuple, TypeAlias

from sparsefluid._runtime._data import JsonValue, Refusal

from .._reading._frames import flattened
from .._reading._recipe import Column, Recipe, folded

# The parser has the limits on a body's structure, and the reader of rows that on shared cells.
MOST_BYTES, MOST_ROWS = 16 << 20, 10_000
MOST_RESULTS = 1_000_000
MOST_FEATURES = 1_000_000  # A recommender takes some hundred bytes for each.
# A request is large if its body or its answer exceeds this. Few such are under way at a time.
SMALL_BYTES = 256 << 10


class NeedsATurn(Exception):
    """A small body has asked for much, so the request must start again as a large one."""


class NeedsAThread(Exception):
    """A request would hold up the event loop, so it must start again on another thread."""


class Posted(NamedTuple):
    body: bytes
    has_turn: bool
    is_in_the_loop: bool = False

    def expect_long_work(self) -> None:
        """Leaves the event loop, before work that other connections should not wait for."""
        if self.is_in_the_loop:
            raise NeedsAThread

    def expect(self, size: float) -> None:
        """Waits for a turn if the work that follows takes so many bytes that it is large."""
        if size > SMALL_BYTES and not self.has_turn:
            raise NeedsATurn

    def fields(self, listed: str, others: dict[str, type], form: str) -> dict[str, JsonValue]:
        """Returns the list `listed`, which may come alone, and those of `others` that are given.

        The type of a number is `str`, since it keeps its digits.
        """
        body = JsonValue(self.body)
        given, request = {listed: body} if body.type is list else body.fields(), {}
        if listed not in given or given[listed].type is not list:
            raise Refusal(400, f"the request must be {form}")
        for name, value in given.items():
            wanted = list if name == listed else others.get(name)
            # Some languages write an empty object as an empty list.
            is_empty = wanted is dict and value.type is list and value.size == 0
            if value.type is wanted:
                request[name] = value
            elif wanted is None or not (is_empty or value.type is NoneType):
                raise Refusal(400, f"the request has a bad {name[:80]!r}; it must be {form}")
            if wanted is list and value.size > MOST_ROWS:
                raise Refusal(413, f"{name!r} may have up to {MOST_ROWS:,} rows")
        return request


Answer: TypeAlias = bytes | Iterator[bytes]  # JSON, whole or in pieces.
Post: TypeAlias = Callable[[Posted], Answer]


def require_few_features(recipe: Recipe, entries: list[Any]) -> None:
    """Counts the values of a recommender's features, before any bag is split."""
    columns = {it.namespace: it for it in recipe.features if it.side not in ("user", "item")}

    def count(cell: Any, column: Column) -> int:
        if column.role != "bag":
            return column.width
        if isinstance(cell, list):
            return sum(count(item, column) for item in cell)
        return cell.count(column.separator) + 1 if isinstance(cell, str) and column.separator else 1

    cells = (
        it for entry in entries if columns and isinstance(entry, dict) for it in flattened(entry)
    )
    found = ((cell, columns.get(folded(name))) for name, cell in cells if cell is not None)
    if sum(count(cell, column) for cell, column in found if column) > MOST_FEATURES:
        raise Refusal(413, f"one list's entries may have up to {MOST_FEATURES:,} features' values")


def require_no_objects_in_lists(name: str, cell: Any) -> None:
    """Arrow would give each object in a list the fields of all, which takes quadratic memory."""
    if isinstance(cell, list) and (kinds := set(map(type, cell))) & {list, dict}:
        if dict in kinds:
            raise Refusal(422, f"the list in {name!r} must hold values, and not objects")
        for item in cell:
            require_no_objects_in_lists(name, item)
