"""The small programs behind the modules and optimizers, and how they are run."""

import functools
import itertools
import threading
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import torch

from .. import _native
from .._graph._program import Program
from .._types import VarType
from ._batches import Form, Pooling
from ._devices import place_of
from ._storage import Spec


class LookupForm(NamedTuple):
    """What a program must know about one lookup."""

    table: int  # Its number in the program.
    grows: bool
    batch: Form


class UpdateForm(NamedTuple):
    """What a program must know about one table's update."""

    spec: Spec
    lookups: tuple[Form, ...]
    scalars: tuple[str, ...]
    attributes: tuple[tuple[str, float], ...]


class Runner(threading.local):
    """Runs programs on tables that it does not keep. Each thread has its own executor."""

    def __init__(self, ends_steps: bool, group: _native.ProcessGroup | None = None) -> None:
        """With a group, each run is a collective, which updates on all its ranks or on none."""
        self._ends_steps, self._scope = ends_steps, _native.Scope()
        if group is not None:
            _native.share_scope(self._scope, group)
        self._executors: dict[torch.device, _native.Executor] = {}

    def __reduce__(self) -> tuple[type["Runner"], tuple[bool]]:
        return Runner, (self._ends_steps,)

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
            self._executors[device] = _native.Executor(place_of(device), self._ends_steps)
        try:
            for variable, table in zip(lent, tables, strict=True):
                variable.become(table)
            return self._executors[device].run(program._native, self._scope, feeds, fetches, False)
        finally:
            for variable in lent:
                variable.become(_native.Variable())


@functools.lru_cache(maxsize=1024)
def lookups(specs: tuple[Spec, ...], forms: tuple[LookupForm, ...]) -> Program:
    """Fused ops, since only those give slots. A table's lookups share one while they are alike."""
    program = _with_tables(specs)
    for table, spec in enumerate(specs):
        its = [(i, lookup) for i, lookup in enumerate(forms) if lookup.table == table]
        for (grows, padding), alike in itertools.groupby(
            its, lambda numbered: (numbered[1].grows, numbered[1].batch.padding)
        ):
            batches = {i: lookup.batch for i, lookup in alike}
            arguments = {
                **{"W": f"table{table}", "is_test": not grows},
                **{"padding_idx": padding, "literal_padding": padding is not None},
                **{"min": spec.min, "max": spec.max, "seed": spec.seed},
                **{"drops_final_one": [1] * len(batches), "pad_values": [0.0] * len(batches)},
                **{
                    slot: [f"{slot.lower()}{i}" for i in batches]
                    for slot in ("Out", "Rows", "Slots")
                },
                **_declare_batches(program, batches, spec, with_offsets=True),
            }
            program._append("fused_lookup_sparse_table", arguments)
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
    block.create_var(f"layouts{table}", [len(forms)], "int64")
    for i, form in forms.items():
        block.create_var(f"slots{i}", [-1, 1], "int64", int(form.pooling != Pooling.NONE))
        block.create_var(f"gradient{i}", [-1, spec.width], spec.dtype)
    arguments = {
        **{"Param": f"table{table}", "ParamOut": f"table{table}", "Layouts": f"layouts{table}"},
        **{name: f"{name}{table}" for name in update.scalars},
        **_declare_batches(program, forms, spec, with_offsets=False),
        "Slots": [f"slots{i}" for i in forms],
        "Grads": [f"gradient{i}" for i in forms],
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


def _declare_batches(
    program: Program, forms: Mapping[int, Form], spec: Spec, with_offsets: bool
) -> dict[str, Any]:
    """Returns what fused lookups and updates both take of the batches with those numbers."""
    block = program.global_block()
    weighted = {i: at for at, i in enumerate(i for i in forms if forms[i].is_weighted)}
    for i, form in forms.items():
        block.create_var(
            f"keys{i}", [-1, 1], "int64", int(with_offsets and form.pooling != Pooling.NONE)
        )
    for i in weighted:
        block.create_var(f"weights{i}", [-1, 1], spec.dtype)
    return {
        "Ids": [f"keys{i}" for i in forms],
        "Weights": [f"weights{i}" for i in weighted],
        "weights_at": [weighted.get(i, -1) for i in forms],
        "pooling": [int(form.pooling) for form in forms.values()],
    }
