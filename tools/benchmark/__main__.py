"""Times each workload beside its peer, in turns, after checking that both give the same answer."""

import argparse
import json
import statistics
import sys
import time

import numpy as np

from . import ours, torch_peer
from .cells import SETS, Cell, Contender

ROUNDS = 5


def median_ms(contenders: list[Contender]) -> list[float]:
    """Turns are short and alternate, so that a noisy moment hits every contender alike."""
    times: list[list[float]] = [[] for _ in contenders]
    for _ in range(1 + ROUNDS):
        for contender, samples in zip(contenders, times, strict=True):
            start = time.perf_counter()
            for i in range(SETS):
                contender.step(i)
            samples.append((time.perf_counter() - start) / SETS * 1e3)
    return [statistics.median(samples[1:]) for samples in times]


def measure(workload: str, cell: Cell) -> dict[str, object]:
    mine, theirs = ours.contender(workload, cell), torch_peer.contender(workload, cell)
    for actual, expected in zip(mine.answer(), theirs.answer(), strict=True):
        if not np.allclose(np.asarray(actual), expected, rtol=1e-4, atol=1e-5):
            raise SystemExit(f"{workload} differs from its peer in {cell}")
    ours_ms, peer_ms = median_ms([mine, theirs])
    print(
        f"{workload:8} {cell.width:4} {cell.distribution:8} {ours_ms:7.2f} ms"
        f"  torch {peer_ms:7.2f} ms  {peer_ms / ours_ms:5.2f}x",
        file=sys.stderr,
    )
    return {
        "workload": workload,
        "width": cell.width,
        "ids": cell.distribution,
        "peer": "torch",
        "ours_ms": ours_ms,
        "peer_ms": peer_ms,
        "speedup": peer_ms / ours_ms,
    }


def main() -> None:
    parser = argparse.ArgumentParser("tools/bench", description=__doc__)
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    parser.add_argument("--only", nargs="+", choices=ours.WORKLOADS, default=ours.WORKLOADS)
    parser.add_argument("--json", action="store_true")
    args = parser.parse_args()
    cells = (Cell.standard(args.device, w, d) for w in (16, 64, 128) for d in ("uniform", "skewed"))
    results = [measure(workload, cell) for cell in cells for workload in args.only]
    if args.json:
        print(json.dumps({"results": results}))


main()
