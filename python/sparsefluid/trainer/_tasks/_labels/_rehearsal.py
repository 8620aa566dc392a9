"""Chooses the epochs of a run on all rows, by first training with some held out."""

from collections.abc import Callable

import numpy as np

from ..._dataset._dataset import Dataset
from ..._dataset._rows import Rows
from ..._training._display import say
from ..._training._options import MOST_EPOCHS
from ..._training._progress import Progress
from ._guards import Baseline, is_clear_gain
from ._learner import LabelLearner
from ._trials import LEAST_GAIN

_STANDARD_ERRORS_OF_A_GAIN = 3


def rehearse(
    learner: LabelLearner, data: Dataset, on_epoch: Callable[[int, float], object]
) -> Progress:
    """Returns where a `Training` that stops early would end. Nothing is saved."""
    progress = Progress()
    while not progress.has_stalled():
        for rows, loss in learner.steps(data.train, progress.epoch):
            progress.add_step(rows, loss, 0)
        measured = learner.measure(data.valid.blocks())
        on_epoch(progress.epoch, measured.loss)
        progress.close_epoch(measured)
    return progress


def rehearse_update(
    learner: LabelLearner,
    train: Rows,
    baseline: Baseline,
    on_epoch: Callable[[int, float], object],
) -> Progress:
    """Returns the progress up to the epoch to stop at. Raises if that one would do harm.

    A second pass over a day's rows makes the model forget the days before. So each further epoch
    must gain beyond chance, which a few held-out rows can seldom show.
    """
    progress, best_costs, line = Progress(), np.empty(0), ""
    for progress.epoch in range(1, MOST_EPOCHS + 1):
        progress.steps, progress.rows, progress.loss_sum = 0, 0, 0
        for rows, loss in learner.steps(train, progress.epoch):
            progress.add_step(rows, loss, 0)
        measured, costs = learner.costs(baseline.blocks)
        on_epoch(progress.epoch, measured.loss)
        progress.record_epoch(measured.metrics())
        if progress.best_loss is not None and not (
            measured.loss < progress.best_loss * (1 - LEAST_GAIN)
            and is_clear_gain(best_costs, costs, _STANDARD_ERRORS_OF_A_GAIN)
        ):
            break
        line = baseline.require_no_worse(costs)
        progress.best_epoch, progress.best_loss = progress.epoch, measured.loss
        progress.best_metrics, best_costs = measured.metrics(), costs
    say(line)
    return progress
