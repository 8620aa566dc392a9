"""How far a run has come. Each of its checkpoints keeps this."""

from dataclasses import dataclass, field
from typing import Any

from .._models._metrics import Metrics
from .._models._networks import Settings
from .._models._towers import TowerSettings


@dataclass
class Progress:
    epoch: int = 1  # The one under way.
    steps: int = 0  # This and the next two are within it.
    rows: int = 0
    loss_sum: float = 0.0
    all_rows: int = 0
    seconds: float = 0.0
    best_epoch: int = 0
    best_loss: float | None = None
    best_metrics: Metrics | None = None
    gained_in: int = 0  # The last epoch with a gain.
    planned_epochs: int | None = None  # Chosen before a run on all rows.
    planned_metrics: Metrics | None = None  # Of the held-out rows that chose them, if reported.
    planned_history: list[dict[str, Any]] = field(default_factory=list)  # Likewise.
    history: list[dict[str, Any]] = field(default_factory=list)

    def add_step(self, rows: int, loss: float, seconds: float) -> None:
        self.steps += 1
        self.rows += rows
        self.all_rows += rows
        self.loss_sum += loss * rows
        self.seconds += seconds

    def record_epoch(self, metrics: Metrics | None) -> None:
        figures = {f"valid_{name}": value for name, value in (metrics or {}).items()}
        self.history.append(
            {"epoch": self.epoch, "train_loss": self.loss_sum / self.rows} | figures
        )


@dataclass
class RunState:
    job: dict[str, Any]  # What a run must share with this one to resume it.
    settings: Settings | TowerSettings
    progress: Progress
    epochs: int | None = None  # As it was asked for.
