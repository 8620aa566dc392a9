"""The small programs behind the modules and optimizers, and how they are run."""

import functools
import threading
from collections.abc import Mapping, Sequence
from typing import Any

import torch

from .. import _native
from .._program import Program
from .._types import VarType
from ._batches import Form, Pooling
from ._devices import on_current_stream, place_of
from ._storage import Spec

Attributes = tuple[tuple[str, float], ...]


class Runner(threading.local):
    """Runs programs on tables that it does not keep. Each thread has its own executor."""

    def __init__(self, ends_steps: bool) -> None:
        self._ends_steps, self._scope = ends_steps, _native.Scope()
        self._executors: dict[torch.device, _native.Executor] = {}

    def __reduce__(self) -> tuple[type["Runner"], tuple[bool]]:
        return Runner, (self._ends_steps,)

    def run(
        self,
        program: Program,
        device: torch.device,
        tables: Sequence[_native.Variable],
        feeds: Mapping[str, Any],
        fetches: Sequence[str] = (),
    ) -> list[_native.Variable]:
        lent = [self._scope.var(f"table{i}") for i in range(len(tables))]
        with on_current_stream(device):
            if device not in self._executors:
                self._executors[device] = _native.Executor(place_of(device), self._ends_steps)
            try:
                for variable, table in zip(lent, tables, strict=True):
                    variable.become(table)
                executor = self._executors[device]
                return executor.run(program._native, self._scope, dict(feeds), fetches, False)
            finally:
                for variable in lent:
                    variable.become(_native.Variable())


@functools.lru_cache(maxsize=1024)
def lookups(specs: tuple[Spec, ...], forms: tuple[tuple[int, bool, Form], ...]) -> Program:
    """Each lookup comes with its table's number, and with whether it may grow that."""
    program = _with_tables(specs)
    for i, (table, grows, form) in enumerate(forms):
        spec = specs[table]
        _declare_batch(program, i, form, spec)
        rows = f"rows{i}" if form.pooling else f"out{i}"
        program._append(
            "lookup_sparse_table",
            {"W": f"table{table}", "Ids": f"keys{i}", "Out": rows, "is_test": not grows}
            | {"padding_idx": form.padding, "literal_padding": form.padding is not None}
            | {"min": spec.min, "max": spec.max, "seed": spec.seed},
        )
        if form.pooling:
            weights = f"weights{i}" if form.is_weighted else None
            pool = {"X": rows, "Weights": weights, "Out": f"out{i}", "pooltype": form.pooling.name}
            program._append("sequence_pool", pool)
    return program


@functools.lru_cache(maxsize=1024)
def update(
    spec: Spec, forms: tuple[Form, ...], op: str, scalars: tuple[str, ...], attributes: Attributes
) -> Program:
    """The fused op itself, since the lookups that it would be fused with ran earlier."""
    program = _with_tables([spec])
    block, weighted = program.global_block(), [i for i, f in enumerate(forms) if f.is_weighted]
    for name in scalars:
        block.create_var(name, [1], spec.dtype)
    for i, form in enumerate(forms):
        _declare_batch(program, i, form, spec)
        block.create_var(f"gradient{i}", [-1, spec.width], spec.dtype)
    keys = [f"keys{i}" for i in range(len(forms))]
    arguments = {
        **{
            "Param": "table0",
            "ParamOut": "table0",
            "Ids": keys,
            "Slots": keys,
            "finds_slots": True,
        },
        **{name: name for name in scalars},
        "Grads": [f"gradient{i}" for i in range(len(forms))],
        "Weights": [f"weights{i}" for i in weighted],
        "weights_at": [weighted.index(i) if i in weighted else -1 for i in range(len(forms))],
        "pooling": [int(form.pooling) for form in forms],
        "is_padded": [int(form.padding is not None) for form in forms],
        "padding_ids": [form.padding or 0 for form in forms],
    }
    program._append(f"fused_{op}", arguments | dict(attributes))
    return program


@functools.lru_cache(maxsize=64)
def merge(width: int, dtype: str) -> Program:
    program = Program()
    program.global_block().create_var("rows", [0, width], dtype, type=VarType.SELECTED_ROWS)
    program._append("merge_selected_rows", {"X": "rows", "Out": "merged"})
    return program


def _with_tables(specs: Sequence[Spec]) -> Program:
    program = Program()
    for i, spec in enumerate(specs):
        program.global_block().create_var(
            f"table{i}", [0, spec.width], spec.dtype, type=VarType.SELECTED_ROWS, persistable=True
        )
    return program


def _declare_batch(program: Program, number: int, form: Form, spec: Spec) -> None:
    block = program.global_block()
    block.create_var(f"keys{number}", [-1, 1], "int64", int(form.pooling != Pooling.NONE))
    if form.is_weighted:
        block.create_var(f"weights{number}", [-1, 1], spec.dtype)
