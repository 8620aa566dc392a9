"""One checkpoint: its manifest and its files, as docs/formats.md defines them."""

from __future__ import annotations

import contextlib
import json
import math
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np

from .. import _native
from .._native import Error
from .._types import Array
from ._manifest_types import require_types

FORMAT_VERSION = 2
MANIFEST = "manifest.json"
MANIFEST_CHECKSUM = "manifest.xxh3"
TABLE_COUNTS = ("refused", "evicted", "erased")

Json: TypeAlias = dict[str, Any]
# The dtype of an array, and its shape after the first dimension.
RowType: TypeAlias = tuple[str, list[int]]

_STORED_DTYPES = {
    **{"F16": "float16", "F32": "float32", "F64": "float64"},
    **{"I32": "int32", "I64": "int64", "U16": "uint16", "U64": "uint64"},
}
_BUCKET_ENTRIES = 8


class Damaged(Error):
    """A checkpoint that cannot be read. An earlier one may do."""


def partitions_in(arrays: dict[str, Array], table: Json) -> Array:
    """Of each row in one of a table's files."""
    if "buckets" in arrays:
        buckets_each: int = table["max_waiting"] // _BUCKET_ENTRIES // _native.partitions
        return arrays["buckets"] // buckets_each
    keys = arrays["keys"] if "keys" in arrays else arrays["removed"]
    return _native.partitions_of(_native.Tensor.borrow(keys)).numpy()


def piece_layouts(table: Json) -> list[dict[str, RowType]]:
    """The arrays of each kind of file that a table has: removed keys, rows, and waiting keys."""
    rows = {"": table["dtype"], "float16": "float16", "bfloat16": "uint16"}[table["stored_as"]]
    columns: dict[str, RowType] = {"keys": ("int64", []), "rows": (rows, [table["width"]])}
    for name in table["states"]:
        width = 1 if name.startswith("row_") else table["width"]
        columns[f"state.{name}"] = table["dtype"], [width]
    if table["ttl_steps"] or table["max_keys"]:
        columns["last_use"] = ("int64", [])
    return [
        {"removed": ("int64", [])},
        columns,
        {"buckets": ("int64", []), "entries": ("uint64", [_BUCKET_ENTRIES])},
    ]


@dataclass(frozen=True)
class Checkpoint:
    path: Path
    checksum: str  # The manifest's, and so in effect that of all the content and its ancestors'.
    parent: tuple[int, str] | None  # The number and checksum of what an incremental one adds to.
    variables: dict[str, Json]
    files: list[Json]
    extra: Any
    _files_by_table: dict[str | None, list[Json]]

    @staticmethod
    def read(path: Path) -> Checkpoint:
        """Reads the manifest alone."""
        with _blaming(path / MANIFEST_CHECKSUM):
            expected = (path / MANIFEST_CHECKSUM).read_bytes().decode("ascii").removesuffix("\n")
        with _blaming(path / MANIFEST):
            _require_checksum(path / MANIFEST, expected, f"that in {MANIFEST_CHECKSUM}")
            manifest = json.loads((path / MANIFEST).read_bytes())
            if manifest["version"] > FORMAT_VERSION:
                raise Error(f"its format version, {manifest['version']}, needs a newer sparsefluid")
            require_types(manifest)
            parent, by_table = manifest["parent"], defaultdict(list)
            for file in manifest["files"]:
                _native.path_inside(path, file["name"])
                by_table[file.get("table")].append(file)
            return Checkpoint(
                path,
                expected,
                parent and (parent["number"], parent["xxh3"]),
                manifest["variables"],
                manifest["files"],
                manifest["extra"],
                dict(by_table),
            )

    def path_of(self, file: Json) -> Path:
        return self.path / str(file["name"])

    def files_of(self, table: str | None) -> list[Json]:
        """Of a table, or with None those that hold all other variables."""
        return self._files_by_table.get(table, [])

    def require_present(self, files: list[Json]) -> None:
        """The quick half of `verify`."""
        for file in files:
            with _blaming(path := self.path_of(file)):
                if (size := path.stat().st_size) != file["bytes"]:
                    raise Error(f"it has {size:,} bytes, but was saved with {file['bytes']:,}")

    def verify(self, file: Json) -> Counter[str]:
        """Checks all of a file that loading relies on. Returns each array's length."""
        self.require_present([file])
        with _blaming(path := self.path_of(file)):
            _require_checksum(path, file["xxh3"], "the manifest's")
            found = _arrays_in(path)
            if "table" not in file:
                return self._verify_values(found)
            table = self.variables[file["table"]]
            layout = {name: (dtype, shape[1:]) for name, (dtype, shape) in found.items()}
            lengths = Counter({name: shape[0] for name, (_, shape) in found.items()})
            if layout not in piece_layouts(table) or len(set(lengths.values())) > 1:
                raise Error("its arrays do not fit its table")
            if "buckets" in found:
                verify_buckets(_read_arrays(path)["buckets"], table)
            return lengths

    def arrays(self, file: Json) -> dict[str, Array]:
        with _blaming(self.path_of(file)):
            return _read_arrays(self.path_of(file))

    def blaming_manifest(self) -> contextlib.AbstractContextManager[None]:
        return _blaming(self.path / MANIFEST)

    def _verify_values(self, found: dict[str, tuple[str, list[int]]]) -> Counter[str]:
        for name, (dtype, _) in found.items():
            part, _, variable = name.partition("/")
            if dtype != self.variables[variable]["parts"][part]["dtype"]:
                raise Error(f"its {name} is of the wrong type")
        return Counter({name: math.prod(shape) for name, (_, shape) in found.items()})


def _arrays_in(path: Path) -> dict[str, tuple[str, list[int]]]:
    """Each one's dtype and shape, in the order of their bytes, which run to the file's end."""
    from safetensors import safe_open

    with safe_open(path, "numpy") as opened:
        slices = {name: opened.get_slice(name) for name in opened.offset_keys()}
        return {name: (_STORED_DTYPES[s.get_dtype()], s.get_shape()) for name, s in slices.items()}


def _read_arrays(path: Path) -> dict[str, Array]:
    """Views of one read, which takes a third of the time of `safetensors.numpy.load_file`."""
    unread, arrays = np.fromfile(path, np.uint8), {}
    for name, (dtype, shape) in reversed(_arrays_in(path).items()):
        unread, last = np.split(unread, [len(unread) - math.prod(shape) * np.dtype(dtype).itemsize])
        arrays[name] = np.require(last.view(dtype).reshape(shape), requirements=["ALIGNED"])
    return arrays


def verify_buckets(numbers: Array, table: Json) -> None:
    if np.any((numbers < 0) | (numbers >= table["max_waiting"] // _BUCKET_ENTRIES)):
        raise Error("it names buckets that its table lacks")


def _require_checksum(path: Path, expected: str, whose: str) -> None:
    if _native.checksum_of_file(path) != expected:
        raise Error(f"it is damaged: its checksum differs from {whose}")


@contextlib.contextmanager
def _blaming(path: Path) -> Iterator[None]:
    from safetensors import SafetensorError

    try:
        yield
    except (Error, SafetensorError) as error:
        raise Damaged(f"{path}: {error}") from None
    except OSError as error:
        raise Damaged(f"{path}: {error.strerror or error}") from None
    except RecursionError:
        raise Damaged(f"{path}: it is damaged: its lists or objects nest too deeply") from None
    except (ArithmeticError, AttributeError, LookupError, TypeError, ValueError) as error:
        raise Damaged(f"{path}: it is damaged ({type(error).__name__}: {error})") from None
