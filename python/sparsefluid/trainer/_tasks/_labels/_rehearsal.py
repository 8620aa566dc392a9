"""Chooses the epochs of a run on all rows, by first training with some held out."""

from ..._dataset._rows import Rows
from ..._training._display import Display, say
from ..._training._progress import Progress
from ._guards import Baseline
from ._learner import LabelLearner
from ._trials import LabelTrial

_STANDARD_ERRORS_OF_A_GAIN = 3


def rehearse(
    learner: LabelLearner, valid: Rows, baseline: Baseline | None, display: Display
) -> Progress:
    """Returns where a run that stops early would end. Nothing is saved.

    An update has a `baseline`, and raises if it would do harm. A second pass over a day's rows
    makes the model forget the days before. So each further epoch of an update must gain beyond
    chance, which a few held-out rows can seldom show.
    """
    display.start("choosing the epochs", unit="epochs")
    progress, best, verdict = Progress(), None, None
    while not progress.has_stalled():
        for rows, loss in learner.steps(progress.epoch):
            progress.add_step(rows, loss, 0)
        if baseline:
            measured, costs = learner.costs(baseline.blocks)
        else:
            measured = learner.measure(valid.blocks())
        display.trial(f"epoch {progress.epoch:<3} held-out loss {measured.loss:#.5g}")
        if baseline:
            trial = LabelTrial(learner.settings, measured.loss, costs=costs)
            if best and not trial.clearly_beats(best, _STANDARD_ERRORS_OF_A_GAIN):
                progress.record_epoch(measured.metrics())
                break
            best, verdict = trial, baseline.require_no_worse(costs)
        progress.close_epoch(measured)
    if verdict:
        say(verdict)
    return progress
