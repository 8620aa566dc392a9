"""Times a case at three sizes, and says whether it is slow or grows too fast."""

import contextlib
import math
import threading
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from .case import Call, Case, Draw, Match

LEAST_SPEEDUP = 0.9
MOST_GROWTH = 12  # For ten times the size.
TURN_SECONDS = 0.003
ROUNDS_OF_A_RECHECK = 3
_DOUBTFUL_SPEEDUP = 10
_MOST_SECONDS_OF_ROUNDS = 0.3  # No further round starts after this.


@dataclass(frozen=True)
class Timing:
    ours_ms: float
    peer: str
    peer_ms: float
    is_held_to_peer: bool

    @property
    def speedup(self) -> float:
        return self.peer_ms / self.ours_ms

    @property
    def is_slow(self) -> bool:
        return self.is_held_to_peer and self.speedup < LEAST_SPEEDUP


@dataclass(frozen=True)
class Verdict:
    width: int
    small: Timing
    tenth: Timing
    large: Timing

    @property
    def growth(self) -> float:
        return self.large.ours_ms / self.tenth.ours_ms

    @property
    def peer_growth(self) -> float:
        return self.large.peer_ms / self.tenth.peer_ms

    @property
    def grows_too_fast(self) -> bool:
        """A sort, or a search that outgrows a cache, is allowed what its peer needs."""
        allowed = self.peer_growth if self.large.is_held_to_peer else 0
        return self.growth > max(MOST_GROWTH, allowed)

    @property
    def faults(self) -> list[str]:
        found = {
            "SLOW SMALL": self.small.is_slow,
            "SLOW LARGE": self.large.is_slow,
            "GROWS": self.grows_too_fast,
        }
        return [fault for fault, is_found in found.items() if is_found]


def judge(case: Case, seed: int) -> Verdict | None:
    """Returns None if the case has no such job. Whatever looks bad is timed again, for longer."""
    with contextlib.ExitStack() as cleanup:

        def draw(size: int) -> Draw:
            return Draw(seed, case.name, size, cleanup)

        def matches(size: int, count: int = 1) -> list[Match]:
            found = [match for _ in range(count) if (match := case.match(draw(size)))]
            for match in found:
                check_agreement(match)
            return found

        def checked(found: list[Match]) -> Timing:
            timing = _time(found, 1)
            # A stall of the peer's threads would flatter us.
            is_doubtful = timing.is_slow or timing.speedup > _DOUBTFUL_SPEEDUP
            return _time(found, ROUNDS_OF_A_RECHECK) if is_doubtful else timing

        if not (smallest := matches(case.small)):
            return None
        largest = matches(case.large)
        width, small, large = draw(1).width, checked(smallest), checked(largest)
        verdict = Verdict(width, small, _time(matches(case.large // 10), 1), large)
        if not verdict.grows_too_fast:
            return verdict
        # Ten inputs in turn fill the caches as the large one does, so an edge is not called growth.
        tenth = _time(matches(case.large // 10, 10), ROUNDS_OF_A_RECHECK)
        return Verdict(width, small, tenth, _time(largest, ROUNDS_OF_A_RECHECK))


def check_agreement(match: Match) -> None:
    """Makes each contender's first call, which is not timed."""
    answer = match.ours()
    for name, peer in match.peers.items():
        expected = peer()
        if match.read:
            mine, theirs = match.read(answer), (match.read_peer or match.read)(expected)
            if not all(_agree(*it) for it in zip(_arrays(mine), _arrays(theirs), strict=True)):
                raise RuntimeError(f"our answer differs from that of {name}")


def _arrays(answer: Any) -> Iterator[Any]:
    if isinstance(answer, list | tuple):
        for part in answer:
            yield from _arrays(part)
    else:
        yield np.ravel(np.asarray(answer.detach() if hasattr(answer, "detach") else answer))


def _agree(actual: Any, expected: Any) -> bool:
    if len(actual) != len(expected) or actual.dtype.kind != "f" or not len(actual):
        return np.array_equal(actual, expected)
    # A long sum is off by a share of its terms' size, not of its own.
    sizes = np.abs(expected)
    slack = 1e-3 * max(1.0, float(sizes[:1000].mean()))
    slack = min(slack, 0.01 * float(sizes.max()) + 1e-6)  # Or zeros would pass for small numbers.
    return bool((np.abs(actual - expected) <= slack + 1e-3 * sizes).all())


def _time(matches: Sequence[Match], rounds: int) -> Timing:
    """The contenders take turns, and each keeps its best time."""
    first = matches[0]
    peers = [match.peers or _copy(match) for match in matches]
    turns = {"ours": [match.ours for match in matches]}
    turns |= {name: [its[name] for its in peers] for name in peers[0]}
    best = dict.fromkeys(turns, math.inf)
    began = time.perf_counter()
    for _ in range(rounds):
        if time.perf_counter() - began > _MOST_SECONDS_OF_ROUNDS:
            break
        for name, calls in turns.items():
            _wait_for_idle_threads()
            best[name] = min(best[name], _best_ms(calls) / first.repeats)
    ours_ms = best.pop("ours")
    peer = min(best, key=best.__getitem__)
    return Timing(ours_ms, peer, best[peer], bool(first.peers) or first.role_of_copy == "peer")


def _wait_for_idle_threads() -> None:
    """The last contender's threads spin for milliseconds, and would take the next one's core."""
    me = str(threading.get_native_id())
    for _ in range(100):
        states = []
        for task in Path("/proc/self/task").iterdir():
            with contextlib.suppress(OSError):  # It may have ended.
                states += [(task / "stat").read_text().rpartition(")")[2][1]] * (task.name != me)
        if "R" not in states:
            return
        time.sleep(0.001)


def _copy(match: Match) -> dict[str, Call]:
    return {"copy": np.ones(match.copied_bytes, np.uint8).copy}


def _best_ms(calls: Sequence[Call]) -> float:
    """Returns the mean time of a call, in the best pass over them."""
    answers: list[Any] = [None] * len(calls)  # Kept, so that each call writes to its own memory.
    best, passes, began = math.inf, 0, time.perf_counter()
    while True:
        start = time.perf_counter()
        for at, call in enumerate(calls):
            answers[at] = None
            answers[at] = call()
        end = time.perf_counter()
        best, passes = min(best, end - start), passes + 1
        if end - began > TURN_SECONDS * (1 if passes > 1 else 10):
            return best / len(calls) * 1e3
