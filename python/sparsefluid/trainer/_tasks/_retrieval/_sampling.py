"""Draws the users, their items and the negatives of each step."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from sparsefluid.features import MISSING

from ..._dataset._entities import Entities
from ..._dataset._pairs import Pairs
from ..._models._towers import POSITIVES, TowerSettings
from ..._reading._samples import Integers, Numbers

# Below 1, so that neither the busiest users nor the best sellers take most of the steps.
_USER_POWER, _NEGATIVE_POWER = 0.6, 0.75
_SHARE_WITHOUT_ID = 0.25


class Draws(NamedTuple):
    """Numbers of users and of items, for each of some steps."""

    users: Integers  # [steps, batch]
    positives: Integers  # [steps, batch, POSITIVES]
    negatives: Integers  # [steps, negatives]


class Sampler:
    def __init__(self, pairs: Pairs, settings: TowerSettings) -> None:
        self._pairs, self._settings = pairs, settings
        # A thousand plays of a song say more than one does, but not a thousand times as much.
        weights = np.log1p(pairs.weights / np.median(pairs.weights), dtype=np.float64)
        self._ends = np.cumsum(weights) if weights.min() < weights.max() else None
        of_users, of_items = (
            np.bincount(numbers, weights) for numbers in (pairs.user_numbers, pairs.item_numbers)
        )
        self._users = np.cumsum(of_users**_USER_POWER)
        self._items = np.cumsum(of_items**_NEGATIVE_POWER)

    def draw(self, steps: int, random: np.random.Generator) -> Draws:
        users = _drawn(self._users, (steps, self._settings.batch_size), random)
        begins, ends = (self._pairs.offsets[it][..., None] for it in (users, users + 1))
        shares = random.random((*users.shape, POSITIVES))
        if self._ends is None:
            places = begins + (shares * (ends - begins)).astype(np.int64)
        else:
            low = np.where(begins > 0, self._ends[begins - 1], 0)
            places = np.searchsorted(self._ends, low + shares * (self._ends[ends - 1] - low))
        return Draws(
            users,
            self._pairs.item_numbers[places.clip(begins, ends - 1)].astype(np.int64),
            _drawn(self._items, (steps, self._settings.negatives), random),
        )


def with_some_ids_hidden(entities: Entities, random: np.random.Generator) -> Entities:
    """So that the features learn to stand alone, as they must for a new user or item."""
    is_hidden = entities.has_features & (random.random(len(entities)) < _SHARE_WITHOUT_ID)
    return replace(entities, keys=np.where(is_hidden, MISSING, entities.keys))


def _drawn(ends: Numbers, shape: tuple[int, int], random: np.random.Generator) -> Integers:
    """A search in order stays in the cache. The order within a step does not matter."""
    return np.asarray(np.searchsorted(ends, np.sort(1 - random.random(shape)) * ends[-1]))
