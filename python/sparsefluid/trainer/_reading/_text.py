"""Cells of any Arrow type as text, which is what keys are made from."""

import contextlib
import decimal
import functools

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sparsefluid._runtime._data import decoded, packed_text, unpacked_text

from .._errors import InputError
from ._recipe import UNSTATED_KEY_RULE

_SECONDS = {"s": "1", "ms": "0.001", "us": "0.000001", "ns": "0.000000001"}
_LISTS = pa.ListType, pa.LargeListType, pa.FixedSizeListType
_LIST_VIEWS = pa.ListViewType, pa.LargeListViewType
_UUID_SIZE = 16
# The well-formed sequences of UTF-8 beyond ASCII, as Unicode's table 3-7 has them.
_WIDE_CHARACTER = (
    r"[\xC2-\xDF][\x80-\xBF]|(\xE0[\xA0-\xBF]|[\xE1-\xEC\xEE\xEF][\x80-\xBF]|\xED[\x80-\x9F])"
    r"[\x80-\xBF]|(\xF0[\x90-\xBF]|[\xF1-\xF3][\x80-\xBF]|\xF4[\x80-\x8F])[\x80-\xBF]{2}"
)


def is_list(kind: pa.DataType) -> bool:
    return isinstance(kind, _LISTS + _LIST_VIEWS)


def is_bytes(kind: pa.DataType) -> bool:
    is_of_any_size = kind in (pa.binary(), pa.large_binary(), pa.binary_view())
    return is_of_any_size or pa.types.is_fixed_size_binary(kind)


def extension_name(kind: pa.DataType) -> str | None:
    return getattr(kind, "extension_name", None)


@functools.lru_cache(256)
def is_encodable(kind: pa.DataType) -> bool:
    """Whether the encoder takes it as it is."""
    if isinstance(kind, _LISTS) or pa.types.is_dictionary(kind):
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
    if pa.types.is_run_end_encoded(cells.type):
        return encodable(decoded(cells), name, key_rule)
    if is_list(cells.type):
        return with_items(cells, encodable(cells.flatten(), name, key_rule))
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
    if pa.types.is_run_end_encoded(kind):
        return as_text(decoded(cells), name, separator, key_rule)
    if is_list(kind):
        if separator is None:
            raise InputError(f"the column {name!r} holds lists; name it in --bags")
        items = as_text(cells.flatten(), name, separator, key_rule).cast(pa.string())
        return pc.binary_join(with_items(cells, items.fill_null("")), separator)
    if extension_name(kind) == "arrow.uuid":
        return _as_uuids(cells.storage)
    is_period = extension_name(kind) == "pandas.period"
    if key_rule == UNSTATED_KEY_RULE and (is_period or pa.types.is_duration(kind)):
        raise _needs_a_rule(name, kind)
    if (is_period and key_rule >= 3) or extension_name(kind) == "pandas.interval":
        return _as_pandas_writes(cells)
    if isinstance(cells, pa.ExtensionArray):
        return as_text(cells.storage, name, separator, key_rule)
    if pa.types.is_float16(kind):
        return as_text(cells.cast(pa.float32()), name, separator, key_rule)
    if pa.types.is_floating(kind):
        # Arrow would write a long whole number with an exponent. One that a float cannot hold
        # exactly keeps it, since that is how rule 3 knows to refuse it as an id.
        limit = 2.0**63 if key_rule in (1, 2) else 2.0**53
        is_whole = pc.and_(pc.equal(pc.floor(cells), cells), pc.less(pc.abs(cells), limit))
        wholes = pc.if_else(is_whole, cells, None).cast(pa.int64(), safe=False).cast(pa.string())
        return pc.coalesce(wholes, pc.if_else(pc.is_nan(cells), None, cells).cast(pa.string()))
    if pa.types.is_timestamp(kind) or pa.types.is_time(kind):
        if pa.types.is_timestamp(kind) and kind.tz:
            cells = cells.cast(pa.timestamp(kind.unit, "UTC"))
        return _without_last_zeros(cells.cast(pa.string()))
    if key_rule > 1 and pa.types.is_duration(kind):
        counts = cells.view(pa.int64()).cast(pa.decimal128(19))
        seconds = _decimal_text(pc.multiply(counts, decimal.Decimal(_SECONDS[kind.unit])))
        if key_rule == 2:
            return seconds
        return pc.replace_substring_regex(seconds, r"^(-?)(.+)$", r"\1PT\2S")
    if is_bytes(kind):
        text = _bytes_as_text(cells, key_rule)
        if key_rule == UNSTATED_KEY_RULE and text != _bytes_as_text(cells, 1):
            raise _needs_a_rule(name, kind)
        return text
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


