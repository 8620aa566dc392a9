"""How far a run has come. Each of its checkpoints keeps this."""

from dataclasses import dataclass, field
from typing import Any

from .._models._metrics import LabelMetrics, Metrics
from .._models._networks import Settings
from .._models._towers import TowerSettings
from ._options import MOST_EPOCHS

# The names of entries of a run's identity, which is `RunState.job`.
DIGEST, KEY_RULE, STREAM = "data.digest", "data.key-rule", "stream"

_PATIENCE = 3  # Epochs that may pass without a gain.
_LEAST_GAIN = 1e-4  # The least gain, as a share of the held-out loss.


@dataclass
class Progress:
    epoch: int = 1  # The epoch under way.
    steps: int = 0  # The steps, rows and loss count within that epoch.
    rows: int = 0
    loss_sum: float = 0.0
    all_rows: int = 0
    seconds: float = 0.0
    best_epoch: int = 0
    best_loss: float | None = None
    best_metrics: Metrics | None = None
    gained_in: int = 0  # The last epoch with a gain.
    planned_epochs: int | None = None  # Chosen before a run on all rows.
    planned_metrics: Metrics | None = None  # The held-out figures that chose them, if reported.
    planned_history: list[dict[str, Any]] = field(default_factory=list)  # That choice's curves.
    history: list[dict[str, Any]] = field(default_factory=list)

    @property
    def mean_loss(self) -> float:
        return self.loss_sum / self.rows

    def add_step(self, rows: int, loss: float, seconds: float) -> None:
        self.steps += 1
        self.rows += rows
        self.all_rows += rows
        self.loss_sum += loss * rows
        self.seconds += seconds

    def record_epoch(self, metrics: Metrics | None) -> None:
        figures = {f"valid_{name}": value for name, value in (metrics or {}).items()}
        self.history.append({"epoch": self.epoch, "train_loss": self.mean_loss} | figures)

    def close_epoch(self, measured: LabelMetrics | None) -> bool:
        """Records the epoch and starts the next. Returns whether it was the best so far."""
        is_best, metrics, earlier = True, None, self.best_loss
        if measured is not None:
            metrics = measured.metrics()
            if earlier is None or measured.loss < earlier * (1 - _LEAST_GAIN):
                self.gained_in = self.epoch
            if is_best := earlier is None or measured.loss < earlier:
                self.best_loss = measured.loss
        if is_best:
            self.best_epoch, self.best_metrics = self.epoch, metrics
        self.record_epoch(metrics)
        self.epoch += 1
        self.steps, self.rows, self.loss_sum = 0, 0, 0
        return is_best

    def has_stalled(self) -> bool:
        return self.epoch > min(MOST_EPOCHS, self.gained_in + _PATIENCE)


@dataclass
class RunState:
    job: dict[str, Any]  # What a run must share with this one to resume it.
    settings: Settings | TowerSettings
    progress: Progress
    epochs: int | None = None  # The value of --epochs.
