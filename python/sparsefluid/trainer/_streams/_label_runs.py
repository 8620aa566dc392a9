"""Holds a stream's rows back while a label seems stuck, as it is when clicks are not logged."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from .._dataset._stream import Part, Stream
from .._reading._recipe import Column, Target
from .._reading._samples import Numbers, Samples, count_of, joined
from .._tasks._labels._guards import Harmful

# A run is in doubt once it is longer than both of these, and is refused at five times that length.
_ROWS_OF_A_DOUBT, _GAPS_OF_A_DOUBT = 200, 50
_DOUBT_TO_REFUSE = 5


@dataclass(frozen=True)
class LabelRun:
    """How long a label has kept its last value, beside how often it used to change."""

    rows_before: float
    changes: int = 1
    length: int = 0
    last: float | None = None

    @staticmethod
    def start(target: Target) -> "LabelRun":
        """The model's own rate of changes counts as one change, after the usual gap."""
        rate = 2 * target.mean * (1 - target.mean) if target.classes else 0.01
        return LabelRun(1 / max(rate, 1e-12))

    @property
    def doubt(self) -> float:
        """Is above 1 if the run is too long to be chance."""
        usual_gap = self.rows_before / self.changes
        return self.length / max(_ROWS_OF_A_DOUBT, _GAPS_OF_A_DOUBT * usual_gap)

    def extended(self, labels: Numbers) -> "LabelRun":
        last, starts = float(labels[-1]), np.flatnonzero(labels[1:] != labels[:-1]) + 1
        if len(starts) == 0 and last == self.last:
            return LabelRun(self.rows_before, self.changes, self.length + len(labels), last)
        start = int(starts[-1]) if len(starts) else 0
        before = self.rows_before + self.length + start
        return LabelRun(before, self.changes + max(len(starts), 1), len(labels) - start, last)


class Batch(NamedTuple):
    parts: list[Part]
    samples: Samples
    runs: list[LabelRun]  # One for each label, as they are after these rows.


def trusted_batches(
    stream: Stream, size: int, labels: Sequence[Column], runs: list[LabelRun]
) -> Iterator[Batch]:
    """Yields the stream's batches in order. One that ends in a doubtful run waits for a change."""
    held: list[Batch] = []
    for parts in stream.batches(size):
        samples = joined([part.samples for part in parts])
        by_label = samples["label"].reshape(count_of(samples), -1).T
        runs = list(map(LabelRun.extended, runs, by_label))
        held.append(Batch(parts, samples, runs))
        if (doubt := max(run.doubt for run in runs)) > _DOUBT_TO_REFUSE:
            raise _stuck(labels, runs)
        if doubt <= 1:
            yield from held
            held = []
    if held and stream.cut_by is None:
        raise _stuck(labels, runs)


def _stuck(labels: Sequence[Column], runs: Sequence[LabelRun]) -> Harmful:
    column, run = max(zip(labels, runs, strict=True), key=lambda pair: pair[1].doubt)
    return Harmful(
        f"the label {column.name!r} has been {run.last:g} for {run.length:,} rows, which would "
        "spoil the model; mend the log, or shuffle it if it is sorted"
    )
