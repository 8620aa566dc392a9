"""Adds a program's ops to a graph, by one rule for each op."""

from collections.abc import Mapping, Sequence

import numpy as np

from .. import _native
from .._graph._program import Program
from ..core import Scope
from ._graph import Graph, Value
from ._ragged import Level, Ragged
from ._rules import RULES
from ._rules._call import Call, Held, Result
from ._tables import KeyedTable

_TENSOR = _native.VarKind.LOD_TENSOR


class Translation:
    """One program, set for test, whose weights are in that scope."""

    def __init__(self, graph: Graph, program: Program, scope: Scope) -> None:
        self._graph, self._scope = graph, scope
        self._program = program._native.for_test()
        # The ops are appended again, since a file's shapes and LoD levels may be wrong.
        self._inferred = _native.Program()
        self._held: dict[str, Held] = {}

    def input(self, name: str) -> Value | Ragged:
        """Adds the inputs that stand for a feed."""
        var = self._program.var(name)
        if var.kind != _TENSOR:
            raise _native.Error(f'"{name}" is a SelectedRows, which ONNX cannot take as an input')
        rows = self._graph.input(name, var.dtype, _shape_of(var))
        offsets = [self._graph.input(it, np.int64, [None]) for it in _offset_names(var)]
        return Ragged(rows, tuple(map(Level, offsets))) if offsets else rows

    def output(self, name: str, value: Value | Ragged) -> None:
        """Adds the outputs that stand for a target that `run` has returned."""
        var = self._inferred.var(name)
        ragged = value if isinstance(value, Ragged) else Ragged(value, ())
        self._graph.output(name, ragged.rows, _shape_of(var))
        for offsets_name, level in zip(_offset_names(var), ragged.lod, strict=True):
            self._graph.output(offsets_name, level.offsets, [None])

    def run(self, given: Mapping[str, Held], targets: Sequence[str]) -> dict[str, Value | Ragged]:
        """Returns the targets by name. `given` has the feeds, and may replace a table."""
        ops = self._ops_between(set(given), targets)
        if lacking := sorted({op.type for op in ops} - set(RULES)):
            raise _native.Error(
                f"ONNX export has no rule for the op{'s' * (len(lacking) > 1)} "
                f"{', '.join(lacking)}; docs/onnx.md lists the ops that it has"
            )
        for name, value in given.items():
            self._hold(name, value)
        for op in ops:
            self._translate(op)
            self._held.update(given)  # A feed stands in for what an op would write to it.
        return {name: self._target(name) for name in targets}

    def _ops_between(self, feeds: set[str], targets: Sequence[str]) -> list[_native.OpDesc]:
        ops, needed = [], set(targets) - feeds
        for op in reversed(self._program.ops()):
            if needed & (written := _names_in(op.outputs)):
                ops.append(op)
                needed = needed - written | _names_in(op.inputs) - feeds
        if unfed := [f'"{it}"' for it in sorted(needed) if not self._program.var(it).persistable]:
            raise _native.Error(f"the targets also need {', '.join(unfed)}; add that to the feeds")
        return ops[::-1]

    def _translate(self, op: _native.OpDesc) -> None:
        for var in map(self._program.var, _names_in(op.outputs)):
            if var.persistable or var.kind != _TENSOR:
                what = "keeps its value between runs" if var.persistable else "is a SelectedRows"
                raise _native.Error(f'{op.type}: ONNX cannot write "{var.name}", which {what}')
        inputs = {slot: list(map(self._read, names)) for slot, names in op.inputs.items()}
        self._inferred.append_op(op)
        call = Call(self._graph, op, inputs, self._inferred.var, self._translate_inner)
        results = RULES[op.type](call)
        first_slot = _native.schema(op.type).outputs[0].name
        by_slot: Mapping[str, Result] = (
            results if isinstance(results, Mapping) else {first_slot: results}
        )
        for slot, result in by_slot.items():
            values = result if isinstance(result, list) else [result]
            for name, value in zip(op.outputs.get(slot, []), values, strict=False):
                self._held[name] = call.with_lod(value, self._inferred.var(name))

    def _translate_inner(
        self, program: bytes, given: Mapping[str, Held], targets: Sequence[str]
    ) -> dict[str, Value | Ragged]:
        inner = Translation(self._graph, Program.parse_from_string(program), self._scope)
        return inner.run(given, targets)

    def _target(self, name: str) -> Value | Ragged:
        if not isinstance(value := self._read(name), Value | Ragged):
            raise _native.Error(f'"{name}" is a table, which ONNX cannot give as an output')
        return value

    def _read(self, name: str) -> Held:
        if name not in self._held:
            self._hold(name, self._from_scope(self._program.var(name)))
        return self._held[name]

    def _hold(self, name: str, value: Held) -> None:
        self._inferred.add_var(self._program.var(name))
        self._held[name] = value

    def _from_scope(self, var: _native.VarDesc) -> Held:
        if not var.persistable:
            raise _native.Error(f'"{var.name}" is an output that ONNX export leaves out of its op')
        found = self._scope.find_var(var.name)
        if found is not None and var.kind != _TENSOR:
            return KeyedTable(self._graph, var.name, found.get_selected_rows())
        if found is None or not (tensor := found.get_tensor()).shape():
            raise _native.Error(
                f'"{var.name}" has no value in this scope: run the startup program first'
            )
        values = np.asarray(tensor)
        sizes = zip(var.shape, values.shape, strict=False)
        fits = values.ndim == len(var.shape) and all(size in (-1, real) for size, real in sizes)
        if not fits or values.dtype != var.dtype:
            raise _native.Error(
                f'"{var.name}" is {values.dtype}{list(values.shape)} in this scope, but the '
                f"program has {var.dtype}{var.shape}"
            )
        rows = self._graph.weights(var.name, values)
        lod = tuple(Level(self._graph.vector(*offsets)) for offsets in tensor.lod())
        return Ragged(rows, lod) if lod else rows


def _names_in(slots: Mapping[str, list[str]]) -> set[str]:
    return {name for names in slots.values() for name in names}


def _shape_of(var: _native.VarDesc) -> list[int | None]:
    return [None if size < 0 else size for size in var.shape]


def _offset_names(var: _native.VarDesc) -> list[str]:
    if var.lod_level == 1:
        return [f"{var.name}.offsets"]
    return [f"{var.name}.offsets.{level}" for level in range(var.lod_level)]
