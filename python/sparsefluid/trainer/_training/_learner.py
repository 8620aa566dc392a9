"""One model in training: its steps, its scores and its checkpoints."""

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import accumulate, chain, pairwise
from pathlib import Path
from typing import Any

import numpy as np

import sparsefluid as fluid
from sparsefluid._runtime._data import keys_in

from .._dataset._ranks import is_rank_zero, own_part
from .._dataset._rows import Rows
from .._errors import InputError
from .._models import _networks
from .._models._description import Description
from .._models._metrics import MetricAccumulator
from .._models._networks import Settings, Tiering
from .._models._saved import RECIPE
from .._reading._recipe import Recipe, Target
from .._reading._samples import (
    Integers,
    Samples,
    count_of,
    feed_names,
    labels_of,
    sliced,
    taken,
    weights_of,
)
from .._serving._scorer import Place, ProgramScorer
from .._threads import prefetched

_Feed = tuple[int, dict[str, Any]]  # The rows of a batch, and this rank's part of it.

_KEYS_AHEAD = 1 << 21
_HOPELESS_LOSS = 1e3  # Predicting a constant gives a loss of at most 1.


class Diverged(InputError):
    pass


@dataclass(frozen=True)
class Problem:
    recipe: Recipe
    target: Target
    mean_weight: float
    place: Place
    tiering: Tiering


