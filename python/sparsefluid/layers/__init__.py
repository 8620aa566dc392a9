"""Layers: each adds ops to the default main program, and returns the variable they compute."""

from ._dense import (
    concat,
    elementwise_add,
    elementwise_mul,
    elementwise_sub,
    fc,
    mean,
    mul,
    reduce_sum,
    relu,
    reshape,
    scale,
    sequence_pool,
    sigmoid,
    softmax,
)
from ._embedding import embedding, sparse_embedding
from ._inputs import create_global_var, create_parameter, data, fill_constant
from ._losses import cross_entropy, sigmoid_cross_entropy_with_logits, square_error_cost
from ._selected_rows import (
    concat_rows,
    get_tensor_from_selected_rows,
    merge_selected_rows,
    split_selected_rows,
    sum,
    sums,
)

__all__ = [
    "concat",
    "concat_rows",
    "create_global_var",
    "create_parameter",
    "cross_entropy",
    "data",
    "elementwise_add",
    "elementwise_mul",
    "elementwise_sub",
    "embedding",
    "fc",
    "fill_constant",
    "get_tensor_from_selected_rows",
    "mean",
    "merge_selected_rows",
    "mul",
    "reduce_sum",
    "relu",
    "reshape",
    "scale",
    "sequence_pool",
    "sigmoid",
    "sigmoid_cross_entropy_with_logits",
    "softmax",
    "sparse_embedding",
    "split_selected_rows",
    "square_error_cost",
    "sum",
    "sums",
]
