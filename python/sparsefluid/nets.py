"""Layers that often go together."""

from typing import Literal

from . import layers
from ._graph._parameters import ParamAttrLike
from ._graph._program import Variable
from .layers._building import layer

__all__ = ["sequence_conv_pool"]


@layer
def sequence_conv_pool(
    input: Variable,
    num_filters: int,
    filter_size: int,
    param_attr: ParamAttrLike = None,
    act: str | None = "sigmoid",
    pool_type: str = "max",
    bias_attr: ParamAttrLike | Literal[False] = None,
) -> Variable:
    """`layers.sequence_conv`, then `layers.sequence_pool`: one row for each sequence."""
    rows = layers.sequence_conv(
        input, num_filters, filter_size, bias_attr=bias_attr, param_attr=param_attr, act=act
    )
    return layers.sequence_pool(rows, pool_type)
