"""Ragged values. ONNX has none, so a level of LoD is a vector of offsets beside the rows."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from ._graph import Value

_AXIS_0 = np.int64(0)


class Level:
    """One level of a LoD. Its methods take a value with its rank, which ONNX needs beforehand."""

    def __init__(self, offsets: Value) -> None:
        self.offsets, self._graph = offsets, offsets.graph
        self.starts, self.ends = offsets.slice(0, -1), offsets.slice(1)
        self.lengths = self.ends - self.starts

    @staticmethod
    def of_lengths(lengths: Value) -> "Level":
        return Level(_offsets_of(lengths))

    @cached_property
    def owners(self) -> Value:
        """The number of each row's sequence, which is how many sequences end at or before it."""
        zeros = self._graph.full([self.offsets.slice(-1) + 1], 0, np.int64)
        ones = self._graph.full([self.ends.sizes()], 1, np.int64)
        ending = zeros.op("ScatterElements", self.ends, ones, reduction="add")
        return ending.op("CumSum", _AXIS_0).slice(0, -1)

    @cached_property
    def positions(self) -> Value:
        """The numbers of all the rows, from 0."""
        return self._graph.op("Range", 0, self.offsets.op("Gather", np.int64(-1)), 1)

    def spread(self, by_sequence: Value) -> Value:
        """Gives each row its sequence's entry."""
        return by_sequence.op("Gather", self.owners)

    def sum(self, rows: Value, rank: int) -> Value:
        return self._reduce(rows, rank, "add", 0)

    def max(self, rows: Value, rank: int) -> Value:
        return self._reduce(rows, rank, "max", -np.inf)

    def _reduce(self, rows: Value, rank: int, reduction: str, initial: float) -> Value:
        # Differences of a running sum would let one sequence's size or NaN spoil the later ones.
        start = self._graph.full([self.ends.sizes(), rows.sizes(1)], initial, rows.dtype)
        owners = as_column(self.owners, rank).op("Expand", rows.sizes())
        return start.op("ScatterElements", owners, rows, reduction=reduction)


class PaddedLevel(Level):
    """A level whose sequences came as a padded matrix, in which form they are quicker to sum."""

    def __init__(self, is_present: Value) -> None:
        present = is_present.cast(np.int64)
        lengths = present.sum(1)
        super().__init__(_offsets_of(lengths))
        self.lengths, self._is_present = lengths, is_present.reshape(-1)
        counted = present.reshape(-1).op("CumSum", _AXIS_0).reshape(present.sizes())
        self._rows_from_one = counted * present  # The padding gets 0.

    def unpadded(self, matrix: Value) -> Value:
        """Returns the entries that are present, as a column."""
        return matrix.op("Compress", self._is_present).unsqueeze(1)

    def sum(self, rows: Value, rank: int) -> Value:
        return after_a_zero_row(rows).op("Gather", self._rows_from_one).sum(1)


@dataclass(frozen=True)
class Ragged:
    """Rows and their LoD, with the outermost level first."""

    rows: Value
    lod: tuple[Level, ...]


def as_column(vector: Value, rank: int) -> Value:
    """Shapes one number for each row so that it broadcasts against rows of that rank."""
    return vector.unsqueeze(*range(1, rank))


def after_a_zero_row(rows: Value) -> Value:
    return rows.graph.concat([rows.graph.full([1, rows.sizes(1)], 0, rows.dtype), rows], 0)


def _offsets_of(lengths: Value) -> Value:
    return lengths.graph.vector(0, lengths.op("CumSum", _AXIS_0))
