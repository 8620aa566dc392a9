"""Brief runs by which settings are compared. Their cost does not grow with the file."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np

from ..._dataset._dataset import Dataset
from ..._models._networks import Settings
from ..._reading._samples import Numbers
from ..._training._learner import Diverged
from ._learner import LabelLearner, Problem

LEAST_GAIN = 3e-4  # The share of the loss for which another epoch or another change is worth it.
_VALUES_IN_A_SAMPLE = 4_000_000
_VALUES_IN_A_TRIAL = 30_000_000


@dataclass(frozen=True)
class Trial:
    """The result of a brief run, at its best epoch."""

    settings: Settings
    loss: float = math.inf
    epochs: int = 0
    costs: Numbers = field(default_factory=lambda: np.empty(0))  # Of each held-out row.


class Trials:
    """With no rows held out, a loss on the training rows worse than a constant's is infinite."""

    def __init__(
        self, problem: Problem, data: Dataset, most_epochs: int, on_trial: Callable[[Trial], object]
    ) -> None:
        self.problem, self.has_held_out = problem, data.valid.count > 0
        self.train = data.train.sample(_VALUES_IN_A_SAMPLE / data.train.values)
        judged_on = data.valid if self.has_held_out else self.train
        self.valid = list(judged_on.sample(_VALUES_IN_A_SAMPLE / 4 / judged_on.values).blocks())
        self._epochs = min(most_epochs, max(1, _VALUES_IN_A_TRIAL // self.train.values))
        self._on_trial, self.done = on_trial, list[Trial]()

    def of(self, settings: Settings) -> Trial:
        """Returns the trial of those settings, and runs it only if that has not been done."""
        if found := next((trial for trial in self.done if trial.settings == settings), None):
            return found
        try:
            trial = self._held_out(settings) if self.has_held_out else self._unchecked(settings)
        except Diverged:
            trial = Trial(settings)
        self.done.append(trial)
        if self.has_held_out or math.isinf(trial.loss):
            self._on_trial(trial)
        return trial

    def trained(self, settings: Settings, epochs: int) -> LabelLearner:
        learner = LabelLearner(self.problem, settings)
        for epoch in range(1, epochs + 1):
            self._train(learner, epoch)
        return learner

    def _held_out(self, settings: Settings) -> Trial:
        learner, best = LabelLearner(self.problem, settings), Trial(settings)
        for epoch in range(1, self._epochs + 1):
            self._train(learner, epoch)
            (metrics, costs), earlier = learner.costs(self.valid), best.loss
            if metrics.loss < earlier:
                best = Trial(settings, metrics.loss, epoch, costs)
            if epoch > 2 and best.loss > earlier * (1 - LEAST_GAIN):
                break
        return best

    def _unchecked(self, settings: Settings) -> Trial:
        metrics = self.trained(settings, self._epochs).measure(self.valid)
        is_of_use = metrics.loss < 1.1 * metrics.loss_of_a_constant
        return Trial(settings, metrics.loss, self._epochs) if is_of_use else Trial(settings)

    def _train(self, learner: LabelLearner, epoch: int) -> None:
        for _ in learner.steps(self.train, epoch):
            pass
