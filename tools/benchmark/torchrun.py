"""examples/torch_ranking.py on two ranks with gloo, beside TorchRec and beside one process."""

import json
import os
import subprocess
import sys
from collections.abc import Callable, Iterator
from typing import Any

import torch
import torch.distributed as dist
from torch.utils._pytree import tree_leaves

import sparsefluid.torch as sft
import torch_ranking as example
from sparsefluid.distributed import training_apart

from .cells import SETS
from .timing import Contender, Result, check_agreement, median_ms, result, say

BATCH = 1024  # For each rank.
START = 0.01  # Every weight of every table, so that the contenders start alike.


def beside_torchrec(device: str) -> Iterator[Result]:
    if device != "cpu":
        return say("torchrun: it runs only on the CPU")
    launcher = [sys.executable, "-m", "torch.distributed.run", "--standalone", "--nproc-per-node=2"]
    env = os.environ | {"OMP_NUM_THREADS": "1", "FLAGS_sparsefluid_threads": "1"}
    ms = json.loads(subprocess.check_output([*launcher, "-m", __name__], env=env).splitlines()[-1])
    for part in ("embedding", "example"):
        yield result(
            f"torchrun {part}", 16, "on two ranks", "torchrec", ms[part], ms[f"their {part}"]
        )
    yield result(
        "torchrun ranks", 16, "on two, by batch", "one rank", ms["example"] / 2, ms["alone"]
    )


def _ours(batches: list[example.Batch], is_whole: bool, is_sharded: bool = True) -> Contender:
    torch.manual_seed(0)
    head, ranker = example.Head(), example.Ranker()
    ranker.head = head
    for table in sft.table_parameters(ranker):
        torch.nn.init.constant_(table, START)
    model = ranker if is_whole else ranker.features
    model = sft.DistributedModelParallel(model) if is_sharded else model
    if is_whole:
        return _stepping(example.optimizer_of(model), lambda i: example.loss_of(model, batches[i]))
    optimizer = sft.Adagrad(model.parameters(), lr=0.1)
    return _stepping(optimizer, lambda i: list(model(batches[i].features).values()))


def _theirs(batches: list[example.Batch], is_whole: bool) -> Contender:
    from .peers import torchrec_peer

    torch.manual_seed(0)
    model = torchrec_peer.sharded(example.Head() if is_whole else None, START)
    as_keyed: Any = torchrec_peer.keyed
    keyed = [batch._replace(features=as_keyed(batch.features)) for batch in batches]
    if not is_whole:
        return _stepping(None, lambda i: model(keyed[i].features))
    optimizer = torch.optim.AdamW(model.module.head.parameters(), lr=1e-3)
    return _stepping(optimizer, lambda i: example.loss_of(model, keyed[i]))


def _stepping(optimizer: Any, forward: Callable[[int], Any]) -> Contender:
    """Each output is its own gradient, which needs no computing. A table's update is not returned,
    but shows in the next outputs."""

    def step(i: int) -> list[torch.Tensor]:
        outputs: list[torch.Tensor] = tree_leaves(forward(i))
        torch.autograd.backward(outputs, [x.detach() for x in outputs])
        if optimizer:
            optimizer.step()
            optimizer.zero_grad()
        return outputs

    def read(outputs: list[torch.Tensor]) -> list[torch.Tensor]:
        return [torch.cat([x.detach().ravel() for x in outputs]).sort().values]

    return Contender(step, read)


def _measure() -> dict[str, float]:
    rank, ranks = dist.get_rank(), dist.get_world_size()
    batches = [example.make_batch(i, BATCH * ranks, rank, ranks) for i in range(SETS)]
    steps: dict[str, Callable[[int], Any]] = {}
    for part, is_whole in (("embedding", False), ("example", True)):
        pair = {part: _ours(batches, is_whole), f"their {part}": _theirs(batches, is_whole)}
        check_agreement(pair)
        steps |= {name: contender.step for name, contender in pair.items()}
    alone = _ours(batches, is_whole=True, is_sharded=False).step

    def on_rank_zero(i: int) -> None:
        if rank == 0:
            with training_apart():
                alone(i)
        if i == SETS - 1:
            dist.barrier()

    return median_ms(steps | {"alone": on_rank_zero})


if __name__ == "__main__":
    dist.init_process_group("gloo")
    times = _measure()
    if dist.get_rank() == 0:
        print(json.dumps(times))
    dist.destroy_process_group()
