"""Cells of any Arrow type as text, which is what keys are made from."""

import contextlib
import uuid

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from .._errors import InputError


def as_text(cells: pa.Array, name: str, separator: str | None = None) -> pa.Array:
    """Writes each cell as it would appear in a CSV file."""
    kind = cells.type
    if kind in (pa.string(), pa.large_string()):
        return cells
    if pa.types.is_dictionary(kind):
        # Arrow cannot decode a dictionary of string views, which is what Polars has.
        return as_text(cells.dictionary, name, separator).take(cells.indices)
    if pa.types.is_list(kind) or pa.types.is_large_list(kind) or pa.types.is_fixed_size_list(kind):
        if separator is None:
            raise InputError(f"the column {name!r} holds lists; name it in --bags")
        items = as_text(cells.flatten(), name, separator).cast(pa.string()).fill_null("")
        offsets = np.cumsum([0, *cells.value_lengths().fill_null(0).to_numpy()])
        return pc.binary_join(pa.LargeListArray.from_arrays(offsets, items), separator)
    if getattr(kind, "extension_name", None) == "arrow.uuid":
        ids = (raw and str(uuid.UUID(bytes=raw)) for raw in cells.storage.to_pylist())
        return pa.array(ids, pa.string())
    if pa.types.is_float16(kind):
        return as_text(cells.cast(pa.float32()), name, separator)
    if pa.types.is_floating(kind):
        # Arrow would write a long whole number with an exponent.
        is_whole = pc.and_(pc.equal(pc.floor(cells), cells), pc.less(pc.abs(cells), 2.0**63))
        wholes = pc.if_else(is_whole, cells, None).cast(pa.int64(), safe=False).cast(pa.string())
        return pc.coalesce(wholes, pc.if_else(pc.is_nan(cells), None, cells).cast(pa.string()))
    if pa.types.is_timestamp(kind) or pa.types.is_time(kind):
        if pa.types.is_timestamp(kind) and kind.tz:
            cells = cells.cast(pa.timestamp(kind.unit, "UTC"))
        return pc.replace_substring_regex(
            cells.cast(pa.string()), r"\.0+(Z?)$|(\.\d*[1-9])0+(Z?)$", r"\1\2\3"
        )
    with contextlib.suppress(pa.ArrowException):
        return cells.cast(pa.large_string())
    raise InputError(f"the column {name!r} holds {kind}, which is not text; --ignore it")


def is_text(kind: pa.DataType) -> bool:
    if pa.types.is_dictionary(kind):
        return is_text(kind.value_type)
    return kind in (pa.string(), pa.large_string(), pa.string_view())


def has_any(text: pa.Array, characters: bytes) -> bool:
    """Far quicker than a search of each cell."""
    _, ends, data = text.buffers()
    offsets = np.frombuffer(ends, np.int32 if text.type == pa.string() else np.int64)
    begin, end = offsets[text.offset], offsets[text.offset + len(text)]
    content = data[begin:end].to_pybytes() if end > begin else b""
    return any(character in content for character in characters)
