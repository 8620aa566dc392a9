"""`--model auto`: changes the default model a step at a time, while the held-out loss falls."""

import math
from collections.abc import Collection
from dataclasses import replace
from itertools import combinations
from typing import Any

from ..._models._networks import Member, Settings
from ..._models._rankers import RANKERS
from ._crosses import promising_crosses
from ._learner import LabelLearner
from ._trials import MOST_TRIALS, LabelTrial, Trials, search

_KNOTS = (4, 8, 16)
_CROSSES_AT_ONCE, _ROUNDS_OF_CROSSES = 3, 3
_TURNS = sorted((it.turn_in_auto, name) for name, it in RANKERS.items() if it.turn_in_auto)
_WIDTHS = (4, 48)
_MOST_MEMBERS = 4


def choose(trials: Trials, start: Settings, given: Collection[str], most: int) -> Settings:
    """Runs the default model's own search, and then up to `most` more trials from its result.

    The settings that are `given` stay, though it may add crosses.
    """
    return _Choice(trials, start, given, most).settings()


class _Choice:
    def __init__(self, trials: Trials, start: Settings, given: Collection[str], most: int) -> None:
        self._trials, self._given = trials, given
        self._free = {"rate", "l2"} - set(given)
        self._best = trials.of(search(trials, start, self._free))
        self._most = len(trials.done) + most

    def settings(self) -> Settings:
        if math.isfinite(self._best.loss):
            self._cool()
            self._add_crosses()
            self._add_shared_parts()
            self._add_knots()
            others = self._try_other_models()
            self._search_again(spared=_MOST_MEMBERS - 1)
            self._average(others)
        return self._best.settings

    @property
    def _left(self) -> int:
        return self._most - len(self._trials.done)

    def _trial(self, **changes: Any) -> LabelTrial:
        settings = replace(self._best.settings, **changes)
        return self._trials.of(settings) if self._left > 0 else LabelTrial(settings)

    def _take_if_better(self, trial: LabelTrial, standard_errors: float = 0.0) -> bool:
        """The best of several like changes gains by chance, so those must gain clearly."""
        if is_clear := trial.clearly_beats(self._best, standard_errors):
            self._best = trial
        return is_clear

    def _cool(self) -> None:
        """A cooled epoch ends without the noise of its last steps, and so bears a higher rate."""
        rate = self._best.settings.rate
        for factor in (1, 2) if "rate" in self._free else (1,):
            self._take_if_better(self._trial(cooling=True, rate=rate * factor))

    def _add_crosses(self) -> None:
        trials = self._trials
        for _ in range(_ROUNDS_OF_CROSSES * (len(trials.problem.recipe.singles) > 1)):
            if self._left <= 0:
                return
            learner = LabelLearner(trials.problem, self._best.settings, trials.train)
            learner.train(self._best.epochs)
            new = promising_crosses(learner, trials.train.blocks(), trials.valid, _CROSSES_AT_ONCE)
            present = self._best.settings.crosses
            tried = (self._trial(crosses=present + some) for some in (new, new[:1]) if some)
            if not any(map(self._take_if_better, tried)):
                return

    def _add_shared_parts(self) -> None:
        """Tries the parts that crosses share, such as the date in date:origin and date:carrier.

        Its weight would add nothing to theirs, but its vector meets those of all other columns.
        """
        present = self._best.settings.crosses
        parts = {tuple(sorted({*one} & {*other})) for one, other in combinations(present, 2)}
        parts -= {tuple(sorted(cross)) for cross in present}
        if new := [list(part) for part in sorted(sorted(parts), key=len) if len(part) > 1]:
            self._take_if_better(self._trial(crosses=present + new[:_CROSSES_AT_ONCE]))

    def _add_knots(self) -> None:
        numbers = self._trials.problem.recipe.with_role("number")
        buckets = [len(edges) + 1 for it in numbers for edges in it.position_edges or [it.edges]]
        for knots in _KNOTS if "knots" not in self._given else ():
            if knots < max(buckets, default=0):
                self._take_if_better(self._trial(knots=knots))

    def _try_other_models(self) -> list[LabelTrial]:
        """Returns their trials and that of the model that they started from, best first."""
        tried = [
            self._best,
            *(self._trial(model=name, rate=self._rate(name)) for _, name in _TURNS),
        ]
        tried += (self._trial(width=width) for width in _WIDTHS if "width" not in self._given)
        tried.sort(key=lambda trial: trial.loss)
        self._take_if_better(tried[0], standard_errors=1)
        return [trial for trial in tried if math.isfinite(trial.loss)]

    def _rate(self, model: str) -> float:
        factor = RANKERS[model].rate_factor if "rate" in self._free else 1
        rate = self._best.settings.rate
        return rate if factor == 1 else float(f"{rate * factor:.2g}")

    def _search_again(self, spared: int) -> None:
        if self._free and self._left > spared:
            most = min(MOST_TRIALS, self._left - spared + 1)
            found = search(self._trials, self._best.settings, self._free, most)
            self._take_if_better(self._trials.of(found), standard_errors=1)

    def _average(self, ranked: list[LabelTrial]) -> None:
        """An average's members train together, so they share the rate and the epochs."""
        members: list[Member] = [it.settings.members_by_prefix()[""] for it in ranked]
        with_vectors = (it.settings for it in (self._best, *ranked) if it.settings.uses("width"))
        rate = next(with_vectors, self._best.settings).rate
        for count in range(2, min(len(members), _MOST_MEMBERS) + 1):
            self._take_if_better(self._trial(model="average", members=members[:count], rate=rate))
