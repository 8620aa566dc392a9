"""The trainer in a job. Each rank reads all the rows, and works on its part of a batch."""

import numpy as np
import pyarrow as pa

from sparsefluid import distributed

from .._reading._samples import Integers


def is_rank_zero() -> bool:
    return distributed.rank() == 0


def own_part(rows: Integers) -> Integers:
    """It may be empty."""
    rank, size = distributed.rank(), distributed.size()
    return rows[len(rows) * rank // size : len(rows) * (rank + 1) // size]


def own_parts(window: pa.Table, batches: list[Integers]) -> tuple[pa.Table, list[Integers]]:
    """The same batches, cut down to this rank's parts, in a window of just those."""
    if distributed.size() == 1 or not batches:
        return window, batches
    parts = list(map(own_part, batches))
    ends = np.cumsum([len(part) for part in parts])
    return window.take(np.concatenate(parts)), np.split(np.arange(ends[-1]), ends[:-1])
