"""One lookup's keys, checked and converted."""

from enum import IntEnum
from typing import NamedTuple

import numpy as np
import torch

from .. import _native
from .._types import Array
from ._devices import borrowed


class Pooling(IntEnum):
    """The kernels' own numbers."""

    NONE = 0
    SUM = 1
    AVERAGE = 2


class Batch(NamedTuple):
    keys: torch.Tensor  # A list of int64.
    padding: int | None = None
    pooling: Pooling = Pooling.NONE
    offsets: Array | None = None  # With the end of the last bag.
    weights: torch.Tensor | None = None

    def equals(self, other: "Batch") -> bool:
        return (
            (self.padding, self.pooling) == (other.padding, other.pooling)
            and (self.keys.device, self.weights is None)
            == (other.keys.device, other.weights is None)
            and self.keys.equal(other.keys)
            and (self.offsets is None or np.array_equal(self.offsets, np.asarray(other.offsets)))
            and (self.weights is None or self.weights.equal(other.weights))
        )

    def native(self) -> tuple[_native.Variable, int, _native.Tensor | None]:
        keys = _native.Variable()
        if self.offsets is not None:
            keys.set_offsets([self.offsets])
        keys.set_values(borrowed(self.keys))
        return keys, self.pooling, None if self.weights is None else borrowed(self.weights)
