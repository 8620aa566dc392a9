"""Turns the cells of a table into keys, by the rules of the `sparsefluid` command.

`cells` is an Arrow array or a list, of text or integers; a null is an empty cell. docs/formats.md
has the rules, and paddle/base/features.h the same routines for C++. `key_rule` is that of a model's
recipe.
"""

from typing import Any, TypeAlias

import numpy as np
import numpy.typing as npt

from . import _native
from ._runtime import _arrow

__all__ = ["MISSING", "bag_keys", "bucket_keys", "id_keys", "id_texts", "parse_numbers"]

MISSING = 0  # The key of a cell with no value, and of nothing else. Make it the `padding_idx`.

_Integers: TypeAlias = npt.NDArray[np.int64]


def id_keys(namespace: str, cells: Any, *, key_rule: int = 1) -> _Integers:
    """One key for each cell."""
    return _native.id_keys(namespace, _rule(key_rule), *_packed(cells))


def bag_keys(
    namespace: str, cells: Any, separator: str, *, key_rule: int = 1
) -> tuple[_Integers, _Integers]:
    """A `(keys, offsets)` feed, from cells that each have any number of ids."""
    return _native.bag_keys(namespace, _rule(key_rule), separator, *_packed(cells))


def id_texts(cells: Any, separator: str | None = None, *, key_rule: int = 1) -> Any:
    """An Arrow array of the id behind each key of `id_keys` or `bag_keys` that is not MISSING."""
    return _arrow.unpacked_text(
        *_native.id_texts(_rule(key_rule), separator or "", *_packed(cells))
    )


def parse_numbers(cells: Any) -> npt.NDArray[np.float64]:
    """NaN for a missing number, and infinity for anything else that is not a finite one."""
    return _native.parse_numbers(*_packed(cells))


def bucket_keys(namespace: str, numbers: npt.ArrayLike, edges: npt.ArrayLike) -> _Integers:
    """A number's key is that of its bucket: how many of the `edges` it reaches. NaN is MISSING."""
    edges, numbers = (np.asarray(values, np.float64).ravel() for values in (edges, numbers))
    return _native.bucket_keys(namespace, edges, numbers)


def _rule(number: int) -> _native.KeyRule:
    if number not in (1, 2):
        raise ValueError(f"key_rule must be 1 or 2, not {number!r}")
    return _native.KeyRule(number)


def _packed(cells: Any) -> tuple[npt.NDArray[np.int64], npt.NDArray[np.uint8]]:
    import pyarrow as pa

    if isinstance(cells, str | bytes):
        raise TypeError("expected a list of cells, not one string")
    return _arrow.packed_text(
        cells if _arrow.is_arrow(cells) else pa.array(cells), null_is_empty=True
    )
