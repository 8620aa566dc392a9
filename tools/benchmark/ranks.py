"""Jobs under mpirun: how evenly keys are spread, and what a second rank adds."""

import contextlib
import json
import os
import statistics
import subprocess
import sys
from collections.abc import Iterator
from typing import Any

import numpy as np

import sparsefluid as fluid
from sparsefluid import distributed, layers

from . import ours
from .cells import SETS, standard_cells
from .timing import ROUNDS, Result, median_ms, result, say

SEQUENTIAL_KEYS = 1_000_000


def over_ranks(device: str) -> Iterator[Result]:
    for ranks in (2, 3, 4, 7):
        sizes = _launch(ranks, "spread", device, "--oversubscribe")
        say(f"ranks: the fullest of {ranks} has {max(sizes) / np.mean(sizes):.3f} times its share")

    # Two that never talk show what the machine can give at most.
    jobs = {"one": (1, "apart"), "two": (2, "together"), "apart": (2, "apart")}
    rounds = [
        {name: _launch(*job, device, "--bind-to", "hwthread") for name, job in jobs.items()}
        for _ in range(ROUNDS)
    ]
    ms = {name: statistics.median(times[name]["ms"] for times in rounds) for name in jobs}
    say(f"ranks: in a step, each of two has {rounds[0]['two']['traffic']}")
    yield result("ranks", 16, "ctr on two, by batch", "one rank", ms["two"] / 2, ms["one"])
    yield result("ranks", 16, "two apart, by batch", "one alone", ms["apart"] / 2, ms["one"])


def _launch(ranks: int, task: str, device: str, *options: str) -> Any:
    command = ["mpirun", "--allow-run-as-root", "--use-hwthread-cpus", *options, "-n", str(ranks)]
    command += [sys.executable, "-m", __name__, task, device]
    return json.loads(subprocess.check_output(command, env=os.environ | {"OMP_NUM_THREADS": "1"}))


def _spread() -> list[int]:
    keys = layers.data("keys", [1], dtype="int64")
    loss = layers.mean(layers.sparse_embedding(keys, 1, param_attr="table"))
    distributed.distributed_optimizer(fluid.optimizer.SGD(0.1)).minimize(loss)
    exe = fluid.Executor(fluid.CPUPlace())
    exe.run(fluid.default_startup_program())
    exe.run(feed={"keys": np.arange(distributed.rank(), SEQUENTIAL_KEYS, distributed.size())})
    return distributed.all_gather(len(fluid.global_scope().var("table").get_selected_rows()))


def _ctr(device: str, together: bool) -> dict[str, Any]:
    [cell] = standard_cells(device, "ctr")
    step = ours.contender("ctr", cell, is_distributed=together).step
    shift = distributed.rank() * SETS // distributed.size()  # So that the ranks' batches differ.
    distributed.barrier()
    ms = median_ms({"ours": lambda i: step((i + shift) % SETS)})["ours"]
    before = distributed.traffic()
    step(shift)
    traffic = {name: count - before[name] for name, count in distributed.traffic().items()}
    return {"ms": max(distributed.all_gather(ms)), "traffic": traffic}


if __name__ == "__main__":
    distributed.init()
    task, device = sys.argv[1:]
    with distributed.training_apart() if task == "apart" else contextlib.nullcontext():
        found = _spread() if task == "spread" else _ctr(device, task == "together")
    if distributed.rank() == 0:
        print(json.dumps(found))
