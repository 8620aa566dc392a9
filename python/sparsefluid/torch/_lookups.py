"""Looks any number of batches up in one run, as one node of PyTorch's graph."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import torch

from .. import _native
from . import _programs
from ._batches import Batch, FoundSlots, Gradient
from ._devices import as_torch, copy_of, on_current_stream
from ._parameter import TableParameter
from ._recomputation import Regions, refuse_unknown_repeat


@dataclass
class Request:
    table: TableParameter
    grows: bool
    batch: Batch
    finish: Callable[[torch.Tensor], torch.Tensor]  # From the rows or bags to the module's result.
    feature: int = 0  # Its number in its collection.
    masks_missing: bool = False  # Whether the lookup makes padding of the keys that have no row.
    found: FoundSlots | None = None

    def result_from(self, rows: torch.Tensor) -> torch.Tensor:
        result = self.finish(rows)
        return result.to(self.table.dtype) if self.table.spec.stored_as else result

    def can_keep_slots(self) -> bool:
        """Whether every key that is to take a gradient has a slot after the lookup."""
        return self.grows or self.masks_missing

    def may_miss_keys_that_come_later(self) -> bool:
        return (self.table.spec.min_count > 1 or not self.grows) and self.table.requires_grad


def look_up(runner: _programs.Runner, requests: Sequence[Request]) -> list[torch.Tensor]:
    """A key that reads as zeros here takes no gradient, and reads so again if this is repeated."""
    device = device_of(requests)
    uncertain = [(r, r.batch) for r in requests if r.may_miss_keys_that_come_later()]
    regions = Regions() if uncertain else None
    is_repeated = torch._C._current_graph_task_id() != -1
    if is_repeated:
        for request in requests:
            request.grows = False  # It does not count for `min_count`.
    for request, asked in uncertain:
        assert regions
        if found := regions.found_before(asked):
            request.batch, request.grows = found, False
            continue
        request.masks_missing = torch.is_grad_enabled() or regions.will_repeat()
        if is_repeated and request.table.spec.min_count > 1:
            refuse_unknown_repeat()
    outputs = _LookUp.apply(runner, requests, device, *(r.table for r in requests))
    for request, asked in uncertain:
        assert regions
        regions.record(asked, request.batch)
    return [r.result_from(rows) for r, rows in zip(requests, outputs, strict=True)]


def device_of(requests: Sequence[Request]) -> torch.device:
    devices = {device for r in requests for device in (r.table.home, r.batch.keys.device)}
    if len(devices) > 1:
        raise ValueError(f"tables and keys must be on one device, but are on {devices}")
    return devices.pop()


class _LookUp(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any,
        runner: _programs.Runner,
        requests: Sequence[Request],
        device: torch.device,
        *tables: TableParameter,
    ) -> tuple[torch.Tensor, ...]:
        ctx.requests = requests
        ctx.set_materialize_grads(False)
        distinct = {id(table): table for table in tables}
        numbers = {key: number for number, key in enumerate(distinct)}
        program = _programs.lookups(
            tuple(table.spec for table in distinct.values()),
            tuple(
                _programs.LookupForm(numbers[id(r.table)], r.grows, r.batch.form) for r in requests
            ),
        )
        kept = {f"slots{i}": r for i, r in enumerate(requests) if r.can_keep_slots()}
        fetches = [*(f"out{i}" for i in range(len(requests))), *kept]
        with on_current_stream(device):
            feeds = {n: v for i, r in enumerate(requests) for n, v in r.batch.feeds(i).items()}
            lent = [table.table for table in distinct.values()]
            # Read before the lookup, since a stale layout only causes a second search.
            layouts = [_native.layout_of(table) for table in lent]
            fetched = runner.run(program, device, lent, feeds, fetches)
            for request, slots in zip(kept.values(), fetched[len(requests) :], strict=True):
                request.found = FoundSlots(slots, layouts[numbers[id(request.table)]])
                if request.masks_missing:
                    is_missing = as_torch(slots.values()).view(-1) < 0
                    request.batch = request.batch.padded_where(is_missing)
            return tuple(as_torch(rows.values()) for rows in fetched[: len(requests)])

    @staticmethod
    @torch.compiler.disable
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, *gradients: torch.Tensor | None) -> tuple[None, ...]:
        for request, rows, (leaf, _) in zip(
            ctx.requests, gradients, ctx.next_functions, strict=True
        ):
            if rows is not None and request.table.requires_grad and accumulates_into(leaf):
                # A copy, since it must last until the step, and may be the caller's own tensor.
                kept = Gradient(request.batch, copy_of(rows), request.found)
                request.table.accumulate(
                    kept.computed_in(request.table.spec.computed_in),
                    torch._C._current_graph_task_id(),
                )
        return (None,) * (3 + len(gradients))


def accumulates_into(leaf: torch.autograd.graph.Node | None) -> bool:
    """Whether this backward pass would add to the `grad` of an ordinary parameter."""
    try:
        return leaf is not None and torch._C._will_engine_execute_node(leaf)
    except RuntimeError:  # Its answer for a parameter whose gradient `autograd.grad` is to return.
        raise RuntimeError(
            "torch.autograd.grad cannot return the gradient of a sparsefluid table. Ask it for "
            "dense_parameters(model) or for the looked-up rows, or call backward() and read "
            "weight.grad"
        ) from None
