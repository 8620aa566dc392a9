"""Trains for epochs, stops early, keeps the best state, and can be resumed at any step."""

import time
from collections.abc import Callable, Iterator
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, Protocol

from sparsefluid import distributed

from .._dataset._dataset import Dataset
from .._errors import Stopped
from .._models._metrics import LabelMetrics
from .._models._networks import Settings
from .._models._towers import TowerSettings
from ._display import Display
from ._folder import Workspace
from ._learner import Learner
from ._progress import Progress, RunState

MOST_EPOCHS = 50
EPOCHS_WITHOUT_VALIDATION = 10
_PATIENCE = 3  # Epochs that may pass without a gain.
_LEAST_GAIN = 1e-4  # The least gain, as a share of the held-out loss.
SECONDS_BETWEEN_SAVES = 300


class Learning(Protocol):
    @property
    def settings(self) -> Settings | TowerSettings: ...
    def lookups(self) -> tuple[int, int] | None: ...
    def save(self, folder: Path, extra: Any, incremental: bool) -> None: ...
    def load(self, folder: Path) -> None: ...


@dataclass
class Training:
    learner: Learning
    steps: Callable[[int, int], Iterator[tuple[int, float]]]  # From an epoch and its first step.
    rows: int | None  # In an epoch, if that is known.
    validate: Callable[[], LabelMetrics] | None
    epochs: int | None  # None to stop early.
    workspace: Workspace
    display: Display
    job: dict[str, Any]  # What a run must share with this one to resume it.
    progress: Progress

    def run(self, interruption: Callable[[], Stopped | None]) -> None:
        """Leaves the learner in its best state."""
        progress = self.progress
        while not self._is_done():
            before = self.learner.lookups()
            self._train_epoch(interruption)
            self._end_epoch(_hit_rate(before, self.learner.lookups()))
        if progress.best_epoch != progress.epoch - 1 or progress.steps > 0:
            self.learner.load(self.workspace.best)

    def _is_done(self) -> bool:
        done = self.progress.epoch - 1
        if self.epochs or self.validate is None:
            return done >= (
                self.epochs or self.progress.planned_epochs or EPOCHS_WITHOUT_VALIDATION
            )
        return _has_stalled(self.progress)

    def _train_epoch(self, interruption: Callable[[], Stopped | None]) -> None:
        progress = self.progress
        self._saved_at = self._stepped_at = time.perf_counter()
        self.display.start(f"epoch {progress.epoch}", self.rows, progress.rows)
        for rows, loss in self.steps(progress.epoch, progress.steps):
            progress.add_step(rows, loss, time.perf_counter() - self._stepped_at)
            self.display.step(rows, loss, progress.loss_sum / progress.rows, progress.all_rows)
            self._after_step(interruption())
            self._stepped_at = time.perf_counter()

    def _after_step(self, stop: Stopped | None) -> None:
        stop, is_due = _agreed(stop, self._is_due())
        if (stop or is_due) and self.workspace.is_lasting:
            self._save(is_best=False)
        if stop:
            stop.is_saved = self.workspace.is_lasting
            raise stop

    def _is_due(self) -> bool:
        return time.perf_counter() - self._saved_at > SECONDS_BETWEEN_SAVES

    def _end_epoch(self, hit_rate: float | None) -> None:
        progress, measured = self.progress, self.validate() if self.validate else None
        metrics = None if measured is None else measured.metrics()
        self.display.end_epoch(
            progress.epoch, progress.loss_sum / progress.rows, metrics, hit_rate, progress.all_rows
        )
        is_best = _close_epoch(progress, measured)

        may_come_back = metrics is not None and not self._is_done()
        if is_best and (self.workspace.is_lasting or may_come_back):
            self._save(is_best=True)
        elif self.workspace.is_lasting and may_come_back:
            self._save(is_best=False)

    def _save(self, is_best: bool, incremental: bool = False) -> None:
        state = asdict(RunState(self.job, self.learner.settings, self.progress, self.epochs))
        folder = self.workspace.best if is_best else self.workspace.latest
        self.learner.save(folder, state, incremental)
        self._saved_at = time.perf_counter()


def rehearse(learner: Learner, data: Dataset, on_epoch: Callable[[int, float], object]) -> Progress:
    """Where a `Training` that stops early would end. Nothing is saved."""
    progress = Progress()
    while not _has_stalled(progress):
        for rows, loss in learner.steps(data.train, progress.epoch):
            progress.add_step(rows, loss, 0)
        measured = learner.measure(data.valid.blocks())
        on_epoch(progress.epoch, measured.loss)
        _close_epoch(progress, measured)
    return progress


def _has_stalled(progress: Progress) -> bool:
    return progress.epoch > min(MOST_EPOCHS, progress.gained_in + _PATIENCE)


def _close_epoch(progress: Progress, measured: LabelMetrics | None) -> bool:
    """Returns whether it was the best so far."""
    is_best, metrics, earlier = True, None, progress.best_loss
    if measured is not None:
        metrics = measured.metrics()
        if earlier is None or measured.loss < earlier * (1 - _LEAST_GAIN):
            progress.gained_in = progress.epoch
        if is_best := earlier is None or measured.loss < earlier:
            progress.best_loss = measured.loss
    if is_best:
        progress.best_epoch, progress.best_metrics = progress.epoch, metrics
    progress.record_epoch(metrics)
    progress.epoch += 1
    progress.steps, progress.rows, progress.loss_sum = 0, 0, 0
    return is_best


def _hit_rate(before: tuple[int, int] | None, after: tuple[int, int] | None) -> float | None:
    if before is None or after is None:
        return None
    hits, misses = after[0] - before[0], after[1] - before[1]
    return hits / (hits + misses) if misses else 1.0


def _agreed(stop: Stopped | None, is_due: bool) -> tuple[Stopped | None, bool]:
    """All ranks stop, or save, after the same step."""
    signals, dues = zip(*distributed.all_gather((stop and stop.number, is_due)), strict=True)
    return next((Stopped(number) for number in signals if number), None), any(dues)
