"""One model, trained by a job or by one process on the joined batch."""

import os
import random

import torch
import torch.distributed as dist
from torch import nn
from torch.testing import assert_close

import sparsefluid.torch as sft

RANK, SIZE = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])
LAST = SIZE - 1
KEYS = [*range(-5, 40), -(2**63), 2**63 - 1]
ROWS = 12


def samples(step):
    """Each rank's. The parts are unequal, and on most steps one rank has none, and one no tags."""
    rng = random.Random(step)
    weights = [(rank + step) % SIZE if step % 3 and SIZE > 1 else rank + 2 for rank in range(SIZE)]
    return [
        [
            {
                "user": rng.choice(KEYS),
                "past": rng.choices(KEYS[: 12 + step], k=3),
                "bag": rng.choices(KEYS[:20], k=rng.randrange(4)),
                "tags": rng.choices(KEYS[:9], k=2 * (rank != step % 4)),
                "label": rng.randrange(2),
            }
            for _ in range(ROWS * weight // sum(weights))
        ]
        for rank, weight in enumerate(weights)
    ]


def batch_of(some, device):
    def column(name):
        return torch.tensor([sample[name] for sample in some], dtype=torch.int64, device=device)

    def bags(name):
        keys = torch.tensor([key for sample in some for key in sample[name]], dtype=torch.int64)
        lengths = torch.tensor([len(sample[name]) for sample in some], dtype=torch.int64)
        return keys.to(device), lengths.cumsum(0) - lengths

    features = {"user": column("user"), "past": column("past").view(-1, 3), "bag": bags("bag")}
    if len((tags := bags("tags"))[0]):
        features["tags"] = (*tags, 1 + (tags[0] % 3).double())
    return features, column("label")


class Model(nn.Module):
    """The bag and the sequence share a table. `calls` says how the modules are called."""

    def __init__(self, calls="together", **options):
        super().__init__()
        options = {"dtype": torch.float64, "padding_idx": -1} | options
        modules = {
            "user": sft.Embedding(3, **options),
            "past": sft.Embedding(3, **options),
            "bag": sft.EmbeddingBag(3, mode="max" if calls == "in turn" else "mean", **options),
            "tags": sft.EmbeddingBag(3, mode="sum", **options),
        }
        modules["past"].weight = modules["bag"].weight
        self.features, self.calls = sft.EmbeddingCollection(modules), calls
        self.out = nn.Sequential(nn.Linear(9, 4), nn.Tanh(), nn.Linear(4, 1)).double()

    def forward(self, features):
        if self.calls == "in turn":
            rows = {
                name: self.features[name](*(given if isinstance(given, tuple) else [given]))
                for name, given in features.items()
            }
        elif self.calls == "together":
            rows = self.features(features)
        else:
            start = torch.zeros(1, requires_grad=True)
            rows = torch.utils.checkpoint.checkpoint(
                lambda _: tuple(self.features(features).values()),
                start,
                use_reentrant=self.calls == "reentrant",
            )
            rows = dict(zip(features, rows, strict=True))
        parts = [rows["user"], rows["past"].sum(1), rows["bag"] + rows.get("tags", 0)]
        return self.out(torch.cat(parts, dim=1).double())[:, 0]


class Trainee:
    def __init__(self, device, is_sharded, tables=None, ddp=None, **options):
        """In a job, the ranks start from different seeds, and rank 0's is that of one process."""
        torch.manual_seed(RANK if is_sharded else 0)
        self.device, self.is_sharded = device, is_sharded
        self.model = self.plain = Model(**options).to(device)
        self.optimizer = sft.Combined(
            (tables or (lambda p: sft.Adagrad(p, 0.1)))(sft.table_parameters(self.plain)),
            torch.optim.AdamW(sft.dense_parameters(self.plain), 0.05),
        )
        if is_sharded:
            self.model = sft.DistributedModelParallel(self.plain, **ddp or {})

    def batch(self, step):
        parts = samples(step)
        return batch_of(parts[RANK] if self.is_sharded else sum(parts, []), self.device)  # noqa: RUF017

    def loss(self, step):
        """Its mean over the ranks is the loss of the joined batch."""
        features, labels = self.batch(step)
        total = (self.model(features) - labels).square().sum()
        return total / ROWS * (SIZE if self.is_sharded else 1)

    def train(self, steps):
        for step in steps:
            self.optimizer.zero_grad()
            self.loss(step).backward()
            self.optimizer.step()
        return self

    def state(self):
        """With the shards of all ranks joined."""
        gather = all_gather if self.is_sharded else lambda value: [value]
        state = {}
        for name, module in self.plain.features.items():
            keys = torch.tensor(list(module.table), dtype=torch.int64)
            own = keys, torch.from_numpy(module.table.lookup(keys)), module.table.stats()
            keys, rows, stats = zip(*gather(own), strict=True)
            state[f"{name} keys"], order = torch.cat(keys).sort()
            state[f"{name} rows"] = torch.cat(rows)[order]
            state[f"{name} steps"] = {its["steps"] for its in stats}.pop()
            for count in ("refused", "evicted"):
                state[f"{name} {count}"] = sum(its[count] for its in stats)
        for name, parameter in self.plain.out.named_parameters():
            state[name], *others = gather(parameter.detach().cpu().clone())
            assert all(map(state[name].equal, others)), f"{name} differs by rank"
        return state


def all_gather(value):
    values = [None] * SIZE
    dist.all_gather_object(values, value)
    return values


def assert_same(actual, expected, tolerance=1e-9):
    assert_close(actual, expected, rtol=tolerance, atol=tolerance)


def compare(device, train=lambda trainee: trainee.train(range(7)), tolerance=1e-9, **options):
    job, alone = Trainee(device, True, **options), Trainee(device, False, **options)
    train(job)
    train(alone)
    assert_same(job.state(), alone.state(), tolerance)
    return job, alone
