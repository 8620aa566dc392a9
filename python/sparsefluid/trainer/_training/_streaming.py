"""Trains on a stream in one pass, and measures each row before it trains on it."""

import time
from collections.abc import Callable

from .._dataset._rows import Rows
from .._dataset._stream import Stream
from .._errors import Stopped
from .._reading._samples import Samples, count_of
from ._display import Display, say, show_metrics
from ._learner import Learner
from ._progress import Progress
from ._request import Request
from ._signals import raised

ROWS_BETWEEN_VERSIONS = 100_000


def learn_from(
    stream: Stream,
    learner: Learner,
    valid: Rows | None,
    request: Request,
    display: Display,
    on_read: Callable[[Samples], None],
) -> Progress:
    overall, recent = learner.problem.no_metrics(), learner.problem.no_metrics()
    progress, every = Progress(best_epoch=1), request.options.publish_every or ROWS_BETWEEN_VERSIONS
    display.start("streaming")
    try:
        with raised():
            for batch in stream.batches(learner.settings.batch_size, on_read):
                started, rows = time.perf_counter(), count_of(batch)
                loss = learner.step_on(
                    batch, progress.steps, overall, *[recent] * bool(request.publish)
                )
                progress.add_step(rows, loss, time.perf_counter() - started)
                display.step(rows, loss, progress.loss_sum / progress.rows, progress.all_rows)
                if request.publish and progress.rows % every < rows:
                    learner.measure([batch])  # No loss has shown what this step did.
                    version, metrics = (
                        learner.publish(request.publish),
                        show_metrics(recent.metrics()),
                    )
                    say(f"published version {version:,} after {progress.rows:,} rows  {metrics}")
                    recent = learner.problem.no_metrics()
    except Stopped as stop:
        if progress.rows == 0:
            raise
        stream.cut_by = stop
    progress.best_metrics = (learner.measure(valid.blocks()) if valid else overall).metrics()
    display.end_epoch(
        1, progress.loss_sum / progress.rows, progress.best_metrics, None, progress.rows
    )
    progress.record_epoch(progress.best_metrics)
    return progress
