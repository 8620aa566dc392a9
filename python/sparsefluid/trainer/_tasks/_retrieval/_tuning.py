"""Chooses the settings of a model that recommends, by the pairs that are held out."""

import math
from collections.abc import Callable
from dataclasses import dataclass, fields, replace
from functools import partial
from typing import Any

import numpy as np

from ..._dataset._pairs import Pairs
from ..._models._item_index import (
    MEASURED_K,
    ItemIndex,
    as_candidates,
    as_queries,
    assumed_counts,
    metrics_beside_popular,
)
from ..._models._metrics import Metrics
from ..._models._settings import batch_size_for, continued
from ..._models._towers import POSITIVES, TowerSettings, Vectors
from ..._reading._samples import Integers
from ..._training._job import Job
from ..._training._search import Trial, climb
from ._learner import Learnt, TowerLearner

EPOCHS_OF_AN_UPDATE = 4
_FIRST_EPOCHS, _MORE_EPOCHS, _MOST_EPOCHS = 3, 6, 24
_MOST_PAIRS_IN_A_TRIAL = 1_000_000
_MOST_DRAWS = 200_000_000  # The final run takes no further epochs beyond this.
_USERS_IN_A_TRIAL, _USERS_IN_A_REPORT = 5_000, 20_000
_LEAST_GAIN_OF_WIDTH = 0.02  # Width also costs every search.
_GRIDS = {
    "temperature": (0.05, 0.07, 0.1, 0.13, 0.17, 0.22, 0.3),
    "smoothing": (0.0, 0.5, 1.0, 2.0, 4.0),
    "popularity": (0.05, 0.25, 0.5, 0.75, 1.0, 1.25, 1.5),
}
_LEAST_STEPS_IN_AN_EPOCH = 40


def starting_settings(
    chosen: dict[str, Any], earlier: TowerSettings | None, pairs: Pairs
) -> TowerSettings:
    if earlier:
        return continued(earlier, chosen)
    width = chosen.get("width", 128)
    defaults = TowerSettings(
        model="towers",
        width=width,
        rate=_rate_for(width),
        temperature=0.13,
        batch_size=batch_size_for(len(pairs) // (POSITIVES * _LEAST_STEPS_IN_AN_EPOCH), 256),
        negatives=min(1 << len(pairs.items).bit_length(), 1024),
        seed=0,
        smoothing=1.0,
        popularity=0.75,
    )
    return replace(defaults, **chosen)


def _rate_for(width: int) -> float:
    """A first step moves a unit vector by the rate in each of its numbers."""
    return float(f"{0.3 / math.sqrt(width):.2g}")


@dataclass(frozen=True)
class Split:
    train: Pairs
    held_out: Pairs  # None is in `train`.

    def sample(self) -> "Split":
        """Returns the pairs of some of the users, few enough for a trial."""
        if (step := math.ceil(len(self.train) / _MOST_PAIRS_IN_A_TRIAL)) <= 1:
            return self
        train, held_out = (
            its.only(its.users.keys[its.user_numbers] % step == 0).pruned()
            for its in (self.train, self.held_out)
        )
        return Split(train, held_out) if len(train) and len(held_out) else self

    def users(self, most: int) -> Integers:
        """Returns keys of users with a held-out pair. As hashes, the first make a fair sample."""
        return self.held_out.users.keys[np.diff(self.held_out.offsets) > 0][:most]


@dataclass(frozen=True, kw_only=True)
class TowerTrial(Trial[TowerSettings]):
    """The loss is minus the recall and the NDCG, which tells models apart when both find all."""

    least_gain = 0.005

    learnt: Learnt
    recall: float


class Tuner:
    def __init__(self, job: Job, split: Split) -> None:
        self._request, self._display, self._split = job.request, job.display, split
        names = () if job.request.init_from else (it.name for it in fields(TowerSettings))
        self._free = set(names) - job.request.settings.keys()

    def choose(self, settings: TowerSettings, epochs: int | None) -> TowerTrial:
        """Where that pays, it doubles the epochs, and then the width or else the epochs again."""
        self._display.start("searching", unit="trials")
        sample = self._split.sample()

        def longer(best: TowerTrial, count: int) -> TowerTrial:
            if epochs or count * len(self._split.train) > _MOST_DRAWS:
                return best
            trial = self._trial(sample, count, best.settings)
            return trial if trial.beats(best) else best

        first = epochs or _FIRST_EPOCHS
        first = min(first, _FIRST_EPOCHS) if "temperature" in self._free else first
        brief = partial(self._trial, sample, first)
        best = longer(self._climb(brief(settings), "temperature", brief), _MORE_EPOCHS)
        if "width" in self._free:
            width = 2 * settings.width
            rate = _rate_for(width) if "rate" in self._free else settings.rate
            wider = self._trial(sample, best.epochs, replace(best.settings, width=width, rate=rate))
            best = wider if wider.beats(best, _LEAST_GAIN_OF_WIDTH) else best
        if best.epochs > _FIRST_EPOCHS and best.settings.width == settings.width:
            best = longer(best, _MOST_EPOCHS)
        if sample is not self._split or best.epochs != (epochs or best.epochs):
            best = self._trial(self._split, epochs or best.epochs, best.settings)
        return best

    def metrics(self, learnt: Learnt, settings: TowerSettings) -> Metrics:
        train, users = self._split.train, self._split.users(_USERS_IN_A_REPORT)
        index, queries = self._index(train, learnt, settings, users)
        wanted = self._split.held_out.items_of(users)
        return metrics_beside_popular(index, queries, train, users, wanted)

    def _trial(self, split: Split, epochs: int, settings: TowerSettings) -> TowerTrial:
        """Trains once, and then finds the best smoothing and popularity, which need no training."""
        learner = TowerLearner(self._request, split.train, settings, epochs).started()
        learner.train(epochs)
        learnt, users = learner.learnt(), split.users(_USERS_IN_A_TRIAL)
        seen, wanted = split.train.items_of(users), split.held_out.items_of(users)

        def measured(settings: TowerSettings) -> TowerTrial:
            index, queries = self._index(split.train, learnt, settings, users)
            recall, ndcg = (it or 0 for it in index.metrics(queries, seen, wanted).values())
            return TowerTrial(settings, -(recall + ndcg), epochs, learnt=learnt, recall=recall)

        best = measured(settings)
        for name in ("popularity", "smoothing"):
            best = self._climb(best, name, measured)
        tried = best.settings
        self._display.trial(
            f"temperature {tried.temperature:<5g} width {tried.width:<4} epochs {epochs:<3} "
            f"smoothing {tried.smoothing:<4g} popularity {tried.popularity:<5g} "
            f"recall@{MEASURED_K} {best.recall:.4f}"
        )
        return best

    def _climb(
        self, best: TowerTrial, name: str, trial_of: Callable[[TowerSettings], TowerTrial]
    ) -> TowerTrial:
        if name not in self._free:
            return best
        return climb(best, trial_of, {name: _GRIDS[name]}, [{name: 1}, {name: -1}])

    def _index(
        self, pairs: Pairs, learnt: Learnt, settings: TowerSettings, user_keys: Integers
    ) -> tuple[ItemIndex, Vectors]:
        """Returns an index of the items, and the queries of those users as [users, width]."""
        users, items = learnt.final(settings.smoothing)
        numbers = pairs.users.numbers_of(user_keys)
        candidates = as_candidates(items, assumed_counts(pairs), settings)
        queries = as_queries(users[numbers] * (numbers >= 0)[:, None], settings)
        return ItemIndex(pairs.items.keys, candidates, self._request.place), queries
