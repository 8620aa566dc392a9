"""The one search for settings. A task says how to run a trial, and which values to try."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Generic, Self, TypeVar

from .._models._settings import AnySettings


@dataclass(frozen=True)
class Trial(Generic[AnySettings]):
    """The result of a brief run. One that failed, or was never run, has an infinite loss."""

    least_gain: ClassVar[float]  # The share of the loss for which a change is worth making.

    settings: AnySettings
    loss: float = math.inf
    epochs: int = 0

    def beats(self, other: Self, least_gain: float | None = None) -> bool:
        share = math.copysign(least_gain or self.least_gain, other.loss)
        return self.loss < other.loss * (1 - share)


AnyTrial = TypeVar("AnyTrial", bound=Trial[Any])


def climb(
    best: AnyTrial,
    trial_of: Callable[[Any], AnyTrial],
    grids: Mapping[str, Sequence[float]],
    moves: Sequence[Mapping[str, int]],
    most: float = math.inf,
) -> AnyTrial:
    """Repeats each move while it gains, until none does or it has seen `most` points.

    `grids` has the values of some settings, with those of `best` among them. A move says by how
    many places each of those settings changes.
    """
    here = {name: grid.index(getattr(best.settings, name)) for name, grid in grids.items()}
    seen, before = [here], None
    while here != before:
        before = here
        for move in moves:
            while len(seen) < most:
                there = {name: at + move.get(name, 0) for name, at in here.items()}
                if there in seen or not all(0 <= there[name] < len(grids[name]) for name in move):
                    break
                seen.append(there)
                values = {name: grids[name][at] for name, at in there.items()}
                if not (trial := trial_of(replace(best.settings, **values))).beats(best):
                    break
                best, here = trial, there
    return best
