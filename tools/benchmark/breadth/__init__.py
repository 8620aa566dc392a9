"""Times every op, command and public call that takes data, on shapes drawn from a seed."""

import fnmatch
import secrets
import traceback
import warnings
from collections.abc import Iterator, Sequence

from ..timing import Result, say
from . import calls, ops
from .case import Case
from .judging import LEAST_SPEEDUP, MOST_GROWTH, Timing, Verdict, judge

CASES = [*ops.CASES, *calls.CASES]


def every_case(device: str, seed: int | None, patterns: Sequence[str]) -> Iterator[Result]:
    """Times the cases whose names match a shell pattern, and then lists those that miss."""
    if device != "cpu":
        raise ValueError("breadth times only the CPU")
    warnings.filterwarnings("ignore", "The given NumPy array is not writable|Sparse invariant")
    seed = secrets.randbelow(1_000_000) if seed is None else seed
    say(f"--seed {seed}. Each size has our time, and our speed as a multiple of the peer's.")
    say("A ratio in brackets is to a copy, for scale: such a case is judged by its growth alone.")
    say(f"{'':42}{'width':>5}{'small':>21}{'large':>21}  {'peer':9}growth for ten times the size")
    misses, failed, count = [], [], 0
    for case in _chosen(patterns):
        try:
            verdict = judge(case, seed)
        except Exception:
            say(f"{case.name}: {traceback.format_exc()}")
            failed.append(case.name)
            continue
        if verdict is None:
            continue
        count += 1
        say(line := _line(case, verdict))
        if verdict.faults:
            misses.append(line)
        for size, it in (("small", verdict.small), ("large", verdict.large)):
            name = f"{case.name}, {size}"
            peer = it.peer if it.is_held_to_peer else f"{it.peer}, for scale"
            yield Result("breadth", verdict.width, name, peer, it.ours_ms, it.peer_ms, it.speedup)
    say(
        f"\n{len(misses)} of {count} cases are below {LEAST_SPEEDUP} of their peer, or grow over "
        f"{MOST_GROWTH} times and more than it does, with --seed {seed}"
    )
    say("\n".join(misses))
    if failed:
        raise RuntimeError(f"these cases failed: {', '.join(failed)}")


def _chosen(patterns: Sequence[str]) -> list[Case]:
    if unknown := [it for it in patterns if not fnmatch.filter((c.name for c in CASES), it)]:
        raise ValueError(f"no case is called {', '.join(unknown)}")
    return [case for case in CASES if any(fnmatch.fnmatch(case.name, it) for it in patterns)]


def _line(case: Case, verdict: Verdict) -> str:
    def cell(it: Timing) -> str:
        ratio = f"{it.speedup:.2f} " if it.is_held_to_peer else f"({it.speedup:.2f})"
        return f"{it.ours_ms:10.4f} ms{ratio:>8}"

    growth = f"{verdict.growth:5.1f}, the peer's {verdict.peer_growth:4.1f}"
    return (
        f"{case.name:42}{verdict.width:5}{cell(verdict.small)}{cell(verdict.large)}  "
        f"{verdict.large.peer:9}{growth}  {', '.join(verdict.faults)}"
    ).rstrip()
