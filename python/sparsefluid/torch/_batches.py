"""One lookup's keys, and the gradient that comes back for it."""

from dataclasses import dataclass, replace
from enum import IntEnum
from typing import NamedTuple

import numpy as np
import torch

from .. import _native
from .._types import Array
from ._devices import borrowed

_UNLIKELY_KEY = -0x61C8864680B583EB


class Pooling(IntEnum):
    """The kernels' own numbers."""

    NONE = 0
    SUM = 1
    AVERAGE = 2


class Form(NamedTuple):
    """What a program must know about a batch."""

    pooling: Pooling
    is_weighted: bool
    padding: int | None


@dataclass(frozen=True)
class Batch:
    keys: torch.Tensor  # A list of int64.
    padding: int | None = None
    pooling: Pooling = Pooling.NONE
    offsets: Array | None = None  # With the end of the last bag.
    weights: torch.Tensor | None = None

    @property
    def form(self) -> Form:
        return Form(self.pooling, self.weights is not None, self.padding)

    def equals(self, other: "Batch") -> bool:
        return (
            (self.form, self.keys.device) == (other.form, other.keys.device)
            and self.keys.equal(other.keys)
            and (self.offsets is None or np.array_equal(self.offsets, np.asarray(other.offsets)))
            and (self.weights is None or self.weights.equal(other.weights))
        )

    def padded_where(self, mask: torch.Tensor) -> "Batch":
        """With padding in place of those keys. They still count in a bag's mean."""
        if not mask.any():
            return self
        if (padding := self.padding) is None:
            padding = _UNLIKELY_KEY
            while (self.keys == padding).any():
                padding += 1
        return replace(self, keys=self.keys.masked_fill(mask, padding), padding=padding)

    def fed_keys(self) -> _native.Variable:
        fed = _native.Variable()
        # Offsets that are set after the values would be copied to their GPU at once, with a wait.
        if self.offsets is not None:
            fed.set_offsets([self.offsets])
        fed.set_values(borrowed(self.keys))
        return fed

    def feeds(self, number: int, with_offsets: bool = True) -> dict[str, _native.Variable]:
        fed = {f"keys{number}": self.fed_keys() if with_offsets else variable_of(self.keys)}
        if self.weights is not None:
            fed[f"weights{number}"] = variable_of(self.weights)
        return fed


class FoundSlots(NamedTuple):
    """Where a lookup found its keys. The update searches again if the layout has changed."""

    slots: _native.Variable
    layout: int


@dataclass(frozen=True)
class Gradient:
    batch: Batch
    rows: torch.Tensor  # One for each bag, or without pooling for each key.
    found: FoundSlots | None = None

    def computed_in(self, dtype: torch.dtype) -> "Gradient":
        """For a table that may have been converted since the lookup."""
        if self.rows.dtype == dtype:
            return self
        weights = None if self.batch.weights is None else self.batch.weights.to(dtype)
        return Gradient(replace(self.batch, weights=weights), self.rows.to(dtype))

    def by_key(self) -> tuple[torch.Tensor, torch.Tensor]:
        """The keys that are not padding, and a row for each."""
        batch, rows = self.batch, self.rows
        if batch.offsets is not None:
            lengths = torch.from_numpy(np.diff(batch.offsets)).to(rows.device)
            if batch.pooling == Pooling.AVERAGE:
                rows = rows / lengths.clamp(min=1)[:, None]
            rows = rows.repeat_interleave(lengths, dim=0, output_size=len(batch.keys))
        if batch.weights is not None:
            rows = rows * batch.weights[:, None]
        if batch.padding is None:
            return batch.keys, rows
        is_kept = batch.keys != batch.padding
        return batch.keys[is_kept], rows[is_kept]


def variable_of(tensor: torch.Tensor) -> _native.Variable:
    variable = _native.Variable()
    variable.set_values(borrowed(tensor))
    return variable
