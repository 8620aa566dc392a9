"""Runs one op by itself, without a program."""

from typing import Any

from . import _native, core
from ._graph import _op_desc

__all__ = ["Operator"]


class Operator:
    """An op over a scope's variables.

    Each keyword is a slot, with a variable's name or a list of names, or an attribute.
    """

    def __init__(self, type: str, **slots_and_attrs: Any) -> None:
        self._desc = _op_desc.describe(type, slots_and_attrs)

    def run(self, scope: core.Scope, place: _native.Place) -> None:
        """Moves the inputs to `place` if they are elsewhere, and creates any missing output."""
        _native.run_op(self._desc, scope._scope, place)

    def __repr__(self) -> str:
        return str(self._desc)
