"""Fluid's further layers for recommendation."""

from collections.abc import Sequence

from .. import layers, unique_name
from .._graph._parameters import ParamAttrLike, derived_seed
from .._graph._program import Variable, call_op
from .._graph._steps import step_number
from .._types import DTypeLike
from ..layers import index_sample, sparse_embedding
from ..layers._building import layer
from ..layers._embedding import fixed_lookup

__all__ = [
    "fused_embedding_seq_pool",
    "index_sample",
    "partial_concat",
    "partial_sum",
    "shuffle_batch",
    "sparse_embedding",
]


@layer
def shuffle_batch(x: Variable, seed: int | None = None) -> Variable:
    """Shuffles the vectors along the last axis: anew on each step, but the same in each rerun."""
    prefix = unique_name.generate("shuffle_batch")
    if len(x.shape) < 2 or -1 in x.shape[1:]:
        raise ValueError(f"shuffle_batch needs rows of a known shape, not {x}")
    vectors = layers.reshape(x, [-1, x.shape[-1]])
    seed = seed or derived_seed(prefix)
    order = call_op("random_order", prefix, X=vectors, Step=step_number(), seed=seed)
    return layers.reshape(layers.gather(vectors, order), x.shape)


@layer
def fused_embedding_seq_pool(
    input: Variable,
    size: Sequence[int],
    is_sparse: bool = False,
    padding_idx: int | None = None,
    combiner: str = "sum",
    param_attr: ParamAttrLike = None,
    dtype: DTypeLike = "float32",
) -> Variable:
    """`embedding` and then `sequence_pool`, which the executor fuses anyway."""
    prefix = unique_name.generate("fused_embedding_seq_pool")
    rows = fixed_lookup(
        "lookup_table", input, size, is_sparse, False, padding_idx, param_attr, dtype, prefix
    )
    return layers.sequence_pool(rows, combiner)


@layer
def partial_concat(input: Sequence[Variable], start_index: int = 0, length: int = -1) -> Variable:
    """Puts `length` columns of each matrix side by side; -1 takes all from `start_index` on."""
    return layers.concat(_columns_of_each(input, start_index, length), axis=1)


@layer
def partial_sum(input: Sequence[Variable], start_index: int = 0, length: int = -1) -> Variable:
    """Adds up the columns that `partial_concat` would join."""
    return layers.sum(_columns_of_each(input, start_index, length))


def _columns_of_each(matrices: Sequence[Variable], start: int, length: int) -> list[Variable]:
    parts = []
    for x in [matrices] if isinstance(matrices, Variable) else matrices:
        width = x.shape[-1]
        first = start + width if start < 0 else start
        end = width if length == -1 else first + length
        if len(x.shape) != 2 or not 0 <= first < end <= width:
            raise ValueError(f"cannot take {length} columns from column {start} of {x}")
        parts.append(layers.slice(x, [1], [first], [end]))
    return parts
