"""Refuses two uses that would otherwise train a table wrongly, or not at all."""

from typing import Any

import torch
from torch.nn.modules.module import register_module_module_registration_hook
from torch.nn.parallel import DataParallel, DistributedDataParallel
from torch.optim.optimizer import register_optimizer_step_pre_hook

from ._optimizers import TableOptimizer
from ._parameter import TableParameter, table_parameters


def install() -> None:
    register_module_module_registration_hook(_refuse_replicas)
    register_optimizer_step_pre_hook(_refuse_other_optimizers)


def _refuse_replicas(parent: torch.nn.Module, name: str, child: torch.nn.Module | None) -> None:
    if not isinstance(parent, DataParallel | DistributedDataParallel) or child is None:
        return
    if any(table.requires_grad for table in table_parameters(child)):
        raise RuntimeError(
            f"under {type(parent).__name__}, each replica of a sparsefluid table would learn other "
            "rows. Train in one process, or build the model from sparsefluid.layers and use "
            "sparsefluid.distributed, which divides tables among processes"
        )


@torch.compiler.disable
def _refuse_other_optimizers(optimizer: torch.optim.Optimizer, *_: Any) -> None:
    parameters = (p for group in optimizer.param_groups for p in group["params"])
    if not isinstance(optimizer, TableOptimizer) and any(
        type(parameter) is TableParameter and parameter.requires_grad for parameter in parameters
    ):
        raise TypeError(
            f"{type(optimizer).__name__} cannot train a sparsefluid table. Give it "
            "sparsefluid.torch.dense_parameters(model), and give table_parameters(model) to one "
            "such as sparsefluid.torch.Adagrad"
        )
