"""Looks any number of batches up in a set of tables, as one node of PyTorch's graph."""

from collections.abc import Callable, Sequence
from typing import Any

import torch

from ._devices import as_torch, on_current_stream, one_device
from ._parameter import is_table
from ._recomputation import Regions, is_in_backward, refuse_unknown_repeat
from ._table_set import WHOLE_TABLES, Call, Request, TableSet, set_of


def look_up(
    tables: TableSet, caller: torch.nn.Module, requests: Sequence[Request]
) -> list[torch.Tensor]:
    """A key that reads as zeros here takes no gradient, and reads so again if this is repeated.

    Call it inside `tables.lookups()`.
    """
    if not requests:
        return []
    device = _device_of(requests)

    def fetch(will_repeat: bool) -> list[Call]:
        trains, is_repeated = will_repeat or torch.is_grad_enabled(), is_in_backward()
        for request in requests:
            if is_repeated and request.table.spec.min_count > 1 and request.table.requires_grad:
                refuse_unknown_repeat()
            request.grows &= not is_repeated
            request.masks_missing = trains and request.may_miss_keys_that_come_later()
        return tables.fetch(caller, requests)

    can_repeat = all(map(tables.can_repeat, requests))
    calls = fetch(will_repeat=False) if can_repeat else Regions().recall(requests, fetch)
    outputs = _LookUp.apply(tables, calls, device, *(call.table for call in calls))
    rows = dict(zip((feature for call in calls for feature in call.batches), outputs, strict=True))
    return [request.result_from(rows[request.feature]) for request in requests]


def prefetch(
    weights: Sequence[object], caller: torch.nn.Module, make: Callable[[], Sequence[Request]]
) -> None:
    """`weights` are all the tables that the caller could look up, and `make` checks its input."""
    tables = set_of(weights)
    if tables is WHOLE_TABLES and not any(is_table(t) and t.spec.memory_limit for t in weights):
        return
    try:
        requests = make()
        _device_of(requests)
    except (KeyError, TypeError, ValueError):
        return  # The call itself will raise, and can tell the other ranks.
    if requests:
        tables.prefetch(caller, requests)


def _device_of(requests: Sequence[Request]) -> torch.device:
    devices = (device for r in requests for device in (r.table.home, r.batch.keys.device))
    return one_device(devices, "tables and keys")


class _LookUp(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, tables: TableSet, calls: list[Call], device: torch.device, *_: torch.Tensor
    ) -> tuple[torch.Tensor, ...]:
        ctx.set_materialize_grads(False)
        with on_current_stream(device):
            results = tuple(map(as_torch, tables.read(calls)))
        ctx.tables, ctx.calls = tables, [call.without_rows() for call in calls]
        return results

    @staticmethod
    @torch.compiler.disable
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, *gradients: torch.Tensor | None) -> tuple[None, ...]:
        remaining = iter(gradients)
        for call, (leaf, _) in zip(ctx.calls, ctx.next_functions, strict=True):
            own = [next(remaining) for _ in call.batches]
            is_used = any(rows is not None for rows in own)
            if is_used and call.table.requires_grad and _accumulates_into(leaf):
                ctx.tables.add_gradients(call, own)
        return (None,) * (3 + len(ctx.calls))


def _accumulates_into(leaf: torch.autograd.graph.Node | None) -> bool:
    """Whether this backward pass would add to the `grad` of an ordinary parameter."""
    try:
        return leaf is not None and torch._C._will_engine_execute_node(leaf)
    except RuntimeError:  # Its answer for a parameter whose gradient `autograd.grad` is to return.
        raise RuntimeError(
            "torch.autograd.grad cannot return the gradient of a sparsefluid table. Ask it for "
            "dense_parameters(model) or for the looked-up rows, or call backward() and read "
            "weight.grad"
        ) from None
