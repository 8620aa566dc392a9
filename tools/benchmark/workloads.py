"""The standard workloads, each beside its peers."""

import gc
import json
import multiprocessing
import os
import statistics
import subprocess
from collections import defaultdict
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from functools import partial

import numpy as np
import torch

from . import module, ours
from .cells import Cell, standard_cells
from .peers import floor_peer, torch_peer
from .timing import ROUNDS, Result, check_agreement, median_ms, result, say

IN_PYTHON = [
    *("copy", "lookup", "pooled", "merge", "scatter", "split", "train", "sequence", "ctr"),
    *("growing lookup", "growing train", "growing sequence", "module train", "fm", "attention"),
    "causal attention",
]


Times = dict[str, float]  # Milliseconds by contender.


def compare(workload: str, cell: Cell, is_standard: bool = True) -> Times:
    return with_fresh_memory(cell.device, partial(_compare, workload, cell, is_standard))


def with_fresh_memory(device: str, measure: Callable[[], Times]) -> Times:
    if device == "cuda":  # A process that has started CUDA cannot fork.
        gc.collect()
        torch.cuda.empty_cache()
        return measure()
    # In a process of their own, since PyTorch's heap never shrinks. It is not forked from this one,
    # whose OpenMP threads the child would wait for.
    multiprocessing.set_forkserver_preload([__name__])
    with ProcessPoolExecutor(1, multiprocessing.get_context("forkserver")) as process:
        return process.submit(measure).result()


def _compare(workload: str, cell: Cell, is_standard: bool) -> Times:
    """A growing table is also set beside our own fixed one."""
    contenders = {
        "ours": module.contender(cell)
        if workload == "module train"
        else ours.contender(workload, cell),
        "torch": torch_peer.contender(workload.removeprefix("module "), cell),
    }
    if workload.startswith("growing "):
        contenders["fixed"] = ours.contender(workload.removeprefix("growing "), cell)
    has_cpu_peers = is_standard and cell.device == "cpu"
    if has_cpu_peers and workload in ("pooled", "train"):
        from .peers import fbgemm_peer

        contenders["fbgemm"] = fbgemm_peer.contender(workload, cell)
    if workload.endswith("attention"):
        contenders["sdpa"] = torch_peer.contender(f"fused {workload}", cell)
    check_agreement(contenders)
    if has_cpu_peers and workload in floor_peer.WORKLOADS:
        contenders["floor"] = floor_peer.contender(workload, cell)
        if workload == "pooled":
            check_agreement({name: contenders[name] for name in ("ours", "floor")})
    return median_ms({name: contender.step for name, contender in contenders.items()})


def standard(workload: str, device: str) -> Iterator[Result]:
    for cell in standard_cells(device, workload):
        times = compare(workload, cell)
        mine = times.pop("ours")
        for peer, theirs in times.items():
            yield result(workload, cell.width, cell.distribution, peer, mine, theirs)


def insert(device: str) -> Iterator[Result]:
    """The hash maps run only on the CPU, so on a GPU the peer is a lookup of present keys."""
    if device == "cpu":
        yield from beside_maps("insert", device)
        return
    for cell in standard_cells(device, "insert"):
        ms = median_ms(ours.filling_and_finding(cell), calls=1)
        yield result("insert", cell.width, cell.distribution, "present", ms["fill"], ms["find"])


def beside_maps(workload: str, device: str) -> Iterator[Result]:
    """Runs peers/map_benchmark.cc, with huge pages for the maps' memory."""
    if device != "cpu":
        return say(f"{workload}: its peers run only on the CPU")
    command = [
        "build/release/tools/benchmark/map_benchmark",
        f"--benchmark_filter=^{workload}/",
        f"--benchmark_repetitions={ROUNDS}",
        "--benchmark_enable_random_interleaving",
        "--benchmark_format=json",
    ]
    env = os.environ | {"GLIBC_TUNABLES": "glibc.malloc.hugetlb=1"}
    times: dict[tuple[int, str], dict[str, float]] = defaultdict(dict)
    checksums = defaultdict(set)
    for run in json.loads(subprocess.check_output(command, env=env))["benchmarks"]:
        if run.get("aggregate_name") == "median":
            _, width, ids, contender, _ = run["run_name"].split("/")
            times[int(width), ids][contender] = run["real_time"] / 1e6
            checksums[width, ids].add(run["checksum"])
    if any(len(found) > 1 for found in checksums.values()):
        raise SystemExit(f"our answer to {workload} differs from a map's")
    for (width, ids), ms in sorted(times.items()):
        for peer in ("absl", "boost"):
            yield result(workload, width, ids, peer, ms["ours"], ms[peer])


def rows_moved(workload: str, cell: Cell) -> float | None:
    """The least traffic with memory, in rows. A row that repeats is counted once."""
    ids, distinct, bags = cell.count, len(np.unique(cell.ids[0])), len(cell.offsets) - 1
    return {
        "copy": 2 * ids,
        "lookup": distinct + ids,
        "pooled": distinct + bags,
        "merge": ids + distinct,
        "scatter": ids + 2 * distinct,
        "split": 2 * ids,
        "train": 5 * distinct + 2 * bags,
        "sequence": 3 * distinct + 2 * ids,
    }.get(workload.split()[-1])


def say_share_of_copy(results: list[Result], device: str) -> None:
    """Each workload's traffic per second, over that of the faster copy of its width."""
    copy_ms: dict[int, float] = {}
    for r in results:
        if r.workload == "copy":
            copy_ms[r.width] = min(r.ours_ms, r.peer_ms, copy_ms.get(r.width, r.ours_ms))
    cells = {(c.width, c.distribution): c for c in standard_cells(device, "copy")}
    shares = defaultdict(list)
    for r in results:
        cell = cells.get((r.width, r.ids))
        if r.peer == "torch" and cell and copy_ms and (moved := rows_moved(r.workload, cell)):
            shares[r.workload].append(moved / r.ours_ms / (2 * cell.count / copy_ms[r.width]))
    for workload, found in shares.items():
        each = " ".join(f"{share:4.0%}" for share in found)
        say(f"{workload:17} {statistics.geometric_mean(found):4.0%} of copy's bandwidth ({each})")
