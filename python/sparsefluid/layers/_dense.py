"""Layers over dense tensors."""

import math
from collections.abc import Sequence
from typing import Literal

from .. import unique_name
from .._parameters import ParamAttrLike, create_parameter
from .._program import Variable
from ..initializer import Constant, Xavier
from ._building import activate, call_op, layer


@layer
def fc(
    input: Variable | Sequence[Variable],
    size: int,
    num_flatten_dims: int = 1,
    param_attr: ParamAttrLike | list[ParamAttrLike] = None,
    bias_attr: ParamAttrLike | Literal[False] = None,
    act: str | None = None,
    name: str | None = None,
) -> Variable:
    """A fully connected layer, with one weight matrix for each input.

    An input's dimensions after the first `num_flatten_dims` are flattened into one.
    `bias_attr=False` leaves the bias out.
    """
    prefix = name or unique_name.generate("fc")
    inputs = input if isinstance(input, Sequence) else [input]
    attrs = param_attr if isinstance(param_attr, list) else [param_attr] * len(inputs)
    if len(attrs) != len(inputs):
        raise ValueError(f"fc has {len(inputs)} inputs, but {len(attrs)} entries in param_attr")
    products = []
    for x, attr in zip(inputs, attrs, strict=True):
        features = x.shape[num_flatten_dims:]
        if not features or -1 in features:
            raise ValueError(f"fc needs known sizes after the first {num_flatten_dims} of {x}")
        weight = create_parameter(
            attr, f"{prefix}.w", [math.prod(features), size], x.dtype, Xavier()
        )
        products.append(call_op("mul", prefix, X=x, Y=weight, x_num_col_dims=num_flatten_dims))
    out = products[0] if len(products) == 1 else call_op("sum", prefix, X=products)
    if bias_attr is not False:
        bias = create_parameter(bias_attr, f"{prefix}.b", [size], out.dtype, Constant())
        out = call_op("elementwise_add", prefix, X=out, Y=bias, axis=num_flatten_dims)
    return activate(out, act, prefix)


@layer
def mul(
    x: Variable,
    y: Variable,
    x_num_col_dims: int = 1,
    y_num_col_dims: int = 1,
    name: str | None = None,
) -> Variable:
    """The matrix product, with that many leading dimensions of each forming its rows."""
    return call_op(
        "mul", name, X=x, Y=y, x_num_col_dims=x_num_col_dims, y_num_col_dims=y_num_col_dims
    )


@layer
def elementwise_add(
    x: Variable, y: Variable, axis: int = -1, act: str | None = None, name: str | None = None
) -> Variable:
    """x + y. The one of lower rank starts at `axis`, or at -1 is aligned with the other's end."""
    return activate(call_op("elementwise_add", name, X=x, Y=y, axis=axis), act, name)


@layer
def elementwise_sub(
    x: Variable, y: Variable, axis: int = -1, act: str | None = None, name: str | None = None
) -> Variable:
    """x - y, broadcast as in `elementwise_add`."""
    return activate(call_op("elementwise_sub", name, X=x, Y=y, axis=axis), act, name)


@layer
def elementwise_mul(
    x: Variable, y: Variable, axis: int = -1, act: str | None = None, name: str | None = None
) -> Variable:
    """x * y, broadcast as in `elementwise_add`."""
    return activate(call_op("elementwise_mul", name, X=x, Y=y, axis=axis), act, name)


@layer
def scale(
    x: Variable,
    scale: float = 1.0,
    bias: float = 0.0,
    bias_after_scale: bool = True,
    act: str | None = None,
    name: str | None = None,
) -> Variable:
    """scale * x + bias, or else scale * (x + bias). Takes a SelectedRows too."""
    out = call_op("scale", name, X=x, scale=scale, bias=bias, bias_after_scale=bias_after_scale)
    return activate(out, act, name)


@layer
def concat(input: Sequence[Variable], axis: int = 0, name: str | None = None) -> Variable:
    """Joins tensors along an axis."""
    return call_op("concat", name, X=input, axis=axis)


@layer
def reshape(
    x: Variable,
    shape: Sequence[int],
    actual_shape: None = None,
    act: str | None = None,
    inplace: bool = False,
    name: str | None = None,
) -> Variable:
    """In `shape`, a 0 copies the size of `x` there and one -1 takes the rest. Nothing is copied."""
    if actual_shape is not None:
        raise ValueError("actual_shape is not supported; use 0 and -1 in shape")
    return activate(call_op("reshape2", name, X=x, shape=shape), act, name)


@layer
def reduce_sum(
    input: Variable,
    dim: int | Sequence[int] | None = None,
    keep_dim: bool = False,
    name: str | None = None,
) -> Variable:
    """Sums over the axes `dim`, or over all of them."""
    axes = dim if dim is None or isinstance(dim, Sequence) else [dim]
    return call_op("reduce_sum", name, X=input, dim=axes, keep_dim=keep_dim, reduce_all=not axes)


@layer
def mean(x: Variable, name: str | None = None) -> Variable:
    """The mean of all elements, of shape [1]; 0 if there are none."""
    return call_op("mean", name, X=x)


@layer
def sequence_pool(
    input: Variable, pool_type: str, is_test: bool = False, pad_value: float = 0.0
) -> Variable:
    """One row for each sequence: its "sum", "average" or "sqrt" (sum / sqrt(length))."""
    return call_op("sequence_pool", X=input, pooltype=pool_type.upper(), pad_value=pad_value)


@layer
def relu(x: Variable, name: str | None = None) -> Variable:
    """max(x, 0)."""
    return call_op("relu", name, X=x)


@layer
def sigmoid(x: Variable, name: str | None = None) -> Variable:
    """1 / (1 + exp(-x))."""
    return call_op("sigmoid", name, X=x)


@layer
def softmax(
    input: Variable, use_cudnn: bool = False, name: str | None = None, axis: int = -1
) -> Variable:
    """Probabilities along `axis`, from logits."""
    return call_op("softmax", name, X=input, axis=axis)
