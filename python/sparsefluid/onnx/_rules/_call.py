"""What a rule is given, and how it is registered."""

import math
from collections.abc import Callable, Mapping
from typing import Any, TypeAlias, TypeVar

import numpy as np

from ... import _native
from .._graph import Graph, Value
from .._ragged import Level, Ragged
from .._tables import KeyedTable, NumberedTable

Held: TypeAlias = Value | Ragged | KeyedTable | NumberedTable
Result: TypeAlias = Value | Ragged | list[Value]
# A rule returns its op's first output, or several outputs by slot.
Rule: TypeAlias = Callable[["Call"], Result | Mapping[str, Result]]

RULES: dict[str, Rule] = {}
_SomeRule = TypeVar("_SomeRule", bound=Rule)


def rule(*types: str) -> Callable[[_SomeRule], _SomeRule]:
    def register(function: _SomeRule) -> _SomeRule:
        RULES.update(dict.fromkeys(types, function))
        return function

    return register


class Call:
    """One op of a program. `call[slot]` is an input's tensor, without its LoD."""

    def __init__(
        self,
        graph: Graph,
        op: _native.OpDesc,
        inputs: Mapping[str, list[Held]],
        var_named: Callable[[str], _native.VarDesc],
        translate: Callable[[bytes, Mapping[str, Held], list[str]], dict[str, Value | Ragged]],
    ) -> None:
        """`translate` adds a serialized program's ops, from its feeds to its targets."""
        self.translate = translate
        self.graph, self.type = graph, op.type
        self.attrs: Mapping[str, Any] = op.attrs
        self._inputs, self._names, self._var_named = inputs, op.inputs | op.outputs, var_named

    def __contains__(self, slot: str) -> bool:
        return bool(self._inputs.get(slot))

    def __getitem__(self, slot: str) -> Value:
        return self.all(slot)[0]

    def all(self, slot: str) -> list[Value]:
        values = []
        for name, held in zip(self._names[slot], self._inputs[slot], strict=True):
            if not isinstance(held, Value | Ragged):
                raise _native.Error(f'{self.type}: ONNX can only look up or search in "{name}"')
            values.append(held.rows if isinstance(held, Ragged) else held)
        return values

    def sizes(self, attr: str) -> list[int | Value]:
        """Returns an attribute's integers. One that an input gives is a vector of one int64."""
        written = self.attrs[attr]
        sizes: list[int | Value] = list(written) if isinstance(written, list) else [written]
        for slot in _native.schema(self.type).inputs:
            if slot.gives != attr or slot.name not in self:
                continue
            given = [value.cast(np.int64).reshape(-1) for value in self.all(slot.name)]
            if slot.is_list:
                sizes = [new if old == -1 else old for old, new in zip(sizes, given, strict=True)]
            else:
                count = len(sizes) or math.prod(self.shape(slot.name))
                sizes = [given[0].slice(at, at + 1) for at in range(count)]
        return sizes

    def held(self, slot: str, index: int = 0) -> Held:
        return self._inputs[slot][index]

    def lod(self, slot: str) -> tuple[Level, ...]:
        return self.lods(slot)[0]

    def lods(self, slot: str) -> list[tuple[Level, ...]]:
        return [held.lod if isinstance(held, Ragged) else () for held in self._inputs[slot]]

    def shape(self, slot: str, index: int = 0) -> list[int]:
        """Returns an input's or an output's shape, with -1 for a size that only a run knows."""
        return self._var_named(self._names[slot][index]).shape

    def rank(self, slot: str, index: int = 0) -> int:
        return len(self.shape(slot, index))

    def dtype(self, slot: str) -> np.dtype[Any]:
        return np.dtype(self._var_named(self._names[slot][0]).dtype)

    def count(self, slot: str) -> int:
        return len(self._names.get(slot, []))

    def with_lod(self, value: Value | Ragged, var: _native.VarDesc) -> Value | Ragged:
        """Gives a ragged output the LoD of the first input that is as deep, unless it has one."""
        if isinstance(value, Ragged):
            return value if value.lod else value.rows
        if var.lod_level == 0:
            return value
        slots = [slot.name for slot in _native.schema(self.type).inputs if slot.name in self]
        lods = [held.lod for it in slots for held in self._inputs[it] if isinstance(held, Ragged)]
        return Ragged(value, next(lod for lod in lods if len(lod) == var.lod_level))
