"""The `train` workload through our PyTorch module, which is a growing table with all the keys."""

import torch

import sparsefluid.torch

from .cells import RATE, Cell, keys_of
from .peers.torch_peer import from_step, tensors
from .timing import Contender


def contender(cell: Cell) -> Contender:
    every_key = keys_of(torch.arange(cell.rows).numpy())
    module = sparsefluid.torch.EmbeddingBag.from_pretrained(
        cell.table(), freeze=False, keys=every_key, mode="sum"
    )
    optimizer = sparsefluid.torch.Adagrad(module.parameters(), RATE, eps=1e-6)
    starts, *keys = tensors(cell, [cell.offsets[:-1], *map(keys_of, cell.ids)])
    gradients = cell.gradients(pooled=True)

    def step(i: int) -> list[torch.Tensor]:
        optimizer.zero_grad()
        out = module(keys[i], starts)
        out.backward(gradients[i])
        optimizer.step()
        return [out]

    return from_step(step)
