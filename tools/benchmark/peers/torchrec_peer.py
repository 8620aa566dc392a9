"""examples/torch_ranking.py's model in TorchRec: sharded by its planner, with fused Adagrad."""

from functools import partial
from typing import Any

import torch
import torchrec
from torch.distributed.optim import _apply_optimizer_in_backward
from torchrec.distributed import DistributedModelParallel
from torchrec.distributed.planner import EmbeddingShardingPlanner, ParameterConstraints, Topology

import torch_ranking as example

ROWS = 10**6


class Ranker(torch.nn.Module):
    """Without a head, it gives the looked-up rows."""

    def __init__(self, head: example.Head | None, start: float) -> None:
        super().__init__()
        sizes = {"num_embeddings": ROWS, "embedding_dim": example.WIDTH}
        shape = sizes | {"init_fn": partial(torch.nn.init.constant_, val=start)}
        bags = [
            torchrec.EmbeddingBagConfig(name=n, feature_names=[n], **shape) for n in example.BAGS
        ]
        items = torchrec.EmbeddingConfig(name="item", feature_names=["item", "history"], **shape)
        self.bags = torchrec.EmbeddingBagCollection(bags, device=torch.device("meta"))
        self.items = torchrec.EmbeddingCollection([items], device=torch.device("meta"))
        self.head = head

    def forward(self, features: tuple[Any, Any], numbers: torch.Tensor | None = None) -> Any:
        bags, rows = self.bags(features[0]), self.items(features[1])
        item, past = rows["item"].values(), rows["history"].values()
        if self.head is None:
            return [bags.values(), item, past]
        past = past.view(-1, example.HISTORY, example.WIDTH)
        pooled = bags.to_dict()
        return self.head(numbers, [pooled[name] for name in example.BAGS], item, past)


def sharded(head: example.Head | None, start: float) -> Any:
    model = Ranker(head, start)
    for collection in (model.bags, model.items):
        _apply_optimizer_in_backward(
            torch.optim.Adagrad, collection.parameters(), {"lr": 0.1, "eps": 1e-10}
        )
    fused = ParameterConstraints(compute_kernels=["fused"])
    planner = EmbeddingShardingPlanner(
        Topology(torch.distributed.get_world_size(), "cpu"),
        constraints=dict.fromkeys([*example.BAGS, "item"], fused),
    )
    plan = planner.collective_plan(model)
    return DistributedModelParallel(model, device=torch.device("cpu"), plan=plan)


def keyed(features: dict[str, Any]) -> tuple[Any, Any]:
    """The bags, and the items."""
    ends = {name: torch.tensor([len(features[name][0])]) for name in example.BAGS}
    bags = {name: (features[name][0], features[name][1].diff(append=ends[name])) for name in ends}
    lists = {name: features[name].view(len(features["item"]), -1) for name in ("item", "history")}
    items = {name: (x.ravel(), torch.full([len(x)], x.shape[1])) for name, x in lists.items()}
    return _joined(bags), _joined(items)


def _joined(features: dict[str, tuple[torch.Tensor, torch.Tensor]]) -> Any:
    values, lengths = map(torch.cat, zip(*features.values(), strict=True))
    return torchrec.KeyedJaggedTensor.from_lengths_sync(list(features), values, lengths)
