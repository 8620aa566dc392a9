"""paddle/data/, the trainer's half in C++: all that it uses beyond the public API."""

from .._native import (
    Dialect,
    Framing,
    JsonRows,
    NewIds,
    ReadBatch,
    Record,
    Remark,
    SampleReader,
    parse_number,
    thread_count,
)
from .._types import Array
from ..core import Table

__all__ = [
    "Dialect",
    "Framing",
    "JsonRows",
    "NewIds",
    "ReadBatch",
    "Record",
    "Remark",
    "SampleReader",
    "keys_in",
    "parse_number",
    "thread_count",
]


def keys_in(table: Table) -> Array:
    return table._variable.rows().numpy()
