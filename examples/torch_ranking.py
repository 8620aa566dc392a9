"""A DLRM-style ranking model in PyTorch, with bags and a history, on tables that need no size.

    python examples/torch_ranking.py
    torchrun --nproc-per-node 2 examples/torch_ranking.py --checkpoints run

The clicks are made up: a user likes the items of one kind, which their history gives away.
"""

import argparse
import os
from pathlib import Path
from typing import Any, NamedTuple

import torch
import torch.distributed as dist
from torch import nn

import sparsefluid.torch as sft

WIDTH, NUMBERS, HISTORY, KINDS = 16, 13, 20, 4
BAGS = [f"bag{i}" for i in range(24)]


class Batch(NamedTuple):
    features: dict[str, Any]
    numbers: torch.Tensor
    labels: torch.Tensor


class Head(nn.Module):
    """From each feature's vector to a logit. Nothing in it knows of tables."""

    def __init__(self) -> None:
        super().__init__()
        self.bottom = nn.Sequential(nn.Linear(NUMBERS, 64), nn.ReLU(), nn.Linear(64, WIDTH))
        vectors = len(BAGS) + 3
        self.top = nn.Sequential(nn.Linear(vectors**2, 128), nn.ReLU(), nn.Linear(128, 1))

    def forward(
        self,
        numbers: torch.Tensor,
        bags: list[torch.Tensor],
        item: torch.Tensor,
        past: torch.Tensor,
    ) -> torch.Tensor:
        attention = (past * item[:, None]).sum(2, keepdim=True).softmax(1)
        interest = (attention * past).sum(1)
        vectors = torch.stack([self.bottom(numbers), item, interest, *bags], dim=1)
        pairs = vectors @ vectors.mT
        return self.top(pairs.flatten(1))[:, 0] + pairs[:, 1, 2]


class Ranker(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        items = sft.Embedding(WIDTH, init_range=0.1)
        bags = {name: sft.EmbeddingBag(WIDTH, mode="sum", init_range=0.01) for name in BAGS}
        self.features = sft.EmbeddingCollection({**bags, "item": items, "history": items})
        self.head = Head()

    def forward(self, features: dict[str, Any], numbers: torch.Tensor) -> torch.Tensor:
        rows = self.features(features)
        return self.head(numbers, [rows[name] for name in BAGS], rows["item"], rows["history"])


def optimizer_of(model: nn.Module) -> sft.Combined:
    return sft.Combined(
        sft.Adagrad(sft.table_parameters(model), lr=0.1),
        torch.optim.AdamW(sft.dense_parameters(model), lr=1e-3),
    )


def make_batch(step: int, size: int, rank: int = 0, ranks: int = 1, ids: int = 10**6) -> Batch:
    """This rank's part of a batch, which is the same however many ranks there are."""
    random = torch.Generator().manual_seed(step)

    def draw(high: int, *shape: int) -> torch.Tensor:
        """Small ids are the common ones."""
        drawn = high ** torch.rand(size, *shape, generator=random) - 1
        return drawn.long().tensor_split(ranks)[rank]

    taste, kind = draw(1000) % KINDS, draw(1000) % KINDS
    features: dict[str, Any] = {
        "item": draw(ids // KINDS) * KINDS + kind,
        "history": draw(ids // KINDS, HISTORY) * KINDS + taste[:, None],
    }
    for name in BAGS:
        keys, lengths = draw(ids, 8), draw(10)
        features[name] = keys[torch.arange(8) < lengths[:, None]], lengths.cumsum(0) - lengths
    return Batch(features, draw(100, NUMBERS).log1p() / 4, (taste == kind).float())


def loss_of(model: nn.Module, batch: Batch) -> torch.Tensor:
    logits = model(batch.features, batch.numbers)
    return nn.functional.binary_cross_entropy_with_logits(logits, batch.labels)


def on_device(batch: Batch, device: torch.device) -> Batch:
    """Offsets are read on the host, so they stay there."""
    features = {
        name: (given[0].to(device), given[1]) if name in BAGS else given.to(device)
        for name, given in batch.features.items()
    }
    return Batch(features, batch.numbers.to(device), batch.labels.to(device))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    parser.add_argument("--steps", type=int, default=200)
    parser.add_argument("--batch-size", type=int, default=1200, help="of all ranks together")
    parser.add_argument("--checkpoints", type=Path, help="a folder to resume from, and to save in")
    args = parser.parse_args()

    rank, ranks = int(os.environ.get("RANK", 0)), int(os.environ.get("WORLD_SIZE", 1))
    device = torch.device(args.device)
    if args.device == "cuda":
        torch.cuda.set_device(int(os.environ.get("LOCAL_RANK", 0)))
    torch.manual_seed(0)
    model = ranker = Ranker().to(device)
    if "RANK" in os.environ:
        dist.init_process_group("nccl" if args.device == "cuda" else "gloo")
        model = sft.DistributedModelParallel(ranker)
    optimizer = optimizer_of(model)

    first = 0
    if args.checkpoints and any(args.checkpoints.glob("checkpoint-*[0-9]")):
        first = sft.load_checkpoint(args.checkpoints, model, optimizer)["steps"]
    coming = on_device(make_batch(first, args.batch_size, rank, ranks), device)
    for step in range(first + 1, args.steps + 1):
        batch, coming = coming, on_device(make_batch(step, args.batch_size, rank, ranks), device)
        optimizer.zero_grad()
        loss = loss_of(model, batch)
        ranker.features.prefetch(coming.features)
        loss.backward()
        optimizer.step()
        if step % 20 and step < args.steps:
            continue
        mean = loss.detach() / ranks
        if dist.is_initialized():
            dist.all_reduce(mean)
        if rank == 0:
            print(f"step {step}  loss {mean:.4f}")
        if args.checkpoints:
            sft.save_checkpoint(
                args.checkpoints, model, optimizer, incremental=True, extra={"steps": step}
            )
    if dist.is_initialized():
        dist.destroy_process_group()


if __name__ == "__main__":
    main()
