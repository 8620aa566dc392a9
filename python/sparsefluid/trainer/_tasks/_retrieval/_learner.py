"""A model that recommends, in training: its start, its steps and its vectors."""

import math
from collections.abc import Iterator
from itertools import chain, islice
from typing import Any, NamedTuple

import numpy as np

import sparsefluid as fluid

from ..._dataset._entities import Entities
from ..._dataset._pairs import Pairs
from ..._dataset._ranks import own_part
from ..._models import _towers
from ..._models._neighbours import Neighbours, smoothed
from ..._models._towers import POSITIVES, TowerSettings, Vectors, unit
from ..._reading._recipe import Recipe
from ..._reading._samples import Integers
from ..._threads import prefetched
from ..._training._learner import Diverged, Learner
from ..._using._scorer import Place
from ._sampling import Sampler, with_some_ids_hidden

_DRAWS_AT_ONCE = 1 << 14
_ENTITIES_IN_A_RUN = 1 << 14
_NOISE = 0.1  # In the start of an id that joins a trained model.


class Learnt(NamedTuple):
    """Unit vectors, and for each the direction of its partners'."""

    users: Vectors
    items: Vectors
    toward_items: Vectors
    toward_users: Vectors

    def final(self, smoothing: float) -> tuple[Vectors, Vectors]:
        return (
            smoothed(self.users, self.toward_items, smoothing),
            smoothed(self.items, self.toward_users, smoothing),
        )


class TowerLearner(Learner):
    """The rate falls to zero over `epochs`, each of which draws about as many pairs as exist."""

    settings: TowerSettings

    def __init__(
        self, recipe: Recipe, place: Place, pairs: Pairs, settings: TowerSettings, epochs: int
    ) -> None:
        self._towers = _towers.build(settings, recipe)
        super().__init__(self._towers.startup, self._towers.train, place)
        self.settings, self.pairs, self._epochs = settings, pairs.only(pairs.weights > 0), epochs
        self._sampler, self._neighbours = Sampler(self.pairs, settings), Neighbours(self.pairs)
        self._steps = math.ceil(len(self.pairs) / (settings.batch_size * POSITIVES))
        self.rows_in_an_epoch = self._steps * settings.batch_size * POSITIVES

    def start_afresh(self) -> None:
        random = np.random.default_rng(self.settings.seed)
        self._assign(*self._neighbours.starting_vectors(self.settings.width, random))

    def start_new_ids(self) -> None:
        """Starts each id that a loaded model lacks near its partners that have been trained."""
        random, pairs = np.random.default_rng(self.settings.seed), self.pairs
        users, items = (
            self.vectors_of(Entities.plain(it.keys)) for it in (pairs.users, pairs.items)
        )
        near = self._neighbours.for_users(items), self._neighbours.for_items(users)
        noisy = (
            unit(unit(its) + _NOISE * unit(random.standard_normal(its.shape, np.float32)))
            for its in near
        )
        self._assign(
            *(
                new * ~old.any(axis=1, keepdims=True)
                for new, old in zip(noisy, (users, items), strict=True)
            )
        )

    def steps(self, epoch: int, first_step: int = 0) -> Iterator[tuple[int, float]]:
        """Trains on each batch of an epoch, and yields its pairs and their mean loss."""
        feeds = islice(chain.from_iterable(prefetched(self._feeds(epoch))), first_step, None)
        for step, feed in enumerate(feeds, (epoch - 1) * self._steps + first_step):
            rate = self.settings.rate * (1 - step / (self._epochs * self._steps))
            feed["rate"] = np.full(1, rate, np.float32)
            [loss] = self.step(feed, [self._towers.loss], f"in epoch {epoch}")
            yield self.settings.batch_size * POSITIVES, loss.item()

    def learnt(self) -> Learnt:
        users, items = map(self.vectors_of, (self.pairs.users, self.pairs.items))
        toward = self._neighbours.for_users(items), self._neighbours.for_items(users)
        return Learnt(users, items, *map(unit, toward))

    def vectors_of(self, entities: Entities) -> Vectors:
        """All ranks make the call, and get all."""
        towers, parts = self._towers, [np.empty((0, self.settings.width), np.float32)]
        for at in range(0, len(entities), _ENTITIES_IN_A_RUN):
            own = own_part(np.arange(at, min(at + _ENTITIES_IN_A_RUN, len(entities))))
            feed = towers.feeds("user", entities.take(own))
            [found] = self.executor.run(towers.test, feed, [towers.vectors], scope=self.scope)
            parts += fluid.distributed.all_gather(found)
        vectors = np.concatenate(parts)
        # A row whose length overflows is normalized to zeros.
        has_overflowed = self.rows_of(entities.keys[~vectors.any(axis=1)]).any()
        if has_overflowed or not np.isfinite(vectors).all():
            raise Diverged("the vectors diverged; try a lower --rate")
        return vectors

    def rows_of(self, keys: Integers) -> Vectors:
        """All ranks make the call, and get all."""
        return np.asarray(sum(fluid.distributed.all_gather(self.table.lookup(keys))))

    def _assign(self, users: Vectors, items: Vectors) -> None:
        """Writes the vectors to the table, except zeros and those of ids that have no pair."""
        pairs = self.pairs
        for entities, counts, vectors in (
            (pairs.users, np.diff(pairs.offsets), users),
            (pairs.items, pairs.item_counts, items),
        ):
            is_set = (counts > 0) & vectors.any(axis=1)
            self.table.assign(entities.keys[is_set], vectors[is_set])

    def _feeds(self, epoch: int) -> Iterator[list[dict[str, Any]]]:
        random = np.random.default_rng([self.settings.seed, epoch])
        own = own_part(np.arange(self.settings.batch_size))
        own_positives = (own[:, None] * POSITIVES + np.arange(POSITIVES)).ravel()

        def feeds_of(name: str, entities: Entities, numbers: Integers, part: Any) -> dict[str, Any]:
            if not self._towers.has_features:
                return {name: entities.keys[numbers[part]]}
            drawn = with_some_ids_hidden(entities.take(numbers), random)
            return self._towers.feeds(name, drawn.take(np.arange(len(numbers))[part]))

        size = max(1, _DRAWS_AT_ONCE // self.settings.batch_size)
        for at in range(0, self._steps, size):
            draws = self._sampler.draw(min(size, self._steps - at), random)
            yield [
                feeds_of("user", self.pairs.users, users, own)
                | feeds_of("positive", self.pairs.items, positives.ravel(), own_positives)
                | feeds_of("negative", self.pairs.items, negatives, slice(None))
                | {"positive.numbers": positives[own], "negative.numbers": negatives}
                for users, positives, negatives in zip(*draws, strict=True)
            ]
