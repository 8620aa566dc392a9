"""Rules for the ops over channels. ONNX Runtime's Conv and AveragePool run only in float32, so
these gather the windows."""

from collections.abc import Sequence

import numpy as np

from .._graph import Value
from ._call import Call, rule


@rule("conv2d", "depthwise_conv2d")
def _conv2d(c: Call) -> Value:
    groups, (_, channels, *lengths) = c.attrs["groups"], c.shape("Filter")
    depth = channels * lengths[0] * lengths[1]
    windows = _windows(c, c["Input"], lengths, c.attrs["dilations"], 0)
    samples, counts = windows.sizes(0, 1), windows.sizes(4)
    columns = windows.reshape(samples, groups, depth, counts.op("ReduceProd"))
    out = c["Filter"].reshape(1, groups, -1, depth).op("Expand", c.graph.vector(samples, 1, 1, 1))
    return out.op("MatMul", columns).reshape(samples, c["Filter"].sizes(0, 1), counts)


@rule("pool2d")
def _pool2d(c: Call) -> Value:
    x, lengths, is_max = c["X"], c.attrs["ksize"], c.attrs["pooling_type"] == "max"
    reduce = "ReduceMax" if is_max else "ReduceMean"
    if c.attrs["global_pooling"]:
        return x.op(reduce, [2, 3])
    pooled = _windows(c, x, lengths, [1, 1], -np.inf if is_max else 0).op(
        reduce, [2, 3], keepdims=0
    )
    if is_max or not c.attrs["exclusive"]:
        return pooled
    ones = c.graph.full([1, 1, x.sizes(2)], 1, x.dtype)
    return pooled / _windows(c, ones, lengths, [1, 1], 0).op(reduce, [2, 3], keepdims=0)


@rule("batch_norm")
def _batch_norm(c: Call) -> Value:
    trailing = c.rank("X") - 2 if c.attrs["data_layout"] == "NCHW" else 0
    scale, bias, mean, variance = (
        c[slot].reshape(-1, *[1] * trailing) for slot in ("Scale", "Bias", "Mean", "Variance")
    )
    spread = variance.op("Add", c.attrs["epsilon"]).op("Sqrt")
    return (c["X"] - mean) * (scale / spread) + bias


def _windows(
    c: Call, images: Value, lengths: Sequence[int], dilations: Sequence[int], outside: float
) -> Value:
    """Returns [samples, channels, taps down, taps across, windows down, windows across]."""
    windows = images.op("Pad", [0, 0, 0, 0, 0, 0, 1, 1], outside)
    for axis in (1, 0):
        size = images.sizes(2 + axis, 3 + axis)
        taps = np.arange(lengths[axis], dtype=np.int64) * dilations[axis]
        pixels = _window_starts(c, axis, size, int(taps[-1]) + 1) + taps[:, None]
        pixels = pixels.replaced(pixels.op("Less", 0), size).op("Min", size)
        windows = windows.op("Gather", pixels, axis=2 + axis)
    return windows.op("Transpose", perm=[0, 1, 2, 4, 3, 5])


def _window_starts(c: Call, axis: int, size: Value, extent: int) -> Value:
    stride: int = c.attrs["strides"][axis]
    paddings, algorithm = c.attrs["paddings"], c.attrs["padding_algorithm"]
    if algorithm == "SAME":
        padding = ((size - 1) / stride * stride + extent - size).op("Max", 0)
        before = padding / 2
    else:
        pair = paddings[2 * axis : 2 * axis + 2] if len(paddings) == 4 else [paddings[axis]] * 2
        pair = [0, 0] if algorithm == "VALID" else pair
        before, padding = c.graph.vector(pair[0]), c.graph.vector(sum(pair))
    room = size + padding - extent + (stride - 1 if c.attrs.get("ceil_mode") else 0)
    return c.graph.op("Range", 0, room.op("Squeeze") + 1, stride) - before
