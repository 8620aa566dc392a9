"""Chooses the rate and the penalty by brief trials, whose cost does not grow with the file."""

import math
from collections.abc import Callable
from dataclasses import replace

from .._dataset._dataset import Dataset
from .._models._networks import Settings
from .._reading._recipe import Target
from ._learner import Diverged, Learner, Problem

MOST_TRIALS = 14
_FACTORS = {"l2": 4.0, "rate": 2.5}
_MOST_MOVES = 4
_MOST_DESCENTS = 12
_VALUES_IN_A_SAMPLE = 4_000_000
_VALUES_IN_A_TRIAL = 30_000_000
_LEAST_GAIN = 3e-4  # The share of the loss for which another epoch or another move is worth it.


def search(
    problem: Problem,
    data: Dataset,
    start: Settings,
    free: set[str],
    most_epochs: int,
    on_trial: Callable[[Settings, float], object],
) -> Settings:
    """Walks a grid of the `free` settings, in steps, while the held-out loss falls.

    It first lowers the rate until the loss is finite. With no rows held out it does only that, and
    takes a loss on the training rows that is worse than a constant's for one that diverged.
    """
    train = data.train.sample(_VALUES_IN_A_SAMPLE / data.train.values)
    judged_on = data.valid if data.valid.count else train
    valid = list(judged_on.sample(_VALUES_IN_A_SAMPLE / 4 / judged_on.values).blocks())
    epochs = min(most_epochs, max(1, _VALUES_IN_A_TRIAL // train.values))
    useless = 1.1 * _loss_of_a_constant(problem.target)
    losses: dict[tuple[int, ...], float] = {}

    def settings_at(point: tuple[int, ...]) -> Settings:
        l2, rate = (
            float(f"{getattr(start, name) * factor**moves:.2g}") if moves else getattr(start, name)
            for (name, factor), moves in zip(_FACTORS.items(), point, strict=True)
        )
        return replace(start, l2=l2, rate=rate)

    def trial(settings: Settings) -> float:
        learner, best = Learner(problem, settings), math.inf
        try:
            for epoch in range(1, epochs + 1):
                for _ in learner.steps(train, epoch):
                    pass
                if data.valid.count == 0:
                    continue
                earlier, best = best, min(best, learner.measure(valid).loss)
                if epoch > 2 and best > earlier * (1 - _LEAST_GAIN):
                    break
            if data.valid.count == 0 and (last := learner.measure(valid).loss) < useless:
                return last
        except Diverged:
            return math.inf
        return best

    def loss_at(point: tuple[int, ...]) -> float:
        if (
            point not in losses
            and len(losses) < MOST_TRIALS
            and max(map(abs, point)) <= _MOST_MOVES
        ):
            losses[point] = trial(settings_at(point))
            if data.valid.count or math.isinf(losses[point]):
                on_trial(settings_at(point), losses[point])
        return losses.get(point, math.inf)

    def is_worth_moving(start: tuple[int, ...], end: tuple[int, ...]) -> bool:
        return loss_at(start) * (1 - _LEAST_GAIN) > loss_at(end)

    for _ in range(_MOST_DESCENTS * ("rate" in free)):
        if math.isfinite(loss_at((0, 0))):
            break
        start = settings_at((0, -2))
        losses.clear()
    if data.valid.count == 0:
        return start

    # The rate goes first, since a heavy penalty can hide one that is too high.
    moves = [(0, -1), (0, 1)] * ("rate" in free) + [(1, 0), (-1, 0)] * ("l2" in free)
    moves += [(-1, -1), (1, 1)] * (len(free) == 2)
    here, before = (0, 0), None
    while here != before:
        before = here
        for move in moves:
            while is_worth_moving(here, there := (here[0] + move[0], here[1] + move[1])):
                here = there
    return settings_at(here)


def _loss_of_a_constant(target: Target) -> float:
    if target.classes is None:
        return target.deviation**2
    return -sum(
        chance * math.log(chance) for chance in (target.mean, 1 - target.mean) if chance > 0
    )
