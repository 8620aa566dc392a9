"""Some of a store's rows, which can be read in any order within bounded memory."""

import copy
import functools
from collections.abc import Iterator, Sequence
from itertools import accumulate

import numpy as np
import numpy.typing as npt

from .._reading._recipe import EVERYTHING, Recipe
from .._reading._samples import Integers, Samples, bag_names, count_of, taken
from ._store import Piece, Span, Store

Mask = npt.NDArray[np.bool_]
_Part = tuple[Piece, Integers]  # Some of its rows, in order.

_CELLS_IN_A_BLOCK = 1 << 17
_BYTES_IN_A_WINDOW = 30 << 20  # Above 32 MiB, malloc asks for new pages each time.


class Rows:
    """The blocks and the order of reading depend only on the rows, not on the store's pieces."""

    def __init__(
        self, store: Store, recipe: Recipe, masks: Sequence[npt.NDArray[np.uint8]] = ()
    ) -> None:
        """`masks` has the packed bits of each piece's rows. By default all rows are in."""
        self.store, self.recipe, self._masks = store, recipe, masks
        self.spreads_windows = True  # Runs that release 0.1 began go on without.
        counts = [
            len(self._rows_in(at)) if masks else it.rows for at, it in enumerate(store.pieces)
        ]
        self._starts = np.cumsum([0, *counts])
        self._width = sum(column.width for column in recipe.with_role(*EVERYTHING))
        self._block_size = max(64, _CELLS_IN_A_BLOCK // self._width)
        self._blocks = np.arange(0, self._starts[-1], self._block_size)  # Their first rows.
        self.count = int(self._starts[-1])

    @functools.cached_property
    def values(self) -> int:
        """The number of keys and numbers in the rows. A column of bags has at least one a row."""
        bags = [f"bag.{i}" for i in range(len(self.recipe.bags))]
        blocks = self.blocks(bags) if bags else ()
        keys = sum(max(len(x.flatten()), len(x)) for block in blocks for x in block.values())
        return keys + self.count * (self._width - len(bags))

    @property
    def model_inputs(self) -> list[str]:
        return ["ids", "buckets", *bag_names(self.recipe), "label", "weight"]

    def sample(self, share: float) -> "Rows":
        """Returns about that share of the blocks, evenly spread, and at least one."""
        count = min(len(self._blocks), max(1, round(len(self._blocks) * share)))
        if count == len(self._blocks):
            return self
        part = copy.copy(self)
        vars(part).pop("values", None)
        part._blocks = self._blocks[np.arange(count) * len(self._blocks) // count]
        part.count = int(np.minimum(self._starts[-1] - part._blocks, self._block_size).sum())
        return part

    def blocks(self, names: Sequence[str] | None = None) -> Iterator[Samples]:
        """Yields the rows in order, with the named arrays or else the `model_inputs`."""
        names = names or self.model_inputs
        for first in self._blocks:
            samples, rows = self._read(list(self._parts(first)), names)
            yield samples if len(rows) == count_of(samples) else taken(samples, rows)

    def windows(
        self, names: Sequence[str], batch_size: int, random: np.random.Generator | None
    ) -> Iterator[tuple[Samples, list[Integers]]]:
        """Yields some samples and the batches among them. Only the very last may be short.

        With `random`, each window's blocks are drawn from the whole file, and its rows shuffled.
        """
        groups, parts = self._groups(random), list[_Part]()
        for group in groups:
            parts += (part for first in self._blocks[group] for part in self._parts(first))
            window, rows = self._read(parts, names)
            end = len(rows) if group is groups[-1] else len(rows) // batch_size * batch_size
            parts = _last(parts, len(rows) - end)
            rows = rows[:end] if random is None else rows[random.permutation(end)]
            yield window, [rows[at : at + batch_size] for at in range(0, end, batch_size)]

    def _groups(self, random: np.random.Generator | None) -> list[Integers]:
        blocks = len(self._blocks)
        count = min(-(-8 * self.values // _BYTES_IN_A_WINDOW), blocks) or 1
        order = np.arange(blocks) if random is None else random.permutation(blocks)
        if random is None or count == 1 or not self.spreads_windows:
            return np.array_split(order, count)
        # One block from each stretch, so that in a sorted file every window is like the whole.
        dealt = np.lexsort([order, np.arange(blocks) // count])
        return [dealt[window::count] for window in random.permutation(count)]

    def _parts(self, first: int) -> Iterator[_Part]:
        """Yields the parts of the block that starts at the row `first`."""
        starts, last = self._starts, min(first + self._block_size, self._starts[-1])
        for at in range(np.searchsorted(starts, first, "right") - 1, np.searchsorted(starts, last)):
            begin, end = max(first, starts[at]) - starts[at], min(last, starts[at + 1]) - starts[at]
            piece = self.store.pieces[at]
            is_whole = starts[at + 1] - starts[at] == piece.rows
            if begin < end:
                yield piece, np.arange(begin, end) if is_whole else self._rows_in(at)[begin:end]

    def _rows_in(self, at: int) -> Integers:
        bits = np.unpackbits(self._masks[at], count=self.store.pieces[at].rows)
        return np.flatnonzero(bits.view(bool))

    def _read(self, parts: Sequence[_Part], names: Sequence[str]) -> tuple[Samples, Integers]:
        """Returns the rows with those between them, which saves a copy, and the wanted numbers."""
        spans = [Span(piece, int(rows[0]), int(rows[-1]) + 1) for piece, rows in parts]
        starts = accumulate((rows[-1] + 1 - rows[0] for _, rows in parts), initial=0)
        wanted = [rows + (start - rows[0]) for (_, rows), start in zip(parts, starts, strict=False)]
        return self.store.read_spans(spans, names), np.concatenate(wanted)


def _last(parts: Sequence[_Part], count: int) -> list[_Part]:
    found = []
    for piece, rows in reversed(parts):
        if count > 0:
            found.append((piece, rows[-count:]))
            count -= len(rows)
    return found[::-1]
