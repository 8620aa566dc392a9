"""A model of labels in training: its steps and its scores."""

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import accumulate, chain, pairwise
from typing import Any

import numpy as np

import sparsefluid as fluid
from sparsefluid._runtime._data import forget_waiting

from ..._dataset._ranks import own_part
from ..._dataset._rows import Mask, Rows
from ..._models import _networks
from ..._models._description import Description
from ..._models._metrics import LabelMetrics
from ..._models._networks import Settings, Tiering
from ..._reading._recipe import Recipe, Target
from ..._reading._samples import (
    Integers,
    Numbers,
    Samples,
    count_of,
    labels_of,
    sliced,
    taken,
    weights_of,
)
from ..._threads import prefetched
from ..._training._learner import Diverged, Learner, diverged
from ..._training._saving import Servable
from ..._using._scorer import Place, ProgramScorer

_Feed = tuple[int, dict[str, Any]]  # The rows of a batch, and this rank's part of it.

_KEYS_AHEAD = 1 << 21
_HOPELESS_LOSS = 1e3  # Predicting a constant gives a loss of at most 1.


@dataclass(frozen=True)
class Problem:
    recipe: Recipe
    targets: list[Target]
    mean_weight: float
    place: Place
    tiering: Tiering
    # An update's epochs cool, since no choice among epochs takes out the noise of its last steps.
    is_update: bool = False

    def no_metrics(self) -> LabelMetrics:
        return LabelMetrics(self.recipe, self.targets)


