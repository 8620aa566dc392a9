"""Writes one rank's files of a checkpoint, and the manifest that joins those of all."""

import contextlib
import json
import os
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from .. import _native
from .._graph._sharding import Sharding
from .._types import Array
from ._checkpoint import (
    FORMAT_VERSION,
    MANIFEST,
    MANIFEST_CHECKSUM,
    TABLE_COUNTS,
    Json,
    piece_layouts,
)


@dataclass
class Share:
    """What one rank has written."""

    variables: dict[str, Json] = field(default_factory=dict)
    files: list[Json] = field(default_factory=list)


class Writer:
    def __init__(self, path: Path, prefix: str) -> None:
        self._path, self._prefix, self._share = path, prefix, Share()
        self._values: dict[str, Array] = {}  # Small ones wait to share a file.
        self._waiting_bytes = 0

    def add_table(self, name: str, table: _native.TableSaver, only_changes: bool) -> None:
        self._share.variables[name] = {"kind": "table", **table.head()}
        table.for_each_piece(only_changes, partial(self._write_piece, name))

    def add_values(self, name: str, variable: _native.Variable, first_row: int) -> None:
        """The ids of a SelectedRows count from `first_row`."""
        parts = {"values": variable.values()}
        if variable.kind == _native.VarKind.LOD_TENSOR:
            described: Json = {"kind": "tensor", "lod": variable.offsets()}
        else:
            described = {"kind": "selected_rows", "height": variable.height()}
            parts["rows"] = _native.Tensor.borrow(variable.rows().numpy() + first_row)
        shapes = {part: {"dtype": t.dtype, "shape": t.shape} for part, t in parts.items()}
        self._share.variables[name] = described | {"parts": shapes}
        for part, tensor in parts.items():
            self._add_array(f"{part}/{name}", tensor)

    def finish(self) -> Share:
        self._write_values()
        return self._share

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
        layouts = piece_layouts(self._share.variables[table])
        [layout] = [x for x in layouts if x.keys() == piece.keys()]
        arrays = {
            name: piece[name].view(dtype).reshape(-1, *shape)
            for name, (dtype, shape) in layout.items()
        }
        self._write(next(iter(layout)), arrays, table=table, partitions=[first, last])

    def _write(self, kind: str, arrays: dict[str, Array], **about: Any) -> None:
        from safetensors.numpy import save_file

        path = self._path / f"{self._prefix}{len(self._share.files):05}-{kind}.safetensors"
        save_file(arrays, path)
        # That makes the file private. The folder's mode shows what the umask allows.
        with contextlib.suppress(PermissionError):  # Some file systems have no modes to change.
            path.chmod(self._path.stat().st_mode & 0o666)
        checksum = _native.checksum_of_file(path)
        self._share.files.append(
            {"name": path.name, "bytes": path.stat().st_size, "xxh3": checksum, **about}
        )
        with path.open("rb") as file:  # The disk can start on it while the next one is made.
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def write_manifest(
    path: Path, shares: list[Share], sharding: Sharding, parent: Json | None, extra: Any
) -> str:
    """Returns its checksum. The files follow in the order of the ranks, and so do the rows."""
    manifest = {
        "format": "sparsefluid checkpoint",
        "version": FORMAT_VERSION,
        "parent": parent,
        "extra": extra,
        "variables": {
            name: _joined([share.variables[name] for share in shares]) if name in sharding else own
            for name, own in shares[0].variables.items()
        },
        "files": [file for share in shares for file in share.files],
    }
    (path / MANIFEST).write_text(json.dumps(manifest, indent=1))
    checksum = _native.checksum_of_file(path / MANIFEST)
    (path / MANIFEST_CHECKSUM).write_text(checksum + "\n")
    return checksum


def _joined(shards: list[Json]) -> Json:
    whole = dict(shards[0])
    if whole["kind"] == "table":
        whole |= {count: sum(s[count] for s in shards) for count in ("keys", *TABLE_COUNTS)}
        return whole | {"time": max(shard["time"] for shard in shards)}
    if "height" in whole:
        whole["height"] = sum(shard["height"] for shard in shards)
    for part, array in whole["parts"].items():
        array["shape"][0] = sum(shard["parts"][part]["shape"][0] for shard in shards)
    return whole
