"""The trainer's half in C++: all that it uses beyond the public API."""

from collections.abc import Mapping
from pathlib import Path

from .._native import (
    CPUPlace,
    Dialect,
    Framing,
    JsonRows,
    ModelFollower,
    NativeScorer,
    NewIds,
    ReadBatch,
    Record,
    Remark,
    SampleReader,
    Scores,
    ServedModel,
    Version,
    blends_of,
    holds_compact_model,
    parse_number,
    part_of_file,
    thread_count,
)
from .._types import Array
from ..core import SelectedRows, Table
from ..io import Snapshot
from ._following import Following
from ._publishing import Publishing, Selection

__all__ = [
    "Dialect",
    "Following",
    "Framing",
    "JsonRows",
    "ModelFollower",
    "NativeScorer",
    "NewIds",
    "ReadBatch",
    "Record",
    "Remark",
    "SampleReader",
    "Scores",
    "Selection",
    "ServedModel",
    "Version",
    "blends_of",
    "compact_copy",
    "follower_from",
    "forget_waiting",
    "generation_of",
    "holds_compact_model",
    "keys_in",
    "parse_number",
    "part_of_file",
    "table_in",
    "thread_count",
]


def keys_in(table: Table) -> Array:
    return table._variable.rows().numpy()


def forget_waiting(table: Table) -> None:
    table._table.forget_waiting()


def table_in(version: Version, name: str) -> Table:
    table = SelectedRows._of(version.table(name, CPUPlace()))
    assert isinstance(table, Table)
    return table


def generation_of(snapshot: Snapshot) -> int:
    return snapshot._native.generation()


def follower_from(snapshot: Snapshot) -> ModelFollower:
    return ModelFollower(snapshot._native)


def compact_copy(
    snapshot: Snapshot, folder: Path, dtype: str, files: Mapping[str, bytes], dropped: Array
) -> Version:
    return Publishing(folder, dtype).copy(snapshot._native, files, dropped)
