"""A sharded table's `weight.grad`: this rank's rows, which PyTorch's own checks see as the whole.

Whatever the user's code does with it stays on this rank. Only `clip_grad_norm_` and `GradScaler`,
which every rank calls, reach the others.
"""

import functools
import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from types import SimpleNamespace
from typing import Any

import numpy as np
import torch
from torch.utils import _foreach_utils

from ..._native import TableGradient
from ..._runtime._process_group import ProcessGroup
from .._callers import callers_in, unknown_release

_NORMS = {"norm", "linalg_norm", "linalg_vector_norm", "_foreach_norm"}
_SCALINGS = {"mul_", "div_", "__imul__", "__itruediv__", "_foreach_mul_", "_foreach_div_"}
_PARTIAL_NORM = (
    "the norm of a sharded table's weight.grad covers only this rank's rows, so clipping by it "
    "would make the ranks' weights drift apart. Use torch.nn.utils.clip_grad_norm_, which covers "
    "all ranks. If the norm is only for a log, take it after scaling, or of module.sparse_grad()"
)


class ShardedGradient(torch.Tensor):
    _group: ProcessGroup
    _source: TableGradient

    @staticmethod
    def of(rows: torch.Tensor, source: TableGradient, group: ProcessGroup) -> torch.Tensor:
        self = rows.as_subclass(ShardedGradient)
        self._source, self._group = source, group
        return self

    @classmethod
    def __torch_function__(
        cls,
        func: Callable[..., Any],
        types: Iterable[type],
        args: tuple[Any, ...] = (),
        kwargs: Mapping[str, Any] | None = None,
    ) -> Any:
        with torch._C.DisableTorchFunctionSubclass():
            subjects = args[0] if args and isinstance(args[0], list | tuple) else args[:1]
            shards = [x for x in subjects if isinstance(x, ShardedGradient)]
            name = func.__name__
            has_partial_norm = any(shard._source.has_partial_norm for shard in shards)
            if has_partial_norm and name in _SCALINGS and not _is_clipping():
                raise RuntimeError(_PARTIAL_NORM)
            result = func(*args, **(kwargs or {}))
            if not shards:
                return result
            if name == "detach" or func == torch.Tensor.data.__get__:
                return cls.of(result, shards[0]._source, shards[0]._group)
            if name == "_amp_foreach_non_finite_check_and_unscale_":
                _find_on_any_rank(args[1], shards)
            elif name in _NORMS and _is_clipping():
                _join_norms(subjects, result, float(args[1]))
            elif name in _NORMS:
                for shard in shards:
                    shard._source.has_partial_norm = shard._group.size > 1
            return result

    def __reduce_ex__(self, protocol: Any) -> Any:
        return self.clone().__reduce_ex__(protocol)

    def __deepcopy__(self, memo: dict[int, Any]) -> torch.Tensor:
        return self.clone()


# So that clipping asks for all the norms in one call, which is then one collective.
_foreach_utils._foreach_supported_types.append(ShardedGradient)


@functools.cache
def require_known_pytorch() -> None:
    """Checks that clipping and `GradScaler` reach the other ranks, on a job that only counts calls.

    Both are recognized by private names. If those changed, each rank would silently use its shard.
    """
    calls: list[str] = []
    job: Any = SimpleNamespace(rank=0, size=1, announce=calls.append)
    source: Any = SimpleNamespace(has_partial_norm=False)
    table = torch.ones(1, 1, device="cpu", dtype=torch.float32, requires_grad=True)
    table.grad = ShardedGradient.of(torch.ones_like(table), source, ProcessGroup(job))
    torch.nn.utils.clip_grad_norm_([table], 1.0)
    scaler = torch.amp.GradScaler("cpu")
    scaler.scale(torch.ones((), device="cpu"))
    scaler.unscale_(SimpleNamespace(param_groups=[{"params": [table]}]))
    if len(calls) != 2:
        raise unknown_release("clip or scale a sharded gradient", "Upgrade sparsefluid")


def _is_clipping() -> bool:
    return bool(callers_in("torch.nn.utils.clip_grad"))


def _find_on_any_rank(found: torch.Tensor, shards: Sequence[ShardedGradient]) -> None:
    """Sets `found` if any rank has, and tells each table whether its own gradient was the cause."""
    group, is_found_here = shards[0]._group, bool(found.item())
    own = [is_found_here and not shard.isfinite().all() for shard in shards]
    group.native.announce("GradScaler's check of a table's gradient")
    is_found, *have_diverged = group.sum(np.array([is_found_here, *own], float)) > 0
    found.fill_(float(is_found))
    for shard, has_diverged in zip(shards, have_diverged, strict=True):
        shard._source.diverged_on_some_rank = bool(has_diverged)


def _join_norms(tensors: Sequence[torch.Tensor], norms: Any, order: float) -> None:
    """Makes each shard's norm that of the whole table, in place."""
    pairs = zip(tensors, [norms] if torch.is_tensor(norms) else norms, strict=True)
    own = [(x._group, norm) for x, norm in pairs if isinstance(x, ShardedGradient)]
    for group in dict.fromkeys(group for group, _ in own):
        its = [norm for of, norm in own if of is group]
        group.native.announce("the norm of a table's gradient, as for clipping")
        parts = torch.stack(its).double().numpy(force=True)
        if math.isinf(order):
            whole = (np.max if order > 0 else np.min)(group.all_gather("clipping", parts), axis=0)
        else:
            power = order or 1  # The norm of order 0 is a count.
            whole = group.sum(parts**power) ** (1 / power)
        for norm, value in zip(its, whole.tolist(), strict=True):
            norm.fill_(value if not value > torch.finfo(norm.dtype).max else math.inf)
