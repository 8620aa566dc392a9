"""Makes dataclasses from JSON, and refuses a value of another type than its field's."""

import dataclasses
import functools
import math
import types
from typing import Any, Literal, TypeVar, Union, get_args, get_origin, get_type_hints

Value = TypeVar("Value")

_fields_of = functools.cache(get_type_hints)


def from_json(kind: type[Value], value: Any, name: str) -> Value:
    """Raises a ValueError that names the field."""
    found: Value = _converted(kind, value, name)
    return found


def _converted(kind: Any, value: Any, name: str) -> Any:
    origin, arguments = get_origin(kind), get_args(kind)
    if kind is Any:
        return value
    if origin in (types.UnionType, Union):
        if value is None and types.NoneType in arguments:
            return None
        classes: list[Any] = [it for it in arguments if dataclasses.is_dataclass(it)]
        fitting = (
            it for it in classes if type(value) is dict and value.keys() <= _fields_of(it).keys()
        )
        return _converted(next(fitting, arguments[0]), value, name)
    if origin is list and isinstance(value, list):
        return [_converted(arguments[0], item, name) for item in value]
    if origin is dict and isinstance(value, dict):
        return {key: _converted(arguments[1], item, name) for key, item in value.items()}
    if isinstance(kind, type) and dataclasses.is_dataclass(kind) and isinstance(value, dict):
        fields = _fields_of(kind)
        try:
            return kind(**{key: _converted(fields[key], item, key) for key, item in value.items()})
        except (KeyError, TypeError):
            raise ValueError(f'"{name}" must have the fields {", ".join(fields)}') from None
    if origin is Literal and value not in arguments:
        raise ValueError(f'"{name}" must be one of {", ".join(arguments)}')
    if origin is Literal or _is_plain(kind, value):
        return value
    raise ValueError(f'"{name}" is missing or of the wrong type')


def _is_plain(kind: Any, value: Any) -> bool:
    if type(value) is int:
        return kind in (int, float) and abs(value) < 2**63
    if type(value) is float:
        return kind is float and math.isfinite(value)
    if type(value) is str:  # JSON can spell halves of characters, which have no UTF-8.
        return kind is str and value.encode(errors="replace").decode() == value
    return kind is bool and type(value) is bool
