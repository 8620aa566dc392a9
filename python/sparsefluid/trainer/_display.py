"""Shows progress on standard error: a bar on a terminal, and a line for each epoch anywhere."""

from types import TracebackType

from rich.console import Console
from rich.progress import Progress

from ._metrics import Metrics

# Markup is off, since messages quote users' text.
console = Console(stderr=True, markup=False, emoji=False, highlight=False, soft_wrap=True)


def show_metrics(metrics: Metrics) -> str:
    return "  ".join(
        f"{name} {'undefined' if value is None else f'{value:.4f}'}"
        for name, value in metrics.items()
    )


class ProgressDisplay:
    def __init__(self) -> None:
        self._progress = Progress(console=console, transient=True, disable=not console.is_terminal)
        self._task = self._progress.add_task("")

    def __enter__(self) -> "ProgressDisplay":
        self._progress.start()
        return self

    def __exit__(
        self, kind: type | None, error: BaseException | None, trace: TracebackType | None
    ) -> None:
        if console.is_terminal:
            self._progress.stop()

    def start_epoch(self, epoch: int, samples: int) -> None:
        self._progress.reset(self._task, total=samples, description=f"epoch {epoch}")

    def advance(self, samples: int) -> None:
        self._progress.advance(self._task, samples)

    def end_epoch(self, epoch: int, loss: float, valid: Metrics | None) -> None:
        held_out = f"  held-out {show_metrics(valid)}" if valid else ""
        console.print(f"epoch {epoch:2}  training loss {loss:.4f}{held_out}")
