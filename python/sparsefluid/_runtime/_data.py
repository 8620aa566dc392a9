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
    thread_count,
)

__all__ = [
    "Dialect",
    "Framing",
    "JsonRows",
    "NewIds",
    "ReadBatch",
    "Record",
    "Remark",
    "SampleReader",
    "thread_count",
]
