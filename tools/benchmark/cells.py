"""The sizes and inputs of the workloads."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import numpy.typing as npt
import torch

SETS = 8  # Inputs rotate through this many sets, so that the cache cannot serve a repeat.
RATE = 0.01
SECTIONS = 8
CTR_SLOTS, CTR_NUMBERS, CTR_HIDDEN = 26, 13, (400, 400, 400)
FM_BUCKETS = 64  # For each of the numbers.
ATTENTION = 64, 128, 64  # Batch, sequence and width.

Ids = npt.NDArray[np.int64]
Floats = npt.NDArray[np.float32]


@dataclass(frozen=True)
class Cell:
    device: str
    width: int
    distribution: str  # uniform, skewed or same
    rows: int
    count: int  # Of ids in a call.
    bag_lengths: tuple[int, ...] = (16,)  # Repeated until the ids run out.
    largest: float = 1  # Of the numbers in its table.
    stored_as: str = "float32"  # Our growing table's rows.
    precision: str = "float32"  # Our products.
    memory_limit: int | None = None  # Our growing table's.
    sets: int = SETS  # Of ids. With more, a long run need not repeat any.

    @cached_property
    def ids(self) -> list[Ids]:
        return [draw_ids(self.count, self.rows, self.distribution, i) for i in range(self.sets)]

    @cached_property
    def offsets(self) -> Ids:
        ends = np.cumsum(np.resize(self.bag_lengths, self.count * len(self.bag_lengths)))
        return np.concatenate([[0], ends[ends < self.count], [self.count]])

    def table(self) -> Any:
        return self._floats(self.rows, SETS).mul_(self.largest)

    def gradients(self, pooled: bool = False) -> list[Any]:
        count = len(self.offsets) - 1 if pooled else self.count
        return [self._floats(count, seed) for seed in range(SETS)]

    def _floats(self, rows: int, seed: int) -> Any:
        """A tensor made on the device. It repeats after a prime count, which is quick to draw."""
        drawn, size = torch.from_numpy(floats(1_000_003, 1, seed)), rows * self.width
        tiled = drawn.to(self.device).ravel().repeat(size // len(drawn) + 1)
        return tiled[:size].view(rows, self.width)


def standard_cells(device: str, workload: str) -> list[Cell]:
    rows, count, batch = (1 << 22, 1 << 18, 1024) if device == "cpu" else (1 << 24, 1 << 20, 8192)
    if workload == "ctr":
        return [Cell(device, 16, "skewed", rows, batch * CTR_SLOTS)]
    if workload == "fm":
        return [Cell(device, 17, "skewed", rows, 1024 * CTR_SLOTS, largest=0.01)]
    if workload.endswith("attention"):
        return [Cell(device, ATTENTION[2], "uniform", 0, ATTENTION[0] * ATTENTION[1])]
    return [Cell(device, w, d, rows, count) for w in (16, 64, 128) for d in ("uniform", "skewed")]


def draw_ids(count: int, rows: int, distribution: str, seed: int) -> Ids:
    """Skewed is a power law of exponent 1.05, with the hot rows far apart."""
    u = np.random.default_rng(seed).random(count)
    ranks = {
        "uniform": u * rows,
        "skewed": ((rows**-0.05 - 1) * u + 1) ** -20 - 1,
        "same": 0 * u + 1,
    }
    ids: Ids = ranks[distribution].astype(np.int64) * 2654435761 % rows
    return ids


def keys_of(ids: Ids) -> Ids:
    """Spreads ids over all 64 bits, one to one, for a growing table."""
    z = (ids.astype(np.uint64) + np.uint64(1)) * np.uint64(0xBF58476D1CE4E5B9)
    keys: Ids = ((z ^ (z >> np.uint64(29))) * np.uint64(0x94D049BB133111EB)).view(np.int64)
    return keys


def floats(rows: int, width: int, seed: int) -> Floats:
    return np.random.default_rng(seed).random((rows, width), np.float32)


def fm_ids(cell: Cell) -> list[Ids]:
    """A row for each sample: the buckets of its numbers, and then its ids."""
    shape, first = (cell.count // CTR_SLOTS, CTR_NUMBERS), np.arange(CTR_NUMBERS) * FM_BUCKETS
    buckets = [first + np.random.default_rng(i).integers(0, FM_BUCKETS, shape) for i in range(SETS)]
    return [np.hstack([buckets[i], cell.ids[i].reshape(-1, CTR_SLOTS)]) for i in range(SETS)]


def attention_inputs(cell: Cell) -> list[list[Any]]:
    """Queries, keys, values and the result's gradient, each with all its sets."""
    sets = [values.view(ATTENTION) for values in cell.gradients()]
    return [sets[shift:] + sets[:shift] for shift in range(4)]


@dataclass(frozen=True)
class CtrData:
    """The click model's starting weights, and for each set its numbers and labels."""

    weights: list[Floats]
    numbers: list[Floats]
    labels: list[Floats]

    @staticmethod
    def of(cell: Cell) -> "CtrData":
        sizes = (CTR_SLOTS * cell.width + CTR_NUMBERS, *CTR_HIDDEN, 1)
        batch = cell.count // CTR_SLOTS
        return CtrData(
            [(floats(sizes[i], sizes[i + 1], i) - 0.5) / 10 for i in range(len(sizes) - 1)],
            [floats(batch, CTR_NUMBERS, seed) for seed in range(SETS)],
            [(floats(batch, 1, SETS + seed) < 0.25).astype(np.float32) for seed in range(SETS)],
        )
