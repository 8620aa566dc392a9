"""The small programs behind gradients and optimizers, and how they are run."""

import functools
import threading
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch

from .. import _native
from .._graph._program import Block, Program
from .._types import VarType
from ._batches import Form, Pooling
from ._devices import place_of


class UpdateForm(NamedTuple):
    """What a program must know about one table's update."""

    width: int
    dtype: str
    lookups: tuple[Form, ...]
    scalars: tuple[str, ...]
    attributes: tuple[tuple[str, float], ...]


class Runner(threading.local):
    """Runs programs on tables that it does not keep. Each thread has its own executor."""

    def __init__(self, group: _native.ProcessGroup | None = None) -> None:
        """With a group, each run is a collective, which updates on all its ranks or on none."""
        self._scope = _native.Scope()
        if group is not None:
            _native.share_scope(self._scope, group)
        self._executors: dict[torch.device, _native.Executor] = {}

    def run(
        self,
        program: Program,
        device: torch.device,
        tables: Sequence[_native.Variable],
        feeds: dict[str, Any],
        fetches: Sequence[str] = (),
    ) -> list[_native.Variable]:
        """Call it under `on_current_stream`."""
        lent = [self._scope.var(f"table{i}") for i in range(len(tables))]
        if device not in self._executors:
            self._executors[device] = _native.Executor(place_of(device))
        try:
            for variable, table in zip(lent, tables, strict=True):
                variable.become(table)
            return self._executors[device].run(program._native, self._scope, feeds, fetches, False)
        finally:
            for variable in lent:
                variable.become(_native.Variable())


@functools.lru_cache(maxsize=256)
def updates(op: str, forms: tuple[UpdateForm, ...]) -> Program:
    """A variable's name ends with its table's number, and then that of its lookup if it has one."""
    program = Program()
    for table, form in enumerate(forms):
        arguments = _declare_update(program.global_block(), table, form)
        # The fused op itself, since the lookups that it would be fused with were made earlier.
        program._append(f"fused_{op}", arguments | dict(form.attributes))
    return program


def _declare_update(block: Block, table: int, form: UpdateForm) -> dict[str, Any]:
    """Returns the arguments that every fused update takes."""
    width, dtype, lookups = form.width, form.dtype, form.lookups

    def declare(name: str, *description: Any, **options: Any) -> str:
        return block.create_var(name, *description, **options).name

    rows = declare(f"table{table}", [0, width], dtype, type=VarType.SELECTED_ROWS, persistable=True)
    weighted = [i for i, lookup in enumerate(lookups) if lookup.is_weighted]
    return {name: declare(f"{name}{table}", [1], dtype) for name in form.scalars} | {
        "Param": rows,
        "ParamOut": rows,
        "Layouts": declare(f"layouts{table}", [len(lookups)], "int64"),
        "Ids": [declare(f"keys{table}.{i}", [-1, 1], "int64") for i in range(len(lookups))],
        "Slots": [
            declare(f"slots{table}.{i}", [-1, 1], "int64", int(lookup.pooling != Pooling.NONE))
            for i, lookup in enumerate(lookups)
        ],
        "Grads": [declare(f"rows{table}.{i}", [-1, width], dtype) for i in range(len(lookups))],
        "Weights": [declare(f"weights{table}.{i}", [-1, 1], dtype) for i in weighted],
        "weights_at": [weighted.index(i) if i in weighted else -1 for i in range(len(lookups))],
        "pooling": [int(lookup.pooling) for lookup in lookups],
        "is_padded": [int(lookup.padding is not None) for lookup in lookups],
        "padding_ids": [lookup.padding or 0 for lookup in lookups],
    }


@functools.lru_cache(maxsize=64)
def merge(width: int, dtype: str) -> Program:
    program = Program()
    program.global_block().create_var("rows", [0, width], dtype, type=VarType.SELECTED_ROWS)
    program._append("merge_selected_rows", {"X": "rows", "Out": "merged"})
    return program