class Learner:
    def __init__(self, problem: Problem, settings: Settings) -> None:
        self.settings, self._problem = settings, problem
        self._network = _networks.build(settings, problem.recipe, problem.target, problem.tiering)
        self._scope, self._executor = fluid.Scope(), fluid.Executor(problem.place)
        self._executor.run(self._network.startup, scope=self._scope)
        with np.errstate(over="ignore"):  # A search may step beyond float32, and then diverges.
            self._rates = {n: np.full(1, getattr(settings, n), np.float32) for n in ("rate", "l2")}
        self.description = Description(problem.recipe, problem.target, settings)
        self._publisher: fluid.io.Publisher | None = None
        self._scorer = ProgramScorer(
            problem.recipe, self._network.test, self._network.score, self._scope, problem.place
        )

    def key_count(self) -> int:
        return sum(fluid.distributed.all_gather(len(self._scorer.table)))

    @property
    def table(self) -> fluid.core.Table:
        """This rank's part."""
        return self._scorer.table

    def lookups(self) -> tuple[int, int] | None:
        """The hits and misses of all ranks so far, if the table has a memory limit."""
        if self._problem.tiering.memory_limit is None:
            return None
        by_rank = fluid.distributed.all_gather(self.table.cache_stats())
        return sum(its["hits"] for its in by_rank), sum(its["misses"] for its in by_rank)

    def keys_on_rank_zero(self) -> Integers:
        """Those of all ranks, in no order. The other ranks get none."""
        own, parts = keys_in(self.table), [np.empty(0, np.int64)]
        for at in range(0, max(fluid.distributed.all_gather(len(own))), _KEYS_AHEAD):
            some = fluid.distributed.all_gather(own[at : at + _KEYS_AHEAD])
            parts += some if is_rank_zero() else []
        return np.concatenate(parts)

    def steps(self, samples: Rows, epoch: int, first_step: int = 0) -> Iterator[tuple[int, float]]:
        """Trains on each batch of an epoch, and yields its rows and their mean loss."""
        feeds: Iterator[_Feed] = chain.from_iterable(
            prefetched(self._feeds(samples, epoch, first_step))
        )
        if self._problem.tiering.memory_limit:
            depth = _KEYS_AHEAD * samples.count // (samples.values * self.settings.batch_size)
            feeds = prefetched(map(self._announced, feeds), min(max(depth, 2), 64))
        for rows, feed in feeds:
            yield rows, self._step(feed, rows, f"in epoch {epoch}")[0]

    def step_on(self, batch: Samples, *accumulators: MetricAccumulator) -> float:
        """Returns the mean loss. The scores from before the step go to the accumulators."""
        batch = self._scorer.encoder.bucketed(batch)
        [(rows, feed)] = self._batches(batch, [np.arange(count_of(batch))])
        loss, [scores] = self._step(feed, rows, "on the stream", self._network.score)
        labels = labels_of(batch, self._problem.recipe, self._problem.target)
        for accumulator in accumulators:
            accumulator.add(scores[:, 0], labels, weights_of(batch))
        return loss

    def measure(self, blocks: Iterable[Samples]) -> MetricAccumulator:
        recipe, target = self._problem.recipe, self._problem.target
        accumulator = MetricAccumulator(target.classes is not None)
        for block in prefetched(blocks):
            scores = self._scorer.shared_scores(self._scorer.encoder.bucketed(block))
            if not np.isfinite(scores).all():
                raise Diverged("the scores diverged; try a lower --rate")
            accumulator.add(scores, labels_of(block, recipe, target), weights_of(block))
        if not math.isfinite(accumulator.loss):
            raise Diverged("the loss diverged; try a lower --rate")
        return accumulator

    def save(self, folder: Path, extra: Any) -> None:
        fluid.io.save_checkpoint(
            self._executor, folder, self._network.train, keep=1, extra=extra, scope=self._scope
        )

    def load(self, folder: Path, number: int | None = None) -> None:
        fluid.io.load_checkpoint(
            self._executor, folder, self._network.train, number=number, scope=self._scope
        )

    def save_for_serving(self, folder: Path) -> None:
        feeds, network = feed_names(self._problem.recipe), self._network
        fluid.io.save_inference_model(
            folder, feeds, [network.score], self._executor, network.test, scope=self._scope
        )

    def publish(self, folder: Path) -> int:
        """Always to the same folder. Returns the number of the version."""
        feeds, network = feed_names(self._problem.recipe), self._network
        self._publisher = self._publisher or fluid.io.Publisher(
            folder, feeds, [network.score], network.test, scope=self._scope
        )
        return self._publisher.publish({RECIPE: self.description.as_json()})

    def _squares(self, feed: dict[str, Any]) -> float:
        """What outlying labels and weights alone can add to a batch's loss."""
        total = np.sum(feed["share"] * (1 + np.square(feed["label"])))
        return sum(fluid.distributed.all_gather(float(total))) * self.settings.batch_size

    def _step(
        self, feed: dict[str, Any], rows: int, when: str, *fetches: fluid.Variable
    ) -> tuple[float, list[Any]]:
        network, diverged = self._network, f"the loss diverged {when}; try a lower --rate"
        try:
            loss, *fetched = self._executor.run(
                network.train, feed | self._rates, [network.loss, *fetches], scope=self._scope
            )
        except fluid.Error as error:
            if "is not finite" not in str(error):
                raise
            raise Diverged(diverged) from error
        mean = loss.item() * self.settings.batch_size / rows
        if not (mean < _HOPELESS_LOSS or mean < _HOPELESS_LOSS * self._squares(feed) / rows):
            raise Diverged(diverged)
        return mean * self._problem.target.deviation**2, fetched

    def _feeds(self, samples: Rows, epoch: int, skipped: int) -> Iterator[list[_Feed]]:
        """A window's at once, since a thread that woke for each batch would stall the steps."""
        random = np.random.default_rng([self.settings.seed, epoch])
        for window, batches in samples.windows(
            samples.model_inputs, self.settings.batch_size, random
        ):
            if len(batches) > skipped:
                yield self._batches(window, batches[skipped:])
            skipped = max(0, skipped - len(batches))

    def _batches(self, window: Samples, batches: list[Integers]) -> list[_Feed]:
        problem, target, own = self._problem, self._problem.target, list(map(own_part, batches))
        rows = np.concatenate(own)
        about = taken({name: window[name] for name in ("label", "weight") if name in window}, rows)
        labels = labels_of(about, problem.recipe, target)
        labels = labels if target.classes else (labels - target.mean) / target.deviation
        shares = weights_of(about) / (problem.mean_weight * self.settings.batch_size)
        feeds = self._scorer.encoder.feeds(window, rows)
        feeds |= {"label": labels.astype(np.float32), "share": shares.astype(np.float32)}
        parts = pairwise(accumulate(map(len, own), initial=0))
        return [(len(its), sliced(feeds, *part)) for its, part in zip(batches, parts, strict=True)]

    def _announced(self, feed: _Feed) -> _Feed:
        for name in feed_names(self._problem.recipe):
            if not name.endswith(".values"):
                self.table.prefetch(feed[1][name])
        return feed
