"""Reads Arrow arrays where they lie. pyarrow is imported only once such an array turns up."""

from typing import Any

import numpy as np
import numpy.typing as npt

from ._types import Array


def is_arrow(value: object) -> bool:
    """pandas and Polars speak Arrow too, but are better read as the NumPy arrays they also are."""
    speaks_arrow = hasattr(value, "__arrow_c_array__") or hasattr(value, "__arrow_c_stream__")
    return speaks_arrow and not hasattr(value, "__array_ufunc__")


def values_and_offsets(arrow: Any) -> tuple[Array, list[Array]]:
    """Each level of lists becomes a level of offsets, and fixed-size lists become dimensions."""
    import pyarrow as pa

    array = _in_one_piece(arrow)
    levels = []
    while pa.types.is_list(array.type) or pa.types.is_large_list(array.type):
        lengths = array.value_lengths().fill_null(0).to_numpy()
        levels.append(np.concatenate([[0], np.cumsum(lengths)]))
        array = array.flatten()
    shape = [len(array)]
    while pa.types.is_fixed_size_list(_without_nulls(array).type):
        shape.append(array.type.list_size)
        array = array.flatten()
    return array.to_numpy(zero_copy_only=False).reshape(shape), levels


def packed_text(arrow: Any) -> tuple[npt.NDArray[np.int64], npt.NDArray[np.uint8]]:
    """The offsets and bytes of an array of strings, or of integers in decimal."""
    import pyarrow as pa

    array = _without_nulls(_in_one_piece(arrow))
    if pa.types.is_dictionary(array.type):
        array = _without_nulls(array.dictionary_decode())
    if pa.types.is_floating(array.type) or pa.types.is_boolean(array.type):
        raise TypeError(f"expected text or integers, not {array.type}")
    if len(array) == 0:
        return np.zeros(1, np.int64), np.zeros(0, np.uint8)
    array = (array.cast(pa.string()) if pa.types.is_integer(array.type) else array).cast(
        pa.large_binary()
    )
    _, offsets, text = array.buffers()
    return (
        np.frombuffer(offsets, np.int64, len(array) + 1, offset=8 * array.offset),
        np.frombuffer(text or b"", np.uint8),
    )


def _in_one_piece(arrow: Any) -> Any:
    import pyarrow as pa

    chunked = pa.chunked_array(arrow)
    return chunked.chunk(0) if chunked.num_chunks == 1 else chunked.combine_chunks()


def _without_nulls(array: Any) -> Any:
    if array.null_count > 0:
        raise ValueError(f"value {array.is_null().index(True).as_py()} is null")
    return array
