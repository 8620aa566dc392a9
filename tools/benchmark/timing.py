"""Times contenders in turns, after checking that they agree."""

import statistics
import sys
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import torch

from .cells import SETS

ROUNDS = 5


@dataclass(frozen=True)
class Contender:
    """`step(i)` runs input set i. `read` turns what it returns into DLPack arrays."""

    step: Callable[[int], Any]
    read: Callable[[Any], list[Any]]
    table: Any = None  # Ours, if it is a growing one.


@dataclass(frozen=True)
class Result:
    workload: str
    width: int
    ids: str
    peer: str
    ours_ms: float
    peer_ms: float
    speedup: float


def result(
    workload: str, width: int, ids: str, peer: str, ours_ms: float, peer_ms: float
) -> Result:
    say(
        f"{workload:17}{width:4} {ids:22}{ours_ms:9.3f} ms   {peer:8}{peer_ms:9.3f} ms"
        f"{peer_ms / ours_ms:7.2f}x"
    )
    return Result(workload, width, ids, peer, ours_ms, peer_ms, peer_ms / ours_ms)


def say(line: str) -> None:
    print(line, file=sys.stderr, flush=True)


def check_agreement(contenders: dict[str, Contender]) -> None:
    """Set 0 comes round again, so that what a workload trains shows in what it returns."""

    def answer(contender: Contender) -> list[Any]:
        contender.step(0)
        contender.step(1)
        return [torch.from_dlpack(array).ravel() for array in contender.read(contender.step(0))]

    (_, ours), *peers = contenders.items()
    mine = answer(ours)
    for name, peer in peers:
        if not all(_agree(*pair) for pair in zip(mine, answer(peer), strict=True)):
            raise RuntimeError(f"our answer differs from that of {name}")


def _agree(actual: Any, expected: Any) -> bool:
    """A piece at a time, since the answer may be a whole table."""
    rtol, piece = 1e-3 if actual.is_floating_point() else 0, 1 << 22
    return len(actual) == len(expected) and all(
        torch.allclose(ours.to(theirs.device), theirs, rtol, atol=1e-3)
        for ours, theirs in zip(actual.split(piece), expected.split(piece), strict=True)
    )


def median_ms(steps: Mapping[str, Callable[[int], object]], calls: int = SETS) -> dict[str, float]:
    """Turns are short and alternate, so that a noisy moment hits every contender alike."""
    turn_ms = _device_ms if torch.cuda.is_initialized() else _host_ms
    times: dict[str, list[float]] = {name: [] for name in steps}
    for _ in range(1 + ROUNDS):
        for name, step in steps.items():
            times[name].append(turn_ms(step, calls))
    return {name: statistics.median(samples[1:]) for name, samples in times.items()}


def _host_ms(step: Callable[[int], object], calls: int) -> float:
    time.sleep(0.01)  # The last contender's threads may still be spinning.
    start = time.perf_counter()
    for i in range(calls):
        step(i % SETS)
    return (time.perf_counter() - start) / calls * 1e3


def _device_ms(step: Callable[[int], object], calls: int) -> float:
    """By the GPU's clock. A contender may queue its calls without waiting between them."""
    calls *= 4  # A call may take only microseconds.
    start, end = torch.cuda.Event(enable_timing=True), torch.cuda.Event(enable_timing=True)
    start.record()
    for i in range(calls):
        step(i % SETS)
    end.record()
    end.synchronize()
    return float(start.elapsed_time(end)) / calls
