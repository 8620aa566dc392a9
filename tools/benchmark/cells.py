"""The sizes and inputs of the workloads."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import numpy.typing as npt

SETS = 8  # Inputs rotate through this many sets, so that the cache cannot serve a repeat.

Ids = npt.NDArray[np.int64]
Floats = npt.NDArray[np.float32]


@dataclass(frozen=True)
class Contender:
    """`step(i)` is timed on input set i. `answer()` runs set 0, for comparing with the others."""

    step: Callable[[int], object]
    answer: Callable[[], list[Any]]


@dataclass(frozen=True)
class Cell:
    device: str
    width: int
    distribution: str
    rows: int
    count: int

    @staticmethod
    def standard(device: str, width: int, distribution: str) -> "Cell":
        rows, count = (1 << 22, 1 << 18) if device == "cpu" else (1 << 24, 1 << 20)
        return Cell(device, width, distribution, rows, count)

    @cached_property
    def ids(self) -> list[Ids]:
        return [draw_ids(self.count, self.rows, self.distribution, seed) for seed in range(SETS)]

    @cached_property
    def table(self) -> Floats:
        return _uniform(self.rows, self.width, SETS)

    @cached_property
    def gradients(self) -> list[Floats]:
        return [_uniform(self.count, self.width, seed) for seed in range(SETS)]


def draw_ids(count: int, rows: int, distribution: str, seed: int) -> Ids:
    """Uniform, or skewed by a power law of exponent 1.05 with the hot rows far apart."""
    u = np.random.default_rng(seed).random(count)
    rank = ((rows**-0.05 - 1) * u + 1) ** -20 - 1 if distribution == "skewed" else u * rows
    ids: Ids = rank.astype(np.int64) * 2654435761 % rows
    return ids


def _uniform(rows: int, width: int, seed: int) -> Floats:
    return np.random.default_rng(seed).random((rows, width), np.float32)
