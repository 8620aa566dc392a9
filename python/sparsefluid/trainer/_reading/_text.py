"""Cells of any Arrow type as text, which is what keys are made from."""

import contextlib
import decimal
import functools
import uuid

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from .._errors import InputError

_SECONDS = {"s": "1", "ms": "0.001", "us": "0.000001", "ns": "0.000000001"}


def is_list(kind: pa.DataType) -> bool:
    return isinstance(kind, pa.ListType | pa.LargeListType | pa.FixedSizeListType)


@functools.lru_cache(256)
def is_encodable(kind: pa.DataType) -> bool:
    """Whether the encoder takes it as it is."""
    if is_list(kind) or pa.types.is_dictionary(kind):
        return is_encodable(kind.value_type) and (is_list(kind) or not is_list(kind.value_type))
    texts = pa.string(), pa.large_string(), pa.string_view()
    return pa.types.is_integer(kind) or kind in (
        *texts,
        pa.null(),
        pa.bool_(),
        pa.float32(),
        pa.float64(),
    )


def encodable(cells: pa.Array, name: str, key_rule: int) -> pa.Array:
    if not isinstance(cells, pa.ExtensionArray) and is_encodable(cells.type):
        return cells
    if is_list(cells.type):
        return _with_items(cells, encodable(cells.flatten(), name, key_rule))
    return as_text(cells, name, key_rule=key_rule)


def as_text(
    cells: pa.Array, name: str, separator: str | None = None, key_rule: int = 1
) -> pa.Array:
    """Writes each cell as it would appear in a CSV file."""
    kind = cells.type
    if kind in (pa.string(), pa.large_string()):
        return cells
    if pa.types.is_dictionary(kind):
        # Arrow cannot decode a dictionary of string views, which is what Polars has.
        return as_text(cells.dictionary, name, separator, key_rule).take(cells.indices)
    if is_list(kind):
        if separator is None:
            raise InputError(f"the column {name!r} holds lists; name it in --bags")
        items = as_text(cells.flatten(), name, separator, key_rule).cast(pa.string())
        return pc.binary_join(_with_items(cells, items.fill_null("")), separator)
    if getattr(kind, "extension_name", None) == "arrow.uuid":
        ids = (raw and str(uuid.UUID(bytes=raw)) for raw in cells.storage.to_pylist())
        return pa.array(ids, pa.string())
    if isinstance(cells, pa.ExtensionArray):
        return as_text(cells.storage, name, separator, key_rule)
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
        return _without_last_zeros(cells.cast(pa.string()))
    if key_rule > 1 and pa.types.is_duration(kind):
        counts = cells.view(pa.int64()).cast(pa.decimal128(19))
        return _decimal_text(pc.multiply(counts, decimal.Decimal(_SECONDS[kind.unit])))
    if key_rule > 1 and pa.types.is_decimal(kind):
        return _decimal_text(cells)
    with contextlib.suppress(pa.ArrowException):
        return cells.cast(pa.large_string())
    raise InputError(f"the column {name!r} holds {kind}, which is not text; --ignore it")


def has_any(text: pa.Array, characters: bytes) -> bool:
    """Far quicker than a search of each cell."""
    _, ends, data = text.buffers()
    offsets = np.frombuffer(ends, np.int32 if text.type == pa.string() else np.int64)
    begin, end = offsets[text.offset], offsets[text.offset + len(text)]
    content = data[begin:end].to_pybytes() if end > begin else b""
    return any(character in content for character in characters)


def _with_items(lists: pa.Array, items: pa.Array) -> pa.LargeListArray:
    lengths = lists.value_lengths().fill_null(0).to_numpy()
    return pa.LargeListArray.from_arrays(np.cumsum(np.r_[0, lengths], dtype=np.int64), items)


def _without_last_zeros(text: pa.Array) -> pa.Array:
    return pc.replace_substring_regex(text, r"\.0+(Z?)$|(\.\d*[1-9])0+(Z?)$", r"\1\2\3")


def _decimal_text(cells: pa.Array) -> pa.Array:
    text = cells.cast(pa.string())
    if has_any(text, b"E"):  # Arrow gives an exponent to zero, and to very small numbers.
        has_exponent = pc.match_substring(text, "E").fill_null(False)
        plain = [f"{value:f}" for value in cells.filter(has_exponent).to_pylist()]
        text = pc.replace_with_mask(text, has_exponent, pa.array(plain, pa.string()))
    return _without_last_zeros(text)
