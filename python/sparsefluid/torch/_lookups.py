"""Looks any number of batches up in one run, as one node of PyTorch's graph."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import torch

from . import _programs
from ._batches import Batch, Gradient
from ._devices import as_torch, on_current_stream
from ._parameter import TableParameter


@dataclass(frozen=True)
class Request:
    table: TableParameter
    grows: bool
    batch: Batch
    finish: Callable[[torch.Tensor], torch.Tensor]  # From the rows or bags to the module's result.


def look_up(runner: _programs.Runner, requests: Sequence[Request]) -> list[torch.Tensor]:
    devices = {tensor.device for r in requests for tensor in (r.table, r.batch.keys)}
    if len(devices) > 1:
        raise ValueError(f"tables and keys must be on one device, but are on {devices}")
    found = _LookUp.apply(runner, requests, *(request.table for request in requests))
    return [r.finish(rows).to(r.table.dtype) for r, rows in zip(requests, found, strict=True)]


class _LookUp(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, runner: _programs.Runner, requests: Sequence[Request], *tables: TableParameter
    ) -> tuple[torch.Tensor, ...]:
        ctx.requests = requests
        ctx.set_materialize_grads(False)
        distinct = {id(r.table): r.table for r in requests}
        numbers = {key: number for number, key in enumerate(distinct)}
        # Activation checkpointing repeats a lookup in the backward pass, which is no new sighting.
        is_repeated = torch._C._current_graph_task_id() != -1
        program = _programs.lookups(
            tuple(table.spec for table in distinct.values()),
            tuple(
                (numbers[id(r.table)], r.grows and not is_repeated, r.batch.form) for r in requests
            ),
        )
        feeds = {name: v for i, r in enumerate(requests) for name, v in r.batch.feeds(i).items()}
        device, outputs = tables[0].device, [f"out{i}" for i in range(len(requests))]
        with on_current_stream(device):
            lent = [table.table for table in distinct.values()]
            return tuple(
                as_torch(out.values()) for out in runner.run(program, device, lent, feeds, outputs)
            )

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, *gradients: torch.Tensor | None) -> tuple[None, ...]:
        for request, rows in zip(ctx.requests, gradients, strict=True):
            if rows is not None and request.table.requires_grad:
                # A copy, since it must last until the step, and may be the caller's own tensor.
                kept = rows.clone(memory_format=torch.contiguous_format)
                request.table.accumulate(Gradient(request.batch, kept))
        return (None,) * (2 + len(gradients))
