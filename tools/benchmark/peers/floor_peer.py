"""The floor of pooling and of a training step: the plain loops of floor_peer.cc."""

import ctypes

import numpy as np
import torch

import sparsefluid  # noqa: F401 - The floor runs on the threads of the library that this loads.

from ..cells import Cell, Ids
from ..timing import Contender
from .torch_peer import from_step

WORKLOADS = "pooled", "train", "growing train", "module train"
_LIBRARY = "build/release/tools/benchmark/libfloor.so"
_PREFETCHED = 32  # Ids past the end of a list.


def contender(workload: str, cell: Cell) -> Contender:
    """Takes only a standard cell. Its update moves a real one's bytes, but learns other values."""
    library = ctypes.CDLL(_LIBRARY)

    def call(name: str, ids: torch.Tensor, *arrays: torch.Tensor) -> None:
        sizes = map(ctypes.c_int64, (cell.width, len(ids) - _PREFETCHED))
        library[name](*sizes, *(ctypes.c_void_p(array.data_ptr()) for array in (ids, *arrays)))

    rows, ids = cell.table(), [_padded(batch) for batch in cell.ids]
    out = rows.new_empty(len(cell.offsets) - 1, cell.width)

    def pool(i: int) -> list[torch.Tensor]:
        call("FloorOfPooling", ids[i], rows, out)
        return [out]

    if workload == "pooled":
        return from_step(pool)
    distinct = [_padded(_distinct(batch)) for batch in cell.ids]
    squares, gradients = torch.zeros_like(rows), cell.gradients(pooled=True)

    def train(i: int) -> list[torch.Tensor]:
        pool(i)
        call("FloorOfUpdating", distinct[i], rows, squares, gradients[i])
        return [out]

    return from_step(train)


def _distinct(ids: Ids) -> Ids:
    """In order of first appearance."""
    return ids[np.sort(np.unique(ids, return_index=True)[1])]


def _padded(ids: Ids) -> torch.Tensor:
    return torch.tensor(np.pad(ids, (0, _PREFETCHED)), dtype=torch.int32)
