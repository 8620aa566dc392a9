"""Turns Python arguments into an op's description, by the op's schema."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from .. import _native
from .._calls import user_line


def name_of(variable: Any) -> str:
    """Takes a variable or its name."""
    name = getattr(variable, "_name", variable)
    if not isinstance(name, str):
        raise TypeError(f"expected a Variable or its name, not {type(variable).__name__}")
    return name


def names_of(variables: Any) -> list[str]:
    """Takes one variable or several. None gives an empty list."""
    if variables is None:
        return []
    several = isinstance(variables, list | tuple | set | frozenset)
    return [name_of(v) for v in variables] if several else [name_of(variables)]


def describe(
    type: str, arguments: Mapping[str, Any], role: _native.OpRole = _native.OpRole.FORWARD
) -> _native.OpDesc:
    """`arguments` holds slots and attributes together. None leaves one out."""
    schema = _native.schema(type)
    rest = {name: value for name, value in arguments.items() if value is not None}
    inputs = {slot.name: names_of(rest.pop(slot.name, None)) for slot in schema.inputs}
    outputs = {slot.name: names_of(rest.pop(slot.name, None)) for slot in schema.outputs}
    attrs = {
        name: value.tolist() if isinstance(value, np.ndarray | np.generic) else value
        for name, value in rest.items()
    }
    return _native.OpDesc(type, inputs, outputs, attrs, role, user_line())
