"""Trains on a stream in one pass, and measures each row before it trains on it."""

import time

from .._dataset._rows import Rows
from .._dataset._stream import Stream
from .._errors import Stopped
from .._models._metrics import MetricAccumulator
from .._reading._samples import count_of
from ._display import Display
from ._learner import Learner
from ._progress import Progress
from ._signals import raised


def learn_from(
    stream: Stream,
    learner: Learner,
    valid: Rows | None,
    accumulator: MetricAccumulator,
    display: Display,
) -> Progress:
    progress = Progress(best_epoch=1)
    display.start("streaming")
    try:
        with raised():
            for batch in stream.batches(learner.settings.batch_size):
                started, rows = time.perf_counter(), count_of(batch)
                loss = learner.step_on(batch, accumulator)
                progress.add_step(rows, loss, time.perf_counter() - started)
                display.step(rows, loss, progress.loss_sum / progress.rows, progress.all_rows)
    except Stopped as stop:
        if progress.rows == 0:
            raise
        stream.cut_by = stop
    measured = learner.measure(valid.blocks()) if valid else accumulator
    progress.best_metrics = measured.metrics()
    display.end_epoch(
        1, progress.loss_sum / progress.rows, progress.best_metrics, None, progress.rows
    )
    progress.record_epoch(progress.best_metrics)
    return progress