class LabelLearner(Learner):
    settings: Settings

    def __init__(self, problem: Problem, settings: Settings) -> None:
        self.settings, self.problem = settings, problem
        network = _networks.build(settings, problem.recipe, problem.targets, problem.tiering)
        super().__init__(network.startup, network.train, problem.place)
        biases = np.array(list(map(_networks.starting_bias, problem.targets)), np.float32)
        self.scope.var(_networks.BIAS).get_tensor().set(biases, problem.place)
        with np.errstate(over="ignore"):  # A search may step beyond float32, and then diverges.
            self._rates = {n: np.full(1, getattr(settings, n), np.float32) for n in ("rate", "l2")}
        self.description = Description(problem.recipe, problem.targets, settings)
        self._network, self._encoder = network, self.description.encoder()
        self._scorer = ProgramScorer(
            self._encoder, network.test, network.score, self.scope, problem.place
        )

    def lookups(self) -> tuple[int, int] | None:
        if self.problem.tiering.memory_limit is None:
            return None
        by_rank = fluid.distributed.all_gather(self.table.cache_stats())
        return sum(its["hits"] for its in by_rank), sum(its["misses"] for its in by_rank)

    def steps(self, samples: Rows, epoch: int, first_step: int = 0) -> Iterator[tuple[int, float]]:
        """Trains on each batch of an epoch, and yields its rows and their mean loss."""
        if self.settings.min_count and epoch > 1 and first_step == 0:
            self.forget_waiting_ids()  # The same rows come again, and must not count twice.
        feeds: Iterator[_Feed] = chain.from_iterable(
            prefetched(self._feeds(samples, epoch, first_step))
        )
        if self.problem.tiering.memory_limit:
            depth = _KEYS_AHEAD * samples.count // (samples.values * self.settings.batch_size)
            feeds = prefetched(map(self._announced, feeds), min(max(depth, 2), 64))
        count = math.ceil(samples.count / self.settings.batch_size)
        for step, (rows, feed) in enumerate(feeds, first_step):
            if self.settings.cooling or self.problem.is_update:
                feed["rate"] = self._rates["rate"] * np.float32(1 - step / count)
            yield rows, self._step(feed, rows, f"in epoch {epoch}")[0]

    def step_on(self, batch: Samples, number: int, *metrics: LabelMetrics) -> float:
        """Returns the mean loss. The scores from before the step go to the metrics."""
        batch, phases = self._encoder.bucketed(batch), self._phases(0, number, 1)
        [(rows, feed)] = self._batches(batch, [np.arange(count_of(batch))], phases)
        if self.settings.negative_rate < 1:
            scores, (loss, _) = self.scores(batch), self._step(feed, rows, "on the stream")
        else:
            loss, [scores] = self._step(feed, rows, "on the stream", self._network.score)
        for its in metrics:
            its.add(scores, batch)
        return loss

    def scores(self, samples: Samples) -> Numbers:
        scores = self._scorer.shared_scores(self._encoder.bucketed(samples))
        if not np.isfinite(scores).all():
            raise Diverged("the scores diverged; try a lower --rate")
        return scores

    def measure(self, blocks: Iterable[Samples]) -> LabelMetrics:
        metrics = self.problem.no_metrics()
        for block in prefetched(blocks):
            metrics.add(self.scores(block), block)
        if not math.isfinite(metrics.loss):
            raise Diverged("the loss diverged; try a lower --rate")
        return metrics

    def costs(self, blocks: Iterable[Samples]) -> tuple[LabelMetrics, Numbers]:
        """Returns the metrics, and what each row adds to their loss."""
        metrics, costs = self.problem.no_metrics(), []
        for block in blocks:
            metrics.add(scores := self.scores(block), block)
            costs.append(metrics.costs(scores, block))
        if not math.isfinite(metrics.loss):
            raise Diverged("the loss diverged; try a lower --rate")
        return metrics, np.concatenate(costs)

    def servable(self) -> Servable:
        network, feeds = self._network, self._encoder.feed_names
        return Servable(
            self.description, network.test, feeds, network.score, self.executor, self.scope
        )

    def forget_waiting_ids(self) -> None:
        """Restarts the counts of the ids that are still below --min-count."""
        forget_waiting(self.table)

    def _squares(self, feed: dict[str, Any]) -> float:
        """Returns what outlying labels and weights alone can add to a batch's loss."""
        total = np.sum(feed["share"][:, None] * (1 + np.square(feed["label"])))
        return sum(fluid.distributed.all_gather(float(total))) * self.settings.batch_size

    def _step(
        self, feed: dict[str, Any], rows: int, when: str, *fetches: fluid.Variable
    ) -> tuple[float, list[Any]]:
        loss, *fetched = self.step(self._rates | feed, [self._network.loss, *fetches], when)
        mean, targets = loss.item() * self.settings.batch_size / rows, self.problem.targets
        if not (mean < _HOPELESS_LOSS or mean < _HOPELESS_LOSS * self._squares(feed) / rows):
            raise diverged(when)
        return mean * (targets[0].deviation ** 2 if len(targets) == 1 else 1), fetched

    def _phases(self, epoch: int, window: int, batches: int) -> Numbers:
        """Returns where each batch's sample of negatives starts, from 0 to 1."""
        if self.settings.negative_rate == 1:
            return np.zeros(batches)  # None is used, and a stream would seed a generator each step.
        return np.random.default_rng([self.settings.seed, epoch, window + 1]).random(batches)

    def _feeds(self, samples: Rows, epoch: int, skipped: int) -> Iterator[list[_Feed]]:
        """Yields a window's feeds at once, since waking for each batch would stall the steps."""
        random = np.random.default_rng([self.settings.seed, epoch])
        windows = samples.windows(samples.model_inputs, self.settings.batch_size, random)
        for number, (window, batches) in enumerate(windows):
            if len(batches) > skipped:
                phases = self._phases(epoch, number, len(batches))
                yield self._batches(window, batches[skipped:], phases[skipped:])
            skipped = max(0, skipped - len(batches))

    def _batches(self, window: Samples, batches: list[Integers], phases: Numbers) -> list[_Feed]:
        problem, kept, rate = self.problem, batches, self.settings.negative_rate
        about: Samples = {name: window[name] for name in ("label", "weight") if name in window}
        if rate < 1:
            # A negative that stays stands for the others, which keeps the scores calibrated.
            is_negative = labels_of(about, problem.recipe, problem.targets).sum(axis=1) == 0
            about["weight"] = weights_of(about) / np.where(is_negative, rate, 1)
            kept = [
                rows[_is_sampled(is_negative[rows], rate, phase)]
                for rows, phase in zip(batches, phases, strict=True)
            ]
        own = list(map(own_part, kept))
        about = taken(about, rows := np.concatenate(own))
        labels = labels_of(about, problem.recipe, problem.targets)
        labels -= [0 if target.classes else target.mean for target in problem.targets]
        labels /= [target.deviation for target in problem.targets]
        shares = weights_of(about) / (problem.mean_weight * self.settings.batch_size)
        feeds = self._encoder.feeds(window, rows)
        feeds |= {"label": labels.astype(np.float32), "share": shares.astype(np.float32)}
        parts = pairwise(accumulate(map(len, own), initial=0))
        return [(len(its), sliced(feeds, *part)) for its, part in zip(batches, parts, strict=True)]

    def _announced(self, feed: _Feed) -> _Feed:
        for name in self._encoder.feed_names:
            if name != "blend" and not name.endswith(".values"):
                self.table.prefetch(feed[1][name])
        return feed


def _is_sampled(is_negative: Mask, rate: float, phase: float) -> Mask:
    """Negatives are taken at even steps, since chance in their number would shift all scores."""
    taken_so_far = np.floor(is_negative.cumsum() * rate + phase)
    return np.asarray(~is_negative | (np.diff(taken_so_far, prepend=0) > 0))
