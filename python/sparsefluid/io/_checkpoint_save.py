"""Adds a checkpoint to a folder."""

import json
import operator
import os
from contextlib import closing
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from .. import _native
from .._calls import suggests_keywords
from .._executor import Executor, global_scope
from .._native import Error
from .._program import Program
from .._types import Array
from ._arguments import PathLike, folder_of, persistables, place_of
from ._checkpoint import FORMAT_VERSION, MANIFEST, MANIFEST_CHECKSUM, Damaged, Json, piece_layouts
from ._checkpoint_folder import CheckpointFolder, sync


@suggests_keywords
def save_checkpoint(
    exe: Executor,
    dirname: PathLike,
    main_program: Program | None = None,
    *,
    incremental: bool = False,
    keep: int | None = 3,
    extra: Any = None,
) -> int:
    """Adds one instant of the program's persistable variables to the folder. Returns its number.

    An `incremental` one holds, of each table, only what changed since the folder's newest. It is
    made a full one if that is not what this scope last saved or loaded. Afterwards only the newest
    `keep` remain, with those that they add to; None keeps all. `extra` is anything that JSON holds.

    If saving fails or the process dies, the folder loads as it did before.
    """
    from safetensors import SafetensorError

    place_of(exe)
    if keep is not None and operator.index(keep) < 1:
        raise ValueError(f"keep must be at least 1, or None to keep all, not {keep}")
    extra = json.loads(json.dumps(_plain(extra)))
    variables = _variables_of(main_program)
    folder = CheckpointFolder(folder_of(dirname))
    doing = "save a checkpoint in"
    try:
        _create(folder.path)
        with folder.locked(to_write=True):
            number = max(folder.numbers(), default=0) + 1
            _save(folder, number, variables, incremental, extra)
            doing = f"remove older checkpoints, after saving number {number}, from"
            if keep is not None:
                folder.keep_newest(keep)
            return number
    except (Error, MemoryError, OSError, SafetensorError) as error:
        raise Error(f"cannot {doing} {folder.path}: {str(error) or 'out of memory'}") from error


def _plain(value: Any) -> Any:
    if isinstance(value, np.ndarray | np.generic):
        return value.tolist()
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    if not isinstance(value, dict):
        return value
    if odd := [key for key in value if not isinstance(key, str)]:
        raise TypeError(f"the keys in extra must be text, but one is {odd[0]!r}")
    return {key: _plain(item) for key, item in value.items()}


def _variables_of(program: Program | None) -> dict[str, _native.Variable]:
    variables = {}
    for var in persistables(program):
        found = global_scope()._scope.find_var(var.name)
        if found is None or not found.has_value:
            raise Error(f'"{var.name}" has no value in this scope: run the startup program first')
        variables[var.name] = found
    if not variables:
        raise Error("there is nothing to save; is main_program the one that has the layers?")
    return variables


def _create(folder: Path) -> None:
    for path in [*reversed(folder.parents), folder]:
        if not path.is_dir():
            path.mkdir(exist_ok=True)
            sync(path.parent)


def _save(
    folder: CheckpointFolder,
    number: int,
    variables: dict[str, _native.Variable],
    incremental: bool,
    extra: Any,
) -> None:
    scope = global_scope()._scope
    with closing(_native.ScopeHold(scope, _native.Purpose.SAVING, list(variables.values()))):
        tables = {name: _native.TableSaver(v) for name, v in variables.items() if v.is_table}
        baselines = {table.baseline() for table in tables.values()}
        parent = _parent(folder, number - 1, baselines) if incremental else None
        with folder.draft(number) as path:
            writer = _Writer(path)
            for name, variable in variables.items():
                if name in tables:
                    writer.add_table(name, tables[name], only_changes=parent is not None)
                else:
                    writer.add_values(name, variable)
            checksum = writer.finish(parent, extra)
        for table in tables.values():
            table.mark_saved(checksum)


def _parent(folder: CheckpointFolder, newest: int, baselines: set[str]) -> Json | None:
    """The newest checkpoint, if every table's changes count from it and it can be built on."""
    try:
        chain = folder.chain(newest)
        for checkpoint in chain:
            checkpoint.require_present(checkpoint.files)
    except Damaged:
        return None
    checksum = chain[-1].checksum
    return {"number": newest, "xxh3": checksum} if baselines == {checksum} else None


class _Writer:
    def __init__(self, path: Path) -> None:
        self._path = path
        self._variables: dict[str, Json] = {}
        self._files: list[Json] = []
        self._values: dict[str, Array] = {}  # Small ones wait to share a file.
        self._waiting_bytes = 0

    def add_table(self, name: str, table: _native.TableSaver, only_changes: bool) -> None:
        self._variables[name] = {"kind": "table", **table.head()}
        table.for_each_piece(only_changes, partial(self._write_piece, name))

    def add_values(self, name: str, variable: _native.Variable) -> None:
        parts = {"values": variable.values()}
        if variable.kind == _native.VarKind.LOD_TENSOR:
            described: Json = {"kind": "tensor", "lod": variable.offsets()}
        else:
            described = {"kind": "selected_rows", "height": variable.height()}
            parts["rows"] = variable.rows()
        shapes = {part: {"dtype": t.dtype, "shape": t.shape} for part, t in parts.items()}
        self._variables[name] = described | {"parts": shapes}
        for part, tensor in parts.items():
            self._add_array(f"{part}/{name}", tensor)

    def finish(self, parent: Json | None, extra: Any) -> str:
        """Returns the manifest's checksum."""
        self._write_values()
        manifest = {
            "format": "sparsefluid checkpoint",
            "version": FORMAT_VERSION,
            "parent": parent,
            "extra": extra,
            "variables": self._variables,
            "files": self._files,
        }
        (self._path / MANIFEST).write_text(json.dumps(manifest, indent=1))
        checksum = _native.checksum_of_file(self._path / MANIFEST)
        (self._path / MANIFEST_CHECKSUM).write_text(checksum + "\n")
        return checksum

    def _add_array(self, name: str, tensor: _native.Tensor) -> None:
        """One that does not fit a file goes on in the next ones."""
        count = int(np.prod(tensor.shape))
        most = _native.piece_bytes // np.dtype(tensor.dtype).itemsize
        for first in range(0, count, most):
            values = (
                tensor if count <= most else tensor.flat(first, min(first + most, count))
            ).numpy()
            if self._waiting_bytes + values.nbytes > _native.piece_bytes:
                self._write_values()
            self._values[name] = values
            self._waiting_bytes += values.nbytes

    def _write_values(self) -> None:
        if self._values:
            self._write("values", self._values)
        self._values, self._waiting_bytes = {}, 0

    def _write_piece(self, table: str, piece: dict[str, Array], first: int, last: int) -> None:
        [layout] = [x for x in piece_layouts(self._variables[table]) if x.keys() == piece.keys()]
        arrays = {
            name: piece[name].view(dtype).reshape(-1, *shape)
            for name, (dtype, shape) in layout.items()
        }
        self._write(next(iter(layout)), arrays, table=table, partitions=[first, last])

    def _write(self, kind: str, arrays: dict[str, Array], **about: Any) -> None:
        from safetensors.numpy import save_file

        path = self._path / f"{len(self._files):05}-{kind}.safetensors"
        save_file(arrays, path)
        checksum = _native.checksum_of_file(path)
        self._files.append(
            {"name": path.name, "bytes": path.stat().st_size, "xxh3": checksum, **about}
        )
        with path.open("rb") as file:  # The disk can start on it while the next one is made.
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
