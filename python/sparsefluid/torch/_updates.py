"""One optimizer step on any number of tables: all of them change, or none does."""

import itertools
import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from .. import _native
from .._runtime._process_group import ALONE
from . import _programs
from ._batches import variable_of
from ._devices import on_current_stream
from ._parameter import TableParameter


@dataclass(frozen=True)
class Update:
    table: TableParameter
    scalars: Mapping[str, float]
    attributes: Mapping[str, float]


def apply_updates(op: str, updates: Sequence[Update]) -> None:
    """A zeroed gradient counts as a step of the optimizer, as in PyTorch, and changes no more."""
    for update in updates:
        try:
            update.table.gradient.refuse_stale_edits()
        except RuntimeError as error:
            (update.table.group or ALONE).fail(error)

    runs = defaultdict(list)
    for update in sorted(updates, key=lambda update: update.table.group is None):
        gradient = update.table.gradient
        if gradient.spans_many_passes():
            gradient.merged()
        if not gradient.is_zeroed():
            runs[update.table.home, update.table.group].append(update)

    # A run checks its own updates before it makes any, but there is one for each device.
    unchecked = list(itertools.chain(*list(runs.values())[1:]))
    for (device, group), together in runs.items():
        try:
            while unchecked:
                _require_finite(unchecked.pop())
            if group:
                group.native.announce("\n".join(_described(op, update) for update in together))
            _run_or_explain(op, together, device)
        except Exception as error:
            (group or ALONE).fail(error)
        for update in together:
            update.table.has_failed_step = update.table.awaits_step = False
    for update in updates:
        update.table.updates[op] += 1


def _described(op: str, update: Update) -> str:
    """What the ranks must agree on, or a row would depend on which of them owns it."""
    spec, rate = update.table.spec, update.scalars["LearningRate"]
    new_rows = f"normal {spec.normal}" if spec.normal else f"uniform {spec.min, spec.max}"
    number = update.table.number
    return f"a step of {op} at the rate {rate:.6g} on table {number}, whose new rows are {new_rows}"


def _run_or_explain(op: str, updates: Sequence[Update], device: torch.device) -> None:
    try:
        _run(op, updates, device)
    except _native.Error as error:
        # The run knows the table only by a name of its own.
        if isinstance(error, _native.CollectiveError):
            raise
        if error.kind is _native.ErrorKind.NOT_FINITE:
            for update in updates:
                _require_finite(update)
        if error.kind is _native.ErrorKind.OVERFLOW:
            table = updates[int(error.variable.removeprefix("table"))].table
            problem = str(error).partition(f'"{error.variable}" ')[2].splitlines()[0]
            raise _refusal(error.kind, table, f"{problem}. No table has changed.") from None
        raise


def _require_finite(update: Update) -> None:
    if not math.isfinite(rate := update.scalars["LearningRate"]):
        problem = f"the learning rate, {rate}, is not finite, so no table has changed"
        raise _error_of(_native.ErrorKind.NOT_FINITE, problem) from None
    if not update.table.gradient.merged().rows.isfinite().all():
        source = " It may have come from any rank's batch." if update.table.group else ""
        problem = f"is not finite, so no table has changed.{source}"
        raise _refusal(_native.ErrorKind.NOT_FINITE, update.table, problem) from None


def _refusal(kind: _native.ErrorKind, table: TableParameter, problem: str) -> _native.Error:
    advice = "To skip the batch, call zero_grad()"
    return _error_of(kind, f"the gradient of {table!r} {problem} {advice}")


def _error_of(kind: _native.ErrorKind, message: str) -> _native.Error:
    error = _native.Error(message)
    error.kind = kind
    return error


def _run(op: str, updates: Sequence[Update], device: torch.device) -> None:
    forms, feeds = [], dict[str, Any]()
    with on_current_stream(device):
        for number, update in enumerate(updates):
            spec, parts = update.table.spec, tuple(update.table.gradient.parts)  # Threads may add.
            lookups = tuple(part.batch.form for part in parts)
            settings = tuple(update.scalars), tuple(update.attributes.items())
            forms.append(_programs.UpdateForm(spec.width, spec.dtype, lookups, *settings))
            for name, value in update.scalars.items():
                feeds[f"{name}{number}"] = np.full(1, value, spec.dtype)
            feeds[f"layouts{number}"] = np.array([part.batch.layout for part in parts], np.int64)
            for i, (batch, rows) in enumerate(parts):
                feeds[f"keys{number}.{i}"] = keys = variable_of(batch.keys)
                # A merged gradient has no slots, and its layout of 0 makes the update search.
                feeds[f"slots{number}.{i}"] = batch.slots or keys
                feeds[f"rows{number}.{i}"] = variable_of(rows)
                if batch.weights is not None:
                    feeds[f"weights{number}.{i}"] = variable_of(batch.weights)
        tables = [update.table.table for update in updates]
        updates[0].table.runner.run(_programs.updates(op, tuple(forms)), device, tables, feeds)
