"""Turns text into the keys of a growing table."""

from typing import Any

import numpy as np
import numpy.typing as npt

from .. import _native
from . import _arrow


def hash_keys(namespace: str, values: Any) -> npt.NDArray[np.int64]:
    """One key for each value, the same on every machine and in every release.

    `values` is a list, a NumPy array or an Arrow array of strings, bytes or integers; an integer
    counts as its decimal digits. Equal text gives unrelated keys in different namespaces, so use a
    column's name and let columns share a table.
    """
    if isinstance(values, str | bytes):
        raise TypeError("hash_keys takes a list of values, not one string")
    if _arrow.is_arrow(values):
        return _native.hash_texts(namespace, *_arrow.packed_text(values))
    items = np.asarray(values if hasattr(values, "__len__") else list(values), dtype=object)
    texts = [_as_bytes(item, position) for position, item in enumerate(items.flat)]
    offsets = np.cumsum([0, *map(len, texts)], dtype=np.int64)
    keys = _native.hash_texts(namespace, offsets, np.frombuffer(b"".join(texts), np.uint8))
    return keys.reshape(items.shape)


def _as_bytes(item: object, position: int) -> bytes:
    if isinstance(item, bytes):
        return item
    if isinstance(item, str | int | np.integer) and not isinstance(item, bool):
        return str(item).encode()
    raise TypeError(f"hash_keys takes text or integers, but value {position} is {item!r}")
