"""Brief runs by which settings are compared. Their cost does not grow with the file."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field, replace

import numpy as np

from ..._dataset._dataset import Dataset
from ..._models._networks import Settings
from ..._reading._samples import Numbers
from ..._training._learner import Diverged
from ..._training._search import Trial, climb
from ._guards import is_clear_gain
from ._learner import LabelLearner, Problem

MOST_TRIALS = 14
_VALUES_IN_A_SAMPLE = 4_000_000
_VALUES_IN_A_TRIAL = 30_000_000
_FACTORS, _MOST_MOVES, _MOST_DESCENTS = {"l2": 4.0, "rate": 2.5}, 4, 12
# The rate goes first, since a heavy penalty can hide one that is too high.
_MOVES = [{"rate": -1}, {"rate": 1}, {"l2": 1}, {"l2": -1}]
_MOVES += [{"l2": -1, "rate": -1}, {"l2": 1, "rate": 1}]


@dataclass(frozen=True)
class LabelTrial(Trial[Settings]):
    """The figures are those of the run's best epoch."""

    least_gain = 3e-4

    costs: Numbers = field(default_factory=lambda: np.empty(0))  # Each held-out row's loss.

    def clearly_beats(self, other: "LabelTrial", standard_errors: float) -> bool:
        return self.beats(other) and is_clear_gain(other.costs, self.costs, standard_errors)


class Trials:
    """Runs trials. If no rows are held out, one that fits worse than a constant has failed."""

    def __init__(
        self, problem: Problem, data: Dataset, most_epochs: int, show: Callable[[LabelTrial], None]
    ) -> None:
        self.problem, self.has_held_out = problem, data.valid.count > 0
        self.train = data.train.sample(_VALUES_IN_A_SAMPLE / data.train.values)
        judged_on = data.valid if self.has_held_out else self.train
        self.valid = list(judged_on.sample(_VALUES_IN_A_SAMPLE / 4 / judged_on.values).blocks())
        self._epochs = min(most_epochs, max(1, _VALUES_IN_A_TRIAL // self.train.values))
        self._show, self.done = show, list[LabelTrial]()

    def of(self, settings: Settings) -> LabelTrial:
        """Returns the trial of those settings, and runs it only if that has not been done."""
        if found := next((trial for trial in self.done if trial.settings == settings), None):
            return found
        learner = LabelLearner(self.problem, settings, self.train)
        try:
            trial = self._held_out(learner) if self.has_held_out else self._unchecked(learner)
        except Diverged:
            trial = LabelTrial(settings)
        self.done.append(trial)
        if self.has_held_out or math.isinf(trial.loss):
            self._show(trial)
        return trial

    def _held_out(self, learner: LabelLearner) -> LabelTrial:
        best = LabelTrial(learner.settings)
        for epoch in range(1, self._epochs + 1):
            for _ in learner.steps(epoch):
                pass
            (metrics, costs), earlier = learner.costs(self.valid), best
            if metrics.loss < best.loss:
                best = LabelTrial(learner.settings, metrics.loss, epoch, costs)
            if epoch > 2 and not best.beats(earlier):
                break
        return best

    def _unchecked(self, learner: LabelLearner) -> LabelTrial:
        learner.train(self._epochs)
        metrics = learner.measure(self.valid)
        is_of_use = metrics.loss < 1.1 * metrics.loss_of_a_constant
        return LabelTrial(learner.settings, metrics.loss if is_of_use else math.inf, self._epochs)


def search(trials: Trials, start: Settings, free: set[str], most: int = MOST_TRIALS) -> Settings:
    """Chooses the rate and the penalty, or those of them that are `free`.

    It first lowers the rate until the loss is finite. With no rows held out it does only that.
    """

    def moved(name: str, places: int) -> float:
        value: float = getattr(start, name)
        return float(f"{value * _FACTORS[name] ** places:.2g}") if places else value

    for _ in range(_MOST_DESCENTS if "rate" in free else 0):
        if math.isfinite(trials.of(start).loss):
            break
        start = replace(start, rate=moved("rate", -2))
    if not trials.has_held_out:
        return start
    places = range(-_MOST_MOVES, _MOST_MOVES + 1)
    grids = {name: [moved(name, at) for at in places] for name in free}
    moves = [move for move in _MOVES if move.keys() <= free]
    return climb(trials.of(start), trials.of, grids, moves, most).settings
