"""Global hooks that notice uses which would train a table wrongly, or not at all."""

import weakref
from typing import Any

import torch
from torch.nn.modules.module import register_module_module_registration_hook
from torch.nn.parallel import DataParallel, DistributedDataParallel
from torch.optim.optimizer import register_optimizer_step_pre_hook
from torch.optim.swa_utils import AveragedModel

from ._optimizers import TableOptimizer
from ._parameter import (
    NEEDS_AN_OPTIMIZER,
    TableParameter,
    is_table,
    never_stepped,
    table_parameters,
)
from ._rowless import NOT_AVERAGED
from ._sharding._model import DistributedModelParallel
from ._warnings import warn

_SHARD_THEM = (
    "Wrap the whole model in sparsefluid.torch.DistributedModelParallel alone, which divides its "
    "tables among the processes"
)
_TOO_MANY_MISSED_STEPS = 100  # More than a GradScaler skips while it finds its scale.

_replicated_models: "weakref.WeakSet[DistributedDataParallel]" = weakref.WeakSet()


def install() -> None:
    register_module_module_registration_hook(_check_wrapper)
    register_optimizer_step_pre_hook(_check_step)


def _check_wrapper(parent: torch.nn.Module, name: str, child: torch.nn.Module | None) -> None:
    if not isinstance(parent, AveragedModel | DataParallel | DistributedDataParallel):
        return
    if isinstance(parent, DistributedModelParallel):
        return
    if child is None or not any(table.requires_grad for table in table_parameters(child)):
        if isinstance(parent, DistributedDataParallel):
            _replicated_models.add(parent)
    elif isinstance(parent, AveragedModel):
        warn(NOT_AVERAGED)
    else:
        raise RuntimeError(
            f"under {type(parent).__name__}, each replica of a sparsefluid table would learn other "
            f"rows. {_SHARD_THEM}"
        )


@torch.compiler.disable
def _check_step(optimizer: torch.optim.Optimizer, *_: Any) -> None:
    parameters = [p for group in optimizer.param_groups for p in group["params"]]
    if isinstance(optimizer, TableOptimizer):
        _warn_of_replicas(parameters)
    elif tables := [p for p in parameters if is_table(p) and p.requires_grad]:
        if _may_be_a_wrapper(optimizer) and all(table.has_optimizer for table in tables):
            return
        raise TypeError(
            f"{type(optimizer).__name__} cannot train a sparsefluid table. Give it "
            "sparsefluid.torch.dense_parameters(model), and give table_parameters(model) to one "
            "such as sparsefluid.torch.Adagrad"
        )
    else:
        _warn_of_idle_tables()


def _may_be_a_wrapper(optimizer: torch.optim.Optimizer) -> bool:
    """A wrapper lists the parameters of its optimizers, which are checked in their turn."""
    bases = set(type(optimizer).__mro__) - {torch.optim.Optimizer}
    return not any(base.__module__.startswith("torch.") for base in bases)


def _warn_of_replicas(tables: list[TableParameter]) -> None:
    """It cannot be an error, since the processes may mean to have different tables."""
    if not torch.distributed.is_available() or not torch.distributed.is_initialized():
        return
    is_replicated = _replicated_models or torch.distributed.get_world_size() > 1
    if is_replicated and any(table.gradient.parts and not table.group for table in tables):
        warn(
            "DistributedDataParallel and FSDP do not keep a sparsefluid table in step, so each "
            f"process trains its own, and they drift apart. {_SHARD_THEM}"
        )


def _warn_of_idle_tables() -> None:
    for reference in never_stepped.valuerefs():
        table = reference()
        if table is None or not table.gradient.parts or not table.requires_grad:
            continue
        table.steps_missed += 1
        if not table.has_optimizer or table.steps_missed >= _TOO_MANY_MISSED_STEPS:
            never_stepped.pop(id(table), None)
            warn(
                "a sparsefluid table has a gradient, but no optimizer steps it, so it does not "
                f"train. {NEEDS_AN_OPTIMIZER}"
            )
