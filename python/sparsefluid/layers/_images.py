"""Layers over channels: convolution and pooling of images, and batch normalization."""

import math
from collections.abc import Sequence
from typing import Any, Literal, TypeAlias

import numpy as np

from .. import _native, unique_name
from .._graph._parameters import ParamAttr, ParamAttrLike, create_parameter
from .._graph._program import Variable, call_op, default_main_program
from ..initializer import Constant, Normal
from ._building import activate, layer, without_gradient
from ._shapes import transpose
from ._tensors import fill_constant_batch_size_like

Pair: TypeAlias = int | Sequence[int]  # Height and width, or one number for both.
Padding: TypeAlias = Pair | str | Sequence[Sequence[int]]


@layer
def conv2d(
    input: Variable,
    num_filters: int,
    filter_size: Pair,
    stride: Pair = 1,
    padding: Padding = 0,
    dilation: Pair = 1,
    groups: int | None = None,
    param_attr: ParamAttrLike = None,
    bias_attr: ParamAttrLike | Literal[False] = None,
    use_cudnn: bool = True,
    act: str | None = None,
    name: str | None = None,
    data_format: str = "NCHW",
) -> Variable:
    """Convolves [samples, channels, height, width] images, or with "NHWC" those with channels last.

    `padding` is a number, [vertical, horizontal], [top, bottom, left, right], a pair for each of
    the four axes, "SAME" or "VALID". Each of the `groups` of filters sees only its own channels.
    """
    images = _channels_first(input, data_format)
    channels, groups = images.shape[1], 1 if groups is None else groups
    if channels < 1 or groups < 1 or channels % groups:
        raise ValueError(f"the input's {channels} channels cannot form {groups} groups")
    # Fluid names the parameters after the op, and picks the op in this way.
    type = "depthwise_conv2d" if groups == channels and not use_cudnn else "conv2d"
    prefix = name or unique_name.generate(type)
    window = _pair(filter_size, "filter_size")
    default = Normal(0, math.sqrt(2 / max(channels * math.prod(window), 1)))
    shape = [num_filters, channels // groups, *window]
    out = call_op(
        type,
        prefix,
        Input=images,
        Filter=create_parameter(param_attr, f"{prefix}.w", shape, input.dtype, default),
        strides=_pair(stride, "stride"),
        dilations=_pair(dilation, "dilation"),
        groups=groups,
        **_padding_attrs(padding, data_format),
    )
    if bias_attr is not False:
        bias = create_parameter(bias_attr, f"{prefix}.b", [num_filters], input.dtype, Constant())
        out = call_op("elementwise_add", prefix, X=out, Y=bias, axis=1)
    return activate(_in_format(out, data_format), act, prefix)


@layer
def pool2d(
    input: Variable,
    pool_size: Pair = -1,
    pool_type: str = "max",
    pool_stride: Pair = 1,
    pool_padding: Padding = 0,
    global_pooling: bool = False,
    use_cudnn: bool = True,
    ceil_mode: bool = False,
    name: str | None = None,
    exclusive: bool = True,
    data_format: str = "NCHW",
) -> Variable:
    """The "max" or "avg" of each window, or with `global_pooling` of each whole channel.

    The padding is given as `conv2d`'s is, and counts in an average unless `exclusive`. `ceil_mode`
    keeps a last window that overhangs it.
    """
    out = call_op(
        "pool2d",
        name,
        X=_channels_first(input, data_format),
        pooling_type=pool_type,
        ksize=_pair(pool_size, "pool_size"),
        strides=_pair(pool_stride, "pool_stride"),
        global_pooling=global_pooling,
        ceil_mode=ceil_mode,
        exclusive=exclusive,
        **_padding_attrs(pool_padding, data_format),
    )
    return _in_format(out, data_format)


@layer
def batch_norm(
    input: Variable,
    act: str | None = None,
    is_test: bool = False,
    momentum: float = 0.9,
    epsilon: float = 1e-05,
    param_attr: ParamAttrLike = None,
    bias_attr: ParamAttrLike = None,
    data_layout: str = "NCHW",
    in_place: bool = False,
    name: str | None = None,
    moving_mean_name: str | None = None,
    moving_variance_name: str | None = None,
    do_model_average_for_mean_and_var: bool = True,
    use_global_stats: bool = False,
) -> Variable:
    """Gives each channel mean 0 and variance 1 over the batch, then scales and shifts it.

    The channels are axis 1, or with "NHWC" the last. In a job the batch is that of all ranks. Each
    step that succeeds moves running statistics towards the batch's, by 1 - `momentum`. Those are
    used instead, and left alone, with `is_test` or `use_global_stats` and in a clone for test.
    """
    if (rank := len(input.shape)) < 2:
        raise ValueError(f"the input needs an axis of channels, but its shape is {input.shape}")
    prefix = name or unique_name.generate("batch_norm")
    axis = rank - 1 if data_layout == "NHWC" else 1

    def by_channel(attr: ParamAttrLike, key: str, start: float) -> Variable:
        shape = [input.shape[axis]]
        return create_parameter(attr, f"{prefix}.{key}", shape, input.dtype, Constant(start))

    scale, bias = by_channel(param_attr, "w", 1), by_channel(bias_attr, "b", 0)
    running_mean = by_channel(ParamAttr(moving_mean_name, trainable=False), "w", 0)
    running_variance = by_channel(ParamAttr(moving_variance_name, trainable=False), "w", 1)
    mean = variance = None
    if not (is_test or use_global_stats):
        mean, variance = _moments(input, axis, f"{prefix}.batch")
        _follow(input, {running_mean: mean, running_variance: variance}, momentum)
    out = call_op(
        "batch_norm",
        prefix,
        X=input,
        Scale=scale,
        Bias=bias,
        Mean=running_mean,
        Variance=running_variance,
        BatchMean=mean,
        BatchVariance=variance,
        epsilon=epsilon,
        data_layout=data_layout,
        is_test=is_test or use_global_stats,
    )
    return activate(out, act, prefix)


def _moments(x: Variable, axis: int, prefix: str) -> tuple[Variable, Variable]:
    """Returns each channel's mean and variance."""
    others = [other for other in range(len(x.shape)) if other != axis]
    mean = call_op("reduce_mean", prefix, X=x, dim=others)
    centred = call_op("elementwise_sub", prefix, X=x, Y=mean, axis=axis)
    return mean, call_op("reduce_mean", prefix, X=call_op("square", prefix, X=centred), dim=others)


def _follow(batch: Variable, latest: dict[Variable, Variable], momentum: float) -> None:
    """Moves each running statistic towards its latest value, in ops that a test leaves out."""
    with default_main_program()._in_role(_native.OpRole.OPTIMIZE):
        ones = fill_constant_batch_size_like(batch, [-1, 1], batch.dtype, 1)
        count = without_gradient(call_op("reduce_sum", X=ones, reduce_all=True))
        for running, value in latest.items():
            call_op(
                "moving_average",
                Average=running,
                X=value,
                Count=count,
                Out=running,
                momentum=momentum,
            )


def _pair(value: Pair, name: str) -> list[int]:
    sizes = np.asarray(value)
    if sizes.dtype.kind not in "iu" or sizes.shape not in ((), (2,)):
        raise ValueError(f"{name} must be an integer or two, not {value!r}")
    return [int(size) for size in np.broadcast_to(sizes, 2)]


def _padding_attrs(padding: Padding, data_format: str) -> dict[str, Any]:
    if isinstance(padding, str):
        return {"padding_algorithm": padding.upper()}
    sizes = np.asarray(padding)
    if sizes.shape == (4, 2):
        unpadded = [0, 3 if data_format == "NHWC" else 1]
        if sizes[unpadded].any():
            raise ValueError(f"the samples and channels cannot be padded, as {padding} asks")
        sizes = np.delete(sizes, unpadded, 0).ravel()
    return {"paddings": sizes if sizes.ndim else _pair(sizes.item(), "padding")}


def _channels_first(images: Variable, data_format: str) -> Variable:
    if data_format not in ("NCHW", "NHWC"):
        raise ValueError(f"data_format must be NCHW or NHWC, not {data_format!r}")
    if len(images.shape) != 4:
        raise ValueError(f"images must have 4 dimensions, but their shape is {images.shape}")
    return images if data_format == "NCHW" else transpose(images, [0, 3, 1, 2])


def _in_format(images: Variable, data_format: str) -> Variable:
    return images if data_format == "NCHW" else transpose(images, [0, 2, 3, 1])
