"""Layers that look rows up in a table."""

import numbers
from collections.abc import Sequence

import numpy as np

from .. import _native, unique_name
from .._graph._parameters import ParamAttrLike, create_parameter, create_table
from .._graph._program import Variable, call_op
from .._runtime._tiering import MemoryLimit, SpillDir, bytes_in, folder_in
from .._types import DTypeLike, as_int64, as_shape, dtype_name
from ..initializer import Xavier
from ._building import layer


@layer
def sparse_embedding(
    input: Variable,
    size: int | Sequence[int],
    *,
    param_attr: ParamAttrLike = None,
    padding_idx: int | None = None,
    min_count: int | None = None,
    ttl_steps: int | None = None,
    max_keys: int | None = None,
    dtype: DTypeLike = "float32",
    max_waiting: int | None = None,
    eviction: str | None = None,
    memory_limit: MemoryLimit = None,
    spill_dir: SpillDir = None,
) -> Variable:
    """Looks keys up in a table that grows as they appear. Every 64-bit value is a key.

    `size` is the width, or Fluid's `[anything, width]`. The result has the shape of `input`, less a
    final 1, and then the width. Rows start uniform in ±0.01, unless `param_attr` has an
    initializer. `padding_idx` is a literal key, -1 included, that reads as zeros. In a program
    cloned for test, an unseen key reads as zeros and is not added.

    A key gets its row once it has been seen `min_count` times; `max_waiting` keys, by default 2^22,
    can be counted at once. It is dropped after `ttl_steps` steps without it, or as the least
    recently used of more than `max_keys`; with `eviction="lfu"`, as the least frequently used. With
    a `dtype` of "float16" or "bfloat16" the rows are stored so, and the result is float32.

    Rows beyond `memory_limit`, in bytes or as text such as "8GB", spill to a file in `spill_dir`,
    which changes no result. docs/tables.md has the details.
    """
    if np.shape(size) not in ((), (2,)):
        raise ValueError(f"size must be the width or [anything, width], not {size}")
    if (name := dtype_name(dtype)) not in ("float32", "float64", "float16", "bfloat16"):
        raise _native.Error(
            f'a table cannot hold {name}. Its dtype must be "float32" or "float64", or to save '
            'memory, "float16" or "bfloat16"'
        )
    prefix = unique_name.generate("sparse_embedding")
    [width] = as_shape(np.ravel(size)[-1:])
    limits = {
        "min_count": min_count or None,
        "ttl_steps": ttl_steps,
        "max_keys": max_keys,
        "max_waiting": max_waiting,
        "memory_limit": bytes_in(memory_limit) or None,
    }
    for option, limit in limits.items():
        is_count = isinstance(limit, numbers.Integral) and not isinstance(limit, bool)
        if limit is not None and not (is_count and limit >= 1):
            raise ValueError(f"{option} must be a positive integer or None, not {limit!r}")
    texts = {"eviction": eviction, "spill_dir": folder_in(spill_dir) or None}
    table, draw = create_table(param_attr, f"{prefix}.w", width, dtype, limits | texts)
    return call_op(
        "lookup_sparse_table",
        prefix,
        W=table,
        Ids=input,
        padding_idx=None if padding_idx is None else as_int64([padding_idx], "padding_idx")[0],
        literal_padding=padding_idx is not None,
        keep_ids_shape=input.shape[-1] != 1,
        **draw,
    )


@layer
def embedding(
    input: Variable,
    size: Sequence[int],
    is_sparse: bool = False,
    is_distributed: bool = False,
    padding_idx: int | None = None,
    param_attr: ParamAttrLike = None,
    dtype: DTypeLike = "float32",
) -> Variable:
    """Looks ids up in a fixed table of `size`, [rows, width]. The width replaces their final 1.

    `is_sparse` makes the table's gradient a SelectedRows. `padding_idx` is a row that reads as
    zeros, counted from the end if negative.
    """
    return fixed_lookup(
        "lookup_table", input, size, is_sparse, is_distributed, padding_idx, param_attr, dtype
    )


@layer
def embedding_v2(
    input: Variable,
    size: Sequence[int],
    is_sparse: bool = False,
    is_distributed: bool = False,
    padding_idx: int | None = None,
    param_attr: ParamAttrLike = None,
    dtype: DTypeLike = "float32",
) -> Variable:
    """Like `layers.embedding`, for ids of any shape, to which the width is appended."""
    return fixed_lookup(
        "lookup_table_v2", input, size, is_sparse, is_distributed, padding_idx, param_attr, dtype
    )


def fixed_lookup(
    type: str,
    ids: Variable,
    size: Sequence[int],
    is_sparse: bool,
    is_distributed: bool,
    padding_idx: int | None,
    param_attr: ParamAttrLike,
    dtype: DTypeLike,
    prefix: str | None = None,
) -> Variable:
    if np.shape(size) != (2,):
        raise ValueError(f"size must be [rows, width], not {size}; sparse_embedding needs no rows")
    if padding_idx is not None and not -size[0] <= padding_idx < size[0]:
        raise ValueError(f"padding_idx is {padding_idx}, but the table has {size[0]} rows")
    prefix = prefix or unique_name.generate("embedding")
    return call_op(
        type,
        prefix,
        W=create_parameter(param_attr, f"{prefix}.w", size, dtype, Xavier()),
        Ids=ids,
        is_sparse=is_sparse,
        is_distributed=is_distributed,
        padding_idx=None if padding_idx is None else padding_idx % size[0],
    )