def with_items(lists: pa.Array, items: pa.Array) -> pa.LargeListArray:
    """Returns lists of the same lengths that have those items instead. A null becomes empty."""
    lengths = lists.value_lengths().fill_null(0).to_numpy()
    return pa.LargeListArray.from_arrays(np.cumsum(np.r_[0, lengths], dtype=np.int64), items)


def _needs_a_rule(name: str, kind: pa.DataType) -> InputError:
    return InputError(
        f"the column {name!r} holds {kind}, whose keys depend on the key rule; pass key_rule=3 for "
        "a new table, or for a stored one the rule that made it, which was 1 unless you chose "
        "another"
    )


def _as_pandas_writes(cells: pa.ExtensionArray) -> pa.Array:
    values = cells.type.to_pandas_dtype().__from_arrow__(cells)
    places, distinct = values.factorize()  # Formatting is slow, and such columns repeat.
    texts = pa.array(list(map(str, distinct)), pa.string())
    return texts.take(pa.array(places, mask=places < 0))


def _bytes_as_text(cells: pa.Array, key_rule: int) -> pa.Array:
    """Bytes that are not text become a UUID if there are 16 of them, and otherwise hex."""
    cells = cells.cast(pa.large_binary())
    # The older rules took control characters for text, and refused what is not UTF-8.
    narrow = r"[\x00-\x7F]" if key_rule in (1, 2) else r"[\t\n\r\x20-\x7E]"
    is_text = pc.match_substring_regex(cells, rf"^({narrow}|{_WIDE_CHARACTER})*$")
    is_uuid = pc.equal(pc.binary_length(cells), _UUID_SIZE)
    text = pc.if_else(is_text, cells, None).cast(pa.large_string())
    if text.null_count == cells.null_count:
        return text
    uuids = _as_uuids(pc.if_else(is_uuid, cells, None))
    return pc.coalesce(text, uuids, _as_hex(cells))


def _as_hex(cells: pa.Array) -> pa.Array:
    offsets, content = packed_text(cells, null_is_empty=True)
    digits = content[offsets[0] : offsets[-1]].tobytes().hex().encode()
    text = unpacked_text(2 * (offsets - offsets[0]), np.frombuffer(digits, np.uint8))
    return pc.if_else(cells.is_valid(), text, None)


def _as_uuids(cells: pa.Array) -> pa.Array:
    text = _as_hex(cells).cast(pa.large_binary())
    for at in (20, 16, 12, 8):
        text = pc.binary_replace_slice(text, at, at, b"-")
    return text.cast(pa.large_string())


def _without_last_zeros(text: pa.Array) -> pa.Array:
    return pc.replace_substring_regex(text, r"\.0+(Z?)$|(\.\d*[1-9])0+(Z?)$", r"\1\2\3")


def _decimal_text(cells: pa.Array) -> pa.Array:
    text = cells.cast(pa.string())
    if has_any(text, b"E"):  # Arrow gives an exponent to zero, and to very small numbers.
        has_exponent = pc.match_substring(text, "E").fill_null(False)
        plain = [f"{value:f}" for value in cells.filter(has_exponent).to_pylist()]
        text = pc.replace_with_mask(text, has_exponent, pa.array(plain, pa.string()))
    return _without_last_zeros(text)
