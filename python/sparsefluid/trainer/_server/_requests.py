"""The bodies of the server's requests, and their limits, which docs/server.md states."""

import json
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from .._reading._frames import flattened
from .._reading._recipe import Column, Recipe, folded

MOST_BYTES, MOST_ROWS = 16 << 20, 10_000
MOST_VALUES, MOST_CONTAINERS, MOST_DEPTH = 3_000_000, 500_000, 64
MOST_RESULTS = 1_000_000
MOST_FEATURES = 1_000_000  # A recommender takes some hundred bytes for each.
MOST_SHARED_BYTES = 1 << 30  # The shared cells count once for each row.
# A request is large if its body or its answer exceeds this. Few such are under way at a time.
SMALL_BYTES = 256 << 10

_BYTES_WORTH_NUMPY = 4 << 10  # NumPy counts faster than `bytes`, but is slower to start.
_NOT_STRUCTURE = bytes(set(range(256)) - set(b'"[]{},:'))


class Refusal(Exception):
    def __init__(self, status: int, message: str) -> None:
        super().__init__(message)
        self.status = status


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

    def occurrences(self, mark: bytes) -> int:
        if len(self.body) < _BYTES_WORTH_NUMPY:
            return self.body.count(mark)
        return int(np.count_nonzero(np.frombuffer(self.body, np.uint8) == ord(mark)))

    def parsed(self, **options: Any) -> Any:
        """Returns the body's value. The options are those of `json.loads`."""
        # Without many lists, only nested objects can be deep, and flattening them checks that.
        if len(self.body) > SMALL_BYTES or self.occurrences(b"[") > MOST_DEPTH // 2:
            _require_modest_structure(self.body)
        try:
            return json.loads(self.body.decode().removeprefix("\ufeff"), **options)
        except (ValueError, RecursionError) as error:
            raise Refusal(400, f"the request is not JSON in UTF-8: {error}") from None

    def fields(self, listed: str, others: dict[str, type], form: str) -> dict[str, Any]:
        """Returns the list `listed`, which may come alone, and those of `others` that are given."""
        request = self.parsed(parse_int=str, parse_float=str)  # As in JSON lines.
        request = {listed: request} if isinstance(request, list) else request
        if not isinstance(request, dict) or not isinstance(request.get(listed), list):
            raise Refusal(400, f"the request must be {form}")
        for name, value in request.items():
            # Some languages write an empty object as an empty list.
            is_absent = value is None or (value == [] and others.get(name) is dict)
            if name != listed and not (
                name in others and (is_absent or type(value) is others[name])
            ):
                raise Refusal(400, f"the request has a bad {name[:80]!r}; it must be {form}")
            if isinstance(value, list) and len(value) > MOST_ROWS:
                raise Refusal(413, f"{name!r} may have up to {MOST_ROWS:,} rows")
        return request


Answer: TypeAlias = dict[str, Any] | Iterator[bytes]  # An object, or its JSON in pieces.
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


def _require_modest_structure(body: bytes) -> None:
    """Checks before parsing, since a value takes up to fifty times its bytes once it is parsed."""
    plain = body.replace(b"\\\\", b"").replace(b'\\"', b"") if b"\\" in body else body
    marks = np.frombuffer(plain.translate(None, _NOT_STRUCTURE), np.uint8)
    is_quote = marks == ord('"')
    marks = marks[~(np.logical_xor.accumulate(is_quote) | is_quote)]
    opens = (marks == ord("[")) | (marks == ord("{"))
    closes = (marks == ord("]")) | (marks == ord("}"))
    # Each name and value but the outermost follows a comma, a colon or an opening bracket.
    if len(marks) - np.count_nonzero(closes) > MOST_VALUES:
        raise Refusal(413, f"a request may have up to {MOST_VALUES:,} names and values")
    if np.count_nonzero(opens) > MOST_CONTAINERS:
        raise Refusal(413, f"a request may have up to {MOST_CONTAINERS:,} lists and objects")
    if np.cumsum(opens.view(np.int8) - closes, dtype=np.int32).max(initial=0) > MOST_DEPTH:
        raise Refusal(400, f"the request is not JSON that nests up to {MOST_DEPTH} deep")
