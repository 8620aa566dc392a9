"""Layers that often go together."""

from collections.abc import Sequence
from typing import Any, Literal

from . import layers
from ._graph._parameters import ParamAttrLike
from ._graph._program import Variable
from .layers._building import layer
from .layers._images import Padding, Pair

__all__ = [
    "glu",
    "img_conv_group",
    "scaled_dot_product_attention",
    "sequence_conv_pool",
    "simple_img_conv_pool",
]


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


@layer
def simple_img_conv_pool(
    input: Variable,
    num_filters: int,
    filter_size: Pair,
    pool_size: Pair,
    pool_stride: Pair,
    pool_padding: Padding = 0,
    pool_type: str = "max",
    global_pooling: bool = False,
    conv_stride: Pair = 1,
    conv_padding: Padding = 0,
    conv_dilation: Pair = 1,
    conv_groups: int = 1,
    param_attr: ParamAttrLike = None,
    bias_attr: ParamAttrLike | Literal[False] = None,
    act: str | None = None,
    use_cudnn: bool = True,
) -> Variable:
    """`layers.conv2d`, then `layers.pool2d`."""
    geometry = conv_stride, conv_padding, conv_dilation, conv_groups
    images = layers.conv2d(
        input, num_filters, filter_size, *geometry, param_attr, bias_attr, use_cudnn, act
    )
    return layers.pool2d(images, pool_size, pool_type, pool_stride, pool_padding, global_pooling)


@layer
def img_conv_group(
    input: Variable,
    conv_num_filter: Sequence[int],
    pool_size: Pair,
    conv_padding: int | Sequence[Padding] = 1,
    conv_filter_size: int | Sequence[Pair] = 3,
    conv_act: str | None = None,
    param_attr: ParamAttrLike | Sequence[ParamAttrLike] = None,
    conv_with_batchnorm: bool | Sequence[bool] = False,
    conv_batchnorm_drop_rate: float | Sequence[float] = 0.0,
    pool_stride: Pair = 1,
    pool_type: str = "max",
    use_cudnn: bool = True,
) -> Variable:
    """A `layers.conv2d` for each number of filters, then `layers.pool2d`.

    `layers.batch_norm`, and then `layers.dropout`, may follow each. An option that is a list has
    an entry for each convolution.
    """

    def for_each(option: Any) -> Sequence[Any]:
        entries = option if isinstance(option, list | tuple) else [option] * len(conv_num_filter)
        if len(entries) != len(conv_num_filter):
            raise ValueError(f"{option} needs an entry for each of {conv_num_filter}")
        return entries

    options = (
        conv_filter_size,
        conv_padding,
        param_attr,
        conv_with_batchnorm,
        conv_batchnorm_drop_rate,
    )
    images = input
    for filters, size, padding, attr, normalizes, rate in zip(
        conv_num_filter, *map(for_each, options), strict=True
    ):
        act = None if normalizes else conv_act
        images = layers.conv2d(
            images, filters, size, padding=padding, param_attr=attr, use_cudnn=use_cudnn, act=act
        )
        if normalizes:
            images = layers.batch_norm(images, conv_act)
            images = layers.dropout(images, rate) if rate else images
    return layers.pool2d(images, pool_size, pool_type, pool_stride)


@layer
def glu(input: Variable, dim: int = -1) -> Variable:
    """The gated linear unit: the first half along `dim`, times the sigmoid of the second."""
    values, gates = layers.split(input, 2, dim)
    return values * layers.sigmoid(gates)


@layer
def scaled_dot_product_attention(
    queries: Variable,
    keys: Variable,
    values: Variable,
    num_heads: int = 1,
    dropout_rate: float = 0.0,
) -> Variable:
    """`layers.attention` over [sequences, length, width].

    With several heads, each input first goes through an `fc` of its own width. Dropout applies to
    the weights of the values, so it holds those all at once.
    """
    inputs = [queries, keys, values]
    if any(len(x.shape) != 3 for x in inputs):
        raise ValueError("queries, keys and values must each be [sequences, length, width]")
    if num_heads < 1 or any(x.shape[2] % num_heads for x in inputs):
        raise ValueError(
            f"{num_heads} heads cannot share the widths {[x.shape[2] for x in inputs]}"
        )
    if num_heads > 1:
        inputs = [layers.fc(x, x.shape[2], num_flatten_dims=2) for x in inputs]
    if not dropout_rate:
        return layers.attention(inputs[0], inputs[1], inputs[2], num_heads)

    by_head = [layers.reshape(x, [0, 0, num_heads, x.shape[2] // num_heads]) for x in inputs]
    q, k, v = (layers.transpose(x, [0, 2, 1, 3]) for x in by_head)
    weights = layers.softmax(layers.matmul(q, k, transpose_y=True, alpha=k.shape[3] ** -0.5))
    out = layers.matmul(layers.dropout(weights, dropout_rate), v)
    return layers.reshape(layers.transpose(out, [0, 2, 1, 3]), [0, 0, values.shape[2]])
