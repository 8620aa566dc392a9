"""The types of the fields of a checkpoint's manifest. Fields that are not named here pass."""

from typing import Any

from .._native import Error

_NUMBER = int | float
_PART = {"dtype": str, "shape": [int]}
_VARIABLES: dict[str, dict[str, Any]] = {
    "tensor": {"lod": [[int]], "parts": {"values": _PART}},
    "selected_rows": {"height": int, "parts": {"values": _PART, "rows": _PART}},
    "table": {
        **dict.fromkeys(("keys", "width", "height", "seed", "time"), int),
        **dict.fromkeys(("min_count", "max_waiting", "ttl_steps", "max_keys"), int),
        **dict.fromkeys(("refused", "evicted", "erased"), int),
        **{"dtype": str, "stored_as": str, "min": _NUMBER, "max": _NUMBER, "states": dict},
    },
}
_FILE = {"name": str, "bytes": int, "xxh3": str}
_TABLES_FILE = {"table": str, "partitions": [int]}


def require_types(manifest: Any) -> None:
    _require(manifest, {"variables": dict, "files": [_FILE]})
    if manifest["parent"] is not None:
        _require(manifest, {"parent": {"number": int, "xxh3": str}})
    for variable in manifest["variables"].values():
        _require(variable, _VARIABLES[variable["kind"]], "variables")
        for value in variable["states"].values() if variable["kind"] == "table" else ():
            _require(value, _NUMBER, "states")
    for file in manifest["files"]:
        if "table" in file:
            _require(file, _TABLES_FILE)
            if len(file["partitions"]) != 2 or file["table"] not in manifest["variables"]:
                raise Error(f"it is damaged: {file['name']!r} is of no table's partitions")


def _require(value: Any, expected: Any, name: str = "manifest") -> None:
    """`expected` is a type, a list of one for each item, or a dict of one for each field."""
    kind: Any = type(expected) if isinstance(expected, list | dict) else expected
    is_too_long = isinstance(value, int) and not -(2**63) <= value < 2**64
    if not isinstance(value, kind) or isinstance(value, bool) or is_too_long:
        raise Error(f'it is damaged: "{name}" is missing or of the wrong type')
    if isinstance(expected, list):
        for item in value:
            _require(item, expected[0], name)
    elif isinstance(expected, dict):
        for field, of_field in expected.items():
            _require(value.get(field), of_field, field)
