"""Growing tables, frozen as a matrix of rows and an index that finds a key's row."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from .. import _native
from .._types import Array
from ..core import SelectedRows, Table
from ._graph import END, Graph, Value

_BYTES_IN_A_CHUNK = 1 << 24
_MODULI_TO_TRY, _SHORT_WINDOW = 8, 12


@dataclass(frozen=True)
class NumberedTable:
    """A table whose ids are already the numbers of their rows, padding and unknown ids included."""

    rows: Value

    def look_up(self, ids: Value, padding: int | None, may_be_absent: bool) -> Value:
        return self.rows.op("Gather", ids)


class KeyedTable:
    """A hash table made of plain tensors, which may be external data and need no `ai.onnx.ml`.

    The keys are ordered by their remainder under a modulus. A lookup compares a key with a window
    of them, which starts at the first with its remainder and is as long as the longest such run.
    Row 0 is zeros, and row i + 1 belongs to key i.
    """

    def __init__(self, graph: Graph, name: str, table: SelectedRows) -> None:
        self._graph, self._name = graph, name
        keys, self._rows_of = _keys_and_reader(name, table)
        self._modulus, counts = _modulus_for(keys)
        self._window = int(counts.max())
        self._keys = keys[np.argsort(keys % self._modulus, kind="stable")]
        self._starts = np.minimum(np.cumsum(counts) - counts, len(keys) - self._window) + 1

    @cached_property
    def rows(self) -> Value:
        return streamed_rows(self._graph, self._name, self._keys, self._rows_of, zero_rows=1)

    @cached_property
    def keys(self) -> Value:
        """The key of each row. The zero row's is never compared."""
        return self._graph.weights(f"{self._name} keys", np.r_[0, self._keys])

    @cached_property
    def _window_starts(self) -> Value:
        return self._graph.weights(f"{self._name} index", self._starts)

    def look_up(self, ids: Value, padding: int | None, may_be_absent: bool) -> Value:
        numbers = self.row_numbers(ids)
        if not may_be_absent:
            numbers = numbers.replaced(numbers.op("Equal", 0), END)
        if padding is not None:
            numbers = numbers.replaced(ids.op("Equal", padding), 0)
        return self.rows.op("Gather", numbers)

    def row_numbers(self, ids: Value) -> Value:
        """Returns 0 for a key that is absent."""
        if not self._window:
            return ids * 0
        column = ids.reshape(-1, 1)
        starts = self._window_starts.op("Gather", column.op("Mod", self._modulus))
        windows = starts + np.arange(self._window)
        matches = self.keys.op("Gather", windows).op("Equal", column)
        return (windows * matches.cast(np.int64)).sum(1).reshape(ids.sizes())


def streamed_rows(
    graph: Graph, name: str, keys: Array, rows_of: Callable[[Array], Array], zero_rows: int = 0
) -> Value:
    """Returns the keys' rows after so many rows of zeros. They are read a chunk at a time."""
    none = rows_of(keys[:0])
    width = none.shape[1]
    step = max(1, _BYTES_IN_A_CHUNK // (max(width, 1) * none.itemsize))

    def chunks() -> Iterator[Array]:
        yield np.zeros((zero_rows, width), none.dtype)
        for first in range(0, len(keys), step):
            yield rows_of(keys[first : first + step])

    return graph.streamed_weights(name, none.dtype, [zero_rows + len(keys), width], chunks())


def _keys_and_reader(name: str, table: SelectedRows) -> tuple[Array, Callable[[Array], Array]]:
    keys = np.array(table._variable.rows().numpy())
    if isinstance(table, Table):
        return keys, table.lookup
    values, (distinct, places) = np.asarray(table.get_tensor()), np.unique(keys, return_index=True)
    if len(distinct) < len(keys):
        raise _native.Error(f'"{name}" has a key twice, so it is no table')
    return keys, lambda wanted: values[places[np.searchsorted(distinct, wanted)]]


def _modulus_for(keys: Array) -> tuple[int, Array]:
    """Returns a modulus that spreads the keys well, and how many keys have each remainder."""
    longest: dict[int, int] = {}
    for modulus in range(len(keys) | 1, (len(keys) | 1) + 2 * _MODULI_TO_TRY, 2):
        longest[modulus] = np.bincount(keys % modulus).max(initial=0)
        if longest[modulus] <= _SHORT_WINDOW:
            break
    best = min(longest, key=longest.__getitem__)
    return best, np.bincount(keys % best, minlength=best)
