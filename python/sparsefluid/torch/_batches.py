"""One lookup's keys, and the gradient that comes back for it."""

from enum import IntEnum
from typing import NamedTuple

import numpy as np
import torch

from .. import _native
from .._types import Array
from ._devices import as_torch, borrowed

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


class Batch(NamedTuple):
    keys: torch.Tensor  # A list of int64.
    padding: int | None = None
    pooling: Pooling = Pooling.NONE
    offsets: Array | None = None  # With the end of the last bag.
    weights: torch.Tensor | None = None
    # Where a lookup found the keys. The update searches again if the table has another layout.
    slots: _native.Variable | None = None
    layout: int = 0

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

    def as_found(self, found: _native.Found, masks_missing: bool) -> "Batch":
        """A mask makes padding of the keys that had no row. They still count in a bag's mean."""
        keys, padding, slots = self.keys, self.padding, found.slots
        if masks_missing and (is_missing := as_torch(slots.values()) < 0).any():
            if padding is None:
                padding = _UNLIKELY_KEY
                while (keys == padding).any():
                    padding += 1
            keys = keys.masked_fill(is_missing, padding)
        return Batch(keys, padding, self.pooling, self.offsets, self.weights, slots, found.layout)

    def native(self) -> tuple[_native.Variable, int, _native.Tensor | None]:
        keys = _native.Variable()
        if self.offsets is not None:
            keys.set_offsets([self.offsets])
        keys.set_values(borrowed(self.keys))
        return keys, self.pooling, None if self.weights is None else borrowed(self.weights)


class Gradient(NamedTuple):
    batch: Batch
    rows: torch.Tensor  # One for each bag, or without pooling for each key.

    def computed_in(self, dtype: torch.dtype) -> "Gradient":
        """For a table that may have been converted since the lookup."""
        if self.rows.dtype == dtype:
            return self
        weights = None if self.batch.weights is None else self.batch.weights.to(dtype)
        return Gradient(self.batch._replace(weights=weights), self.rows.to(dtype))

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
