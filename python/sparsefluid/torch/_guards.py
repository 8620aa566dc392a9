"""Global hooks that refuse uses which would train a table wrongly, or not at all."""

import hashlib
import weakref
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from torch.nn.modules.module import register_module_module_registration_hook
from torch.nn.parallel import DataParallel, DistributedDataParallel
from torch.optim.optimizer import register_optimizer_step_pre_hook
from torch.optim.swa_utils import AveragedModel

from .. import _native, core
from .._launchers import is_training_apart
from .._runtime._process_group import ProcessGroup
from ..distributed import _torch_transport
from ._optimizers import TableOptimizer
from ._parameter import (
    NEEDS_AN_OPTIMIZER,
    SHARD_THEM,
    TableParameter,
    is_table,
    never_stepped,
    table_parameters,
)
from ._rowless import NOT_AVERAGED
from ._sharding._model import DistributedModelParallel

_TOO_MANY_MISSED_STEPS = 100  # More than a GradScaler skips while it finds its scale.

# By `id`, the modules that have submodules. They tell which model a table belongs to.
_parents: "weakref.WeakValueDictionary[int, torch.nn.Module]" = weakref.WeakValueDictionary()
# For each optimizer, by a table's `id`: its latest backward pass, and the steps that it has missed.
_missed: "weakref.WeakKeyDictionary[Any, dict[int, tuple[int, int]]]" = weakref.WeakKeyDictionary()


def install() -> None:
    register_module_module_registration_hook(_check_wrapper)
    register_optimizer_step_pre_hook(_check_step)


def _check_wrapper(parent: torch.nn.Module, name: str, child: torch.nn.Module | None) -> None:
    _parents[id(parent)] = parent
    if not isinstance(parent, AveragedModel | DataParallel | DistributedDataParallel):
        return
    if child is None or isinstance(parent, DistributedModelParallel):
        return
    tables = list(table_parameters(child))
    if not any(table.requires_grad for table in tables):
        if tables and isinstance(parent, DistributedDataParallel) and not is_training_apart():
            _require_same_rows(tables, parent.process_group)
    elif isinstance(parent, AveragedModel):
        raise RuntimeError(NOT_AVERAGED)
    else:
        raise RuntimeError(
            f"under {type(parent).__name__}, each replica of a sparsefluid table would learn other "
            f"rows. {SHARD_THEM}"
        )


def _require_same_rows(tables: list[TableParameter], torch_group: Any) -> None:
    """DDP copies rank 0's parameters to the others, but it cannot copy a table."""
    if torch_group.size() == 1:
        return
    native = _native.ProcessGroup()
    native.join(_torch_transport.beside(torch_group))
    digests = [_digest_of(table) for table in tables if table.group is None]
    if any(theirs != digests for theirs in ProcessGroup(native).all_gather("wrapping", digests)):
        raise RuntimeError(
            "DistributedDataParallel cannot broadcast a sparsefluid table, and the processes' "
            f"frozen tables differ. Load the same rows in every process. Or: {SHARD_THEM}"
        )


def _digest_of(table: TableParameter) -> bytes:
    """Hashes the keys and their rows, in the order of the keys."""
    handle, digest = core.SelectedRows._of(table.table), hashlib.sha256()
    assert isinstance(handle, core.Table)
    keys = np.sort(table.table.rows().numpy())
    for some in np.array_split(keys, 1 + len(keys) // 65536):
        digest.update(some.tobytes() + handle.lookup(some).tobytes())
    return digest.digest()


@torch.compiler.disable
def _check_step(optimizer: torch.optim.Optimizer, *_: Any) -> None:
    if isinstance(optimizer, TableOptimizer):
        return
    parameters = [p for group in optimizer.param_groups for p in group["params"]]
    if tables := [p for p in parameters if is_table(p) and p.requires_grad]:
        if _may_be_a_wrapper(optimizer) and all(table.has_optimizer for table in tables):
            return
        raise TypeError(
            f"{type(optimizer).__name__} cannot train a sparsefluid table. Give it "
            "sparsefluid.torch.dense_parameters(model), and give table_parameters(model) to one "
            "such as sparsefluid.torch.Adagrad"
        )
    for table in _idle_tables():
        if _is_left_behind(table, optimizer, parameters):
            raise RuntimeError(
                "a sparsefluid table has a gradient, but no optimizer steps it, so it would not "
                f"train. {NEEDS_AN_OPTIMIZER}"
            )


def _may_be_a_wrapper(optimizer: torch.optim.Optimizer) -> bool:
    """A wrapper lists the parameters of its optimizers, which are checked in their turn."""
    bases = set(type(optimizer).__mro__) - {torch.optim.Optimizer}
    return not any(base.__module__.startswith("torch.") for base in bases)


def _idle_tables() -> Iterator[TableParameter]:
    for reference in never_stepped.valuerefs():
        if (table := reference()) is not None and table.gradient.exists and table.requires_grad:
            yield table


def _is_left_behind(table: TableParameter, optimizer: Any, parameters: list[torch.Tensor]) -> bool:
    """Returns whether the optimizer is training the rest of the table's model without it.

    The table may be of another model, with a gradient left over. That is ruled out if one module
    holds both, or if the table has gained a gradient between two of the optimizer's steps.
    """
    record = _missed.setdefault(optimizer, {})
    seen_pass, steps = record.get(id(table), (None, 0))
    if is_fresh := seen_pass != table.gradient.latest_pass:
        steps += 1
    if table.has_optimizer:
        is_behind = steps >= _TOO_MANY_MISSED_STEPS
    else:
        is_behind = steps > 1 or (is_fresh and _share_a_module(table, parameters))
    if not is_behind:
        record[id(table)] = table.gradient.latest_pass, steps
    return is_behind


def _share_a_module(table: TableParameter, parameters: list[torch.Tensor]) -> bool:
    stepped = set(map(id, parameters))
    for reference in _parents.valuerefs():
        own = set() if (module := reference()) is None else set(map(id, module.parameters()))
        if id(table) in own and not stepped.isdisjoint(own):
            return True
    return False
