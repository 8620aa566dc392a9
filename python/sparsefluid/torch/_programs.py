"""The small programs behind the modules and optimizers, and how they are run."""

import functools
import threading
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import torch

from .. import _native
from .._graph._program import Program
from .._types import VarType
from ._batches import Form, Pooling
from ._devices import on_current_stream, place_of
from ._storage import Spec


class UpdateForm(NamedTuple):
    """What a program must know about one table's update."""

    spec: Spec
    lookups: tuple[Form, ...]
    scalars: tuple[str, ...]
    attributes: tuple[tuple[str, float], ...]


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
def lookups(specs: tuple[Spec, ...], forms: tuple[tuple[int, bool, bool, Form], ...]) -> Program:
    """Each lookup has its table's number, and whether it may grow that and must give its slots."""
    program = _with_tables(specs)
    for i, (table, grows, gives_slots, form) in enumerate(forms):
        spec = specs[table]
        _declare_batch(program, i, form, spec)
        weights = f"weights{i}" if form.is_weighted else None
        lookup = (
            {"W": f"table{table}", "Ids": f"keys{i}", "Out": f"out{i}", "is_test": not grows}
            | {"padding_idx": form.padding, "literal_padding": form.padding is not None}
            | {"min": spec.min, "max": spec.max, "seed": spec.seed}
        )
        if gives_slots:  # Only the fused op does.
            lookup |= {"Rows": f"rows{i}", "Slots": f"slots{i}", "Weights": weights}
            lookup |= {"pooling": [int(form.pooling)], "weights_at": [0 if weights else -1]}
            lookup |= {"drops_final_one": [1], "pad_values": [0.0]}
            program._append("fused_lookup_sparse_table", lookup)
        elif form.pooling:
            program._append("lookup_sparse_table", lookup | {"Out": f"rows{i}"})
            pool = {"X": f"rows{i}", "Weights": weights, "Out": f"out{i}"}
            program._append("sequence_pool", pool | {"pooltype": form.pooling.name})
        else:
            program._append("lookup_sparse_table", lookup)
    return program


@functools.lru_cache(maxsize=256)
def updates(op: str, forms: tuple[UpdateForm, ...]) -> Program:
    """The lookups are numbered through all the tables."""
    program, first_lookup = _with_tables([form.spec for form in forms]), 0
    for table, form in enumerate(forms):
        _append_update(program, op, table, form, first_lookup)
        first_lookup += len(form.lookups)
    return program


def _append_update(
    program: Program, op: str, table: int, update: UpdateForm, first_lookup: int
) -> None:
    """The fused op itself, since the lookups that it would be fused with ran earlier."""
    block, spec = program.global_block(), update.spec
    forms = dict(enumerate(update.lookups, first_lookup))
    for name in update.scalars:
        block.create_var(f"{name}{table}", [1], spec.dtype)
    for i, form in forms.items():
        _declare_batch(program, i, form, spec)
        block.create_var(f"gradient{i}", [-1, spec.width], spec.dtype)
    keys = [f"keys{i}" for i in forms]
    weighted = {i: at for at, i in enumerate(i for i in forms if forms[i].is_weighted)}
    arguments = {
        **{"Param": f"table{table}", "ParamOut": f"table{table}"},
        **{"Ids": keys, "Slots": keys, "finds_slots": True},
        **{name: f"{name}{table}" for name in update.scalars},
        "Grads": [f"gradient{i}" for i in forms],
        "Weights": [f"weights{i}" for i in weighted],
        "weights_at": [weighted.get(i, -1) for i in forms],
        "pooling": [int(form.pooling) for form in update.lookups],
        "is_padded": [int(form.padding is not None) for form in update.lookups],
        "padding_ids": [form.padding or 0 for form in update.lookups],
    }
    program._append(f"fused_{op}", arguments | dict(update.attributes))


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
