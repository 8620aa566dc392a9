"""Trains for epochs, stops early, keeps the best state, and can be resumed at any step."""

import time
from collections.abc import Callable, Iterator
from dataclasses import asdict, dataclass
from typing import Any, Generic, TypeVar

from sparsefluid import distributed

from .._errors import Stopped
from .._models._metrics import LabelMetrics
from ._display import Display
from ._folder import Workspace
from ._learner import Learner
from ._progress import Progress, RunState

EPOCHS_WITHOUT_VALIDATION = 10
SECONDS_BETWEEN_SAVES = 300

TaskLearner = TypeVar("TaskLearner", bound=Learner)


@dataclass
class Epochs:
    # It trains from an epoch and a step within it, and yields each batch's rows and mean loss.
    steps: Callable[[int, int], Iterator[tuple[int, float]]]
    rows: int | None  # The rows in one epoch, if that is known.
    count: int | None  # None leaves it to the plan, or else to the held-out loss.
    validate: Callable[[], LabelMetrics] | None = None


@dataclass
class Training(Generic[TaskLearner]):
    learner: TaskLearner
    epochs: Epochs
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
        asked, progress = self.epochs.count, self.progress
        if asked or self.epochs.validate is None:
            return progress.epoch > (asked or progress.planned_epochs or EPOCHS_WITHOUT_VALIDATION)
        return progress.has_stalled()

    def _train_epoch(self, interruption: Callable[[], Stopped | None]) -> None:
        progress = self.progress
        self._saved_at = self._stepped_at = time.perf_counter()
        self.display.start(f"epoch {progress.epoch}", self.epochs.rows, progress.rows)
        for rows, loss in self.epochs.steps(progress.epoch, progress.steps):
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
        progress, measured = self.progress, self.epochs.validate() if self.epochs.validate else None
        metrics = None if measured is None else measured.metrics()
        self.display.end_epoch(
            progress.epoch, progress.loss_sum / progress.rows, metrics, hit_rate, progress.all_rows
        )
        is_best = progress.close_epoch(measured)

        may_come_back = metrics is not None and not self._is_done()
        if is_best and (self.workspace.is_lasting or may_come_back):
            self._save(is_best=True)
        elif self.workspace.is_lasting and may_come_back:
            self._save(is_best=False)

    def _save(self, is_best: bool, incremental: bool = False) -> None:
        state = asdict(RunState(self.job, self.learner.settings, self.progress, self.epochs.count))
        folder = self.workspace.best if is_best else self.workspace.latest
        self.learner.save(folder, state, incremental)
        self._saved_at = time.perf_counter()


def _hit_rate(before: tuple[int, int] | None, after: tuple[int, int] | None) -> float | None:
    if before is None or after is None:
        return None
    hits, misses = after[0] - before[0], after[1] - before[1]
    return hits / (hits + misses) if misses else 1.0


def _agreed(stop: Stopped | None, is_due: bool) -> tuple[Stopped | None, bool]:
    """All ranks stop, or save, after the same step."""
    signals, dues = zip(*distributed.all_gather((stop and stop.number, is_due)), strict=True)
    return next((Stopped(number) for number in signals if number), None), any(dues)
