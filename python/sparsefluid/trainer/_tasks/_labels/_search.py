"""Chooses the rate and the penalty."""

import math
from dataclasses import replace

from ..._models._networks import Settings
from ._trials import LEAST_GAIN, Trials

MOST_TRIALS = 14
_FACTORS = {"l2": 4.0, "rate": 2.5}
_MOST_MOVES = 4
_MOST_DESCENTS = 12


def search(trials: Trials, start: Settings, free: set[str], most: int = MOST_TRIALS) -> Settings:
    """Walks a grid of the `free` settings, in steps, while the held-out loss falls.

    It first lowers the rate until the loss is finite. With no rows held out it does only that.
    """
    losses: dict[tuple[int, ...], float] = {}

    def settings_at(point: tuple[int, ...]) -> Settings:
        l2, rate = (
            float(f"{getattr(start, name) * factor**moves:.2g}") if moves else getattr(start, name)
            for (name, factor), moves in zip(_FACTORS.items(), point, strict=True)
        )
        return replace(start, l2=l2, rate=rate)

    def loss_at(point: tuple[int, ...]) -> float:
        if point not in losses and len(losses) < most and max(map(abs, point)) <= _MOST_MOVES:
            losses[point] = trials.of(settings_at(point)).loss
        return losses.get(point, math.inf)

    def is_worth_moving(start: tuple[int, ...], end: tuple[int, ...]) -> bool:
        return loss_at(start) * (1 - LEAST_GAIN) > loss_at(end)

    for _ in range(_MOST_DESCENTS * ("rate" in free)):
        if math.isfinite(loss_at((0, 0))):
            break
        start = settings_at((0, -2))
        losses.clear()
    if not trials.has_held_out:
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
