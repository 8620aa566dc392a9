"""FBGEMM's table-batched embedding on the CPU, with its fused optimizer."""

from typing import Any

import torch
from fbgemm_gpu import split_table_batched_embeddings_ops_training as tbe
from fbgemm_gpu.split_embedding_configs import EmbOptimType
from fbgemm_gpu.split_table_batched_embeddings_ops_common import BoundsCheckMode, EmbeddingLocation

from ..cells import RATE, Cell
from ..timing import Contender
from .torch_peer import from_step, tensors


def contender(workload: str, cell: Cell) -> Contender:
    module = tbe.SplitTableBatchedEmbeddingBagsCodegen(
        [(cell.rows, cell.width, EmbeddingLocation.HOST, tbe.ComputeDevice.CPU)],
        optimizer=EmbOptimType.EXACT_ADAGRAD if workload == "train" else EmbOptimType.EXACT_SGD,
        learning_rate=RATE,
        eps=1e-6,
        stochastic_rounding=False,
        bounds_check_mode=BoundsCheckMode.NONE,
    )
    module.split_embedding_weights()[0].copy_(cell.table())
    offsets, *ids = tensors(cell, [cell.offsets, *cell.ids])
    gradients = cell.gradients(pooled=True)

    def step(i: int) -> list[Any]:
        with torch.set_grad_enabled(workload == "train"):
            out = module(ids[i], offsets)
        if workload == "train":
            out.backward(gradients[i])
        return [out]

    return from_step(step)


def of_many_tables(
    tables: list[Any], ids: list[Any], offsets: Any, gradients: list[Any], epsilon: float
) -> Contender:
    """One module for all the tables, with row-wise Adagrad. Each set of ids has them in turn."""
    module = tbe.SplitTableBatchedEmbeddingBagsCodegen(
        [(*rows.shape, EmbeddingLocation.HOST, tbe.ComputeDevice.CPU) for rows in tables],
        optimizer=EmbOptimType.EXACT_ROWWISE_ADAGRAD,
        learning_rate=RATE,
        eps=epsilon,
        stochastic_rounding=False,
        bounds_check_mode=BoundsCheckMode.NONE,
    )
    for weights, rows in zip(module.split_embedding_weights(), tables, strict=True):
        weights.copy_(rows)

    def step(i: int) -> list[Any]:
        out = module(ids[i], offsets)
        out.backward(gradients[i])
        return [out]

    return from_step(step)
