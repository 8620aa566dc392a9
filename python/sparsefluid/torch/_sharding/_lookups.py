"""Looks batches up in sharded tables, as one node of PyTorch's graph."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch

from ... import _native
from .._devices import as_torch, borrowed, on_current_stream
from .._lookups import Request, accumulates_into, device_of
from .._recomputation import Regions, refuse_unknown_repeat
from ._routing import Router, groups_of, tallies_uses
from ._shards import Shards


class _Pulled(NamedTuple):
    lookups: _native.RoutedLookups
    reply: _native.Reply


def look_up_sharded(
    shards: Shards, router: Router, requests: Sequence[Request]
) -> list[torch.Tensor]:
    """Call it inside `shards.lookups`. Checkpointed code gets its earlier rows again, unsent."""
    device, groups, regions = device_of(requests), groups_of(requests), Regions()
    firsts = [requests[group[0]] for group in groups]
    pulled = [regions.found_before(first.batch) for first in firsts]
    if not all(pulled):
        if torch._C._current_graph_task_id() != -1:
            for request in requests:
                if request.table.spec.min_count > 1 and request.table.requires_grad:
                    refuse_unknown_repeat()
                request.grows = False  # A repeat does not count for `min_count`.
            groups = groups_of(requests)
            firsts = [requests[group[0]] for group in groups]
        routed = router.routes(requests, shards.size)
        trains = torch.is_grad_enabled() or regions.will_repeat()
        replies = shards.pull(
            [_asking(shards, *pair, trains) for pair in zip(firsts, routed, strict=True)]
        )
        pulled = list(map(_Pulled, routed, replies or []))
    for first, its in zip(firsts, pulled, strict=True):
        regions.record(first.batch, its)
    outputs = _LookUp.apply(shards, groups, pulled, device, *(first.table for first in firsts))
    return [r.result_from(rows) for r, rows in zip(requests, outputs, strict=True)]


def _asking(
    shards: Shards, request: Request, routed: _native.RoutedLookups, trains: bool
) -> _native.Request:
    return _native.Request(
        routed,
        request.table.table,
        shards.number_of(request.table),
        request.grows,
        request.feature if tallies_uses(request) else 0,
        trains and request.may_miss_keys_that_come_later(),
    )


class _LookUp(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any,
        shards: Shards,
        groups: list[list[int]],
        pulled: list[_Pulled],
        device: torch.device,
        *tables: torch.Tensor,
    ) -> tuple[torch.Tensor, ...]:
        ctx.set_materialize_grads(False)
        ctx.shards, ctx.groups, ctx.device, ctx.tables = shards, groups, device, tables
        ctx.pulled = [_Pulled(lookups, reply.without_rows()) for lookups, reply in pulled]
        outputs: dict[int, torch.Tensor] = {}
        with on_current_stream(device):
            for group, (lookups, reply) in zip(groups, pulled, strict=True):
                outputs.update(zip(group, map(as_torch, lookups.pool(reply)), strict=True))
        return tuple(outputs[i] for i in range(len(outputs)))

    @staticmethod
    @torch.compiler.disable
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, *gradients: torch.Tensor | None) -> tuple[None, ...]:
        with on_current_stream(ctx.device):
            for table, group, (lookups, reply), (leaf, _) in zip(
                ctx.tables, ctx.groups, ctx.pulled, ctx.next_functions, strict=True
            ):
                its = [None if (rows := gradients[i]) is None else borrowed(rows) for i in group]
                if any(its) and table.requires_grad and accumulates_into(leaf):
                    ctx.shards.add_gradient(table, lookups.gradient(its, reply))
        return (None,) * (4 + len(ctx.tables))
