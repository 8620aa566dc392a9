"""Chooses the settings of a model that recommends, by the pairs that are held out."""

import math
from collections.abc import Callable, Collection
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from ..._dataset._pairs import Pairs
from ..._models._item_index import (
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
from ..._using._scorer import Place
from ._learner import Learnt, TowerLearner

EPOCHS_OF_AN_UPDATE = 4
_FIRST_EPOCHS, _MORE_EPOCHS, _MOST_EPOCHS = 3, 6, 24
_MOST_PAIRS_IN_A_TRIAL = 1_000_000
_MOST_DRAWS = 200_000_000  # Over the epochs of the final run, beyond the first few.
_USERS_IN_A_TRIAL, _USERS_IN_A_REPORT = 5_000, 20_000
_LEAST_GAIN, _LEAST_GAIN_OF_WIDTH = 0.005, 0.02  # Width also costs every search.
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


class Choice(NamedTuple):
    settings: TowerSettings
    epochs: int
    metrics: Metrics


@dataclass(frozen=True)
class Tuner:
    start: Callable[[Pairs, TowerSettings, int], TowerLearner]  # Gives one that is ready to train.
    place: Place
    on_trial: Callable[[TowerSettings, int, float], object]

    def choose(
        self, split: Split, settings: TowerSettings, free: Collection[str], epochs: int | None
    ) -> Choice:
        """`free` has names of settings.

        Where that pays, it doubles the epochs, and then doubles the width or trains longer yet.
        """
        sample = split.sample()
        if "temperature" in free:
            brief = min(epochs or _FIRST_EPOCHS, _FIRST_EPOCHS)
            trial = partial(self._trial, sample, epochs=brief, free=free)
            best = _climb(trial(settings), "temperature", trial)
        else:
            best = self._trial(sample, settings, epochs or _FIRST_EPOCHS, free)
        if not epochs:
            best = self._longer(best, _MORE_EPOCHS, split, sample, free)
        if "width" in free:
            width = 2 * settings.width
            rate = _rate_for(width) if "rate" in free else settings.rate
            wider = self._trial(
                sample, replace(best.settings, width=width, rate=rate), best.epochs, free
            )
            best = wider if wider.merit > best.merit * (1 + _LEAST_GAIN_OF_WIDTH) else best
        if not epochs and best.epochs > _FIRST_EPOCHS and best.settings.width == settings.width:
            best = self._longer(best, _MOST_EPOCHS, split, sample, free)
        if sample is not split or best.epochs != (epochs or best.epochs):
            best = self._trial(split, best.settings, epochs or best.epochs, free)
        return Choice(best.settings, best.epochs, self._metrics(split, best.learnt, best.settings))

    def untrained_metrics(self, split: Split, settings: TowerSettings) -> Metrics:
        """Measures the model as it starts, which in an update is the earlier model."""
        return self._metrics(split, self.start(split.train, settings, 1).learnt(), settings)

    def _metrics(self, split: Split, learnt: Learnt, settings: TowerSettings) -> Metrics:
        users = split.users(_USERS_IN_A_REPORT)
        index, queries = self._index(split.train, learnt, settings, users)
        wanted = split.held_out.items_of(users)
        return metrics_beside_popular(index, queries, split.train, users, wanted)

    def _longer(
        self, best: "_Trial", epochs: int, split: Split, sample: Split, free: Collection[str]
    ) -> "_Trial":
        if epochs * len(split.train) > _MOST_DRAWS:
            return best
        longer = self._trial(sample, best.settings, epochs, free)
        return longer if longer.beats(best) else best

    def _trial(
        self, split: Split, settings: TowerSettings, epochs: int, free: Collection[str]
    ) -> "_Trial":
        """Trains once, and then finds the best smoothing and popularity, which need no training."""
        learner = self.start(split.train, settings, epochs)
        for epoch in range(1, epochs + 1):
            for _ in learner.steps(epoch):
                pass
        learnt, users = learner.learnt(), split.users(_USERS_IN_A_TRIAL)
        seen, wanted = split.train.items_of(users), split.held_out.items_of(users)

        def measured(settings: TowerSettings) -> _Trial:
            index, queries = self._index(split.train, learnt, settings, users)
            recall, ndcg = (it or 0 for it in index.metrics(queries, seen, wanted).values())
            return _Trial(settings, epochs, learnt, recall, recall + ndcg)

        best = measured(settings)
        for name in (name for name in ("popularity", "smoothing") if name in free):
            best = _climb(best, name, measured)
        self.on_trial(best.settings, epochs, best.recall)
        return best

    def _index(
        self, pairs: Pairs, learnt: Learnt, settings: TowerSettings, user_keys: Integers
    ) -> tuple[ItemIndex, Vectors]:
        """Returns an index of the items, and the queries of those users as [users, width]."""
        users, items = learnt.final(settings.smoothing)
        numbers = pairs.users.numbers_of(user_keys)
        candidates = as_candidates(items, assumed_counts(pairs), settings)
        queries = as_queries(users[numbers] * (numbers >= 0)[:, None], settings)
        return ItemIndex(pairs.items.keys, candidates, self.place), queries


class _Trial(NamedTuple):
    settings: TowerSettings
    epochs: int
    learnt: Learnt
    recall: float
    merit: float  # With the NDCG, which still tells models apart when each finds every item.

    def beats(self, other: "_Trial") -> bool:
        return self.merit > other.merit * (1 + _LEAST_GAIN)


def _climb(best: _Trial, name: str, trial: Callable[[TowerSettings], _Trial]) -> _Trial:
    """Walks up a setting's grid while that gains, or down it if the first step does not."""
    start = getattr(best.settings, name)
    grid = _GRIDS[name]
    for values in ([it for it in grid if it > start], [it for it in grid if it < start][::-1]):
        for value in values:
            change: dict[str, Any] = {name: value}
            if not (tried := trial(replace(best.settings, **change))).beats(best):
                break
            best = tried
        if getattr(best.settings, name) != start:
            break
    return best
