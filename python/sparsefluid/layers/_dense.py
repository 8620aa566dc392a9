"""The layers that a network is built from."""

import math
from collections.abc import Sequence
from typing import Literal

from .. import unique_name
from .._graph._parameters import ParamAttrLike, create_parameter, derived_seed
from .._graph._program import Variable, call_op, new_output
from .._graph._steps import step_number
from ..initializer import Constant, Xavier
from ._building import activate, add_bias, layer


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
        if x.dtype.kind != "f":
            raise TypeError(f"fc takes floats, so embed or cast {x}")
        features = x.shape[num_flatten_dims:]
        if not features or -1 in features:
            raise ValueError(f"fc needs known sizes after the first {num_flatten_dims} of {x}")
        weight = create_parameter(
            attr, f"{prefix}.w", [math.prod(features), size], x.dtype, Xavier()
        )
        products.append(call_op("mul", prefix, X=x, Y=weight, x_num_col_dims=num_flatten_dims))
    out = products[0] if len(products) == 1 else call_op("sum", prefix, X=products)
    return activate(add_bias(out, bias_attr, prefix), act, prefix)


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
def softmax(
    input: Variable, use_cudnn: bool = False, name: str | None = None, axis: int = -1
) -> Variable:
    """Probabilities along `axis`, from logits."""
    return call_op("softmax", name, X=input, axis=axis)


@layer
def matmul(
    x: Variable,
    y: Variable,
    transpose_x: bool = False,
    transpose_y: bool = False,
    alpha: float = 1.0,
    name: str | None = None,
) -> Variable:
    """`alpha` times the product of vectors, matrices or batches of matrices, as in NumPy."""
    return call_op(
        "matmul", name, X=x, Y=y, transpose_X=transpose_x, transpose_Y=transpose_y, alpha=alpha
    )


@layer
def cos_sim(X: Variable, Y: Variable) -> Variable:
    """The cosine between each pair of rows, or 0 if either is all zeros. `Y` may be one row."""
    return call_op("cos_sim", X=X, Y=Y)


@layer
def l2_normalize(
    x: Variable, axis: int, epsilon: float = 1e-12, name: str | None = None
) -> Variable:
    """x / sqrt(the sum of x squared along `axis` + epsilon)."""
    return call_op("norm", name, X=x, axis=axis if len(x.shape) > 1 else 0, epsilon=epsilon)


@layer
def layer_norm(
    input: Variable,
    scale: bool = True,
    shift: bool = True,
    begin_norm_axis: int = 1,
    epsilon: float = 1e-5,
    param_attr: ParamAttrLike = None,
    bias_attr: ParamAttrLike | Literal[False] = None,
    act: str | None = None,
    name: str | None = None,
) -> Variable:
    """Standardizes each sample over the axes from `begin_norm_axis` on, then scales and shifts."""
    prefix = name or unique_name.generate("layer_norm")
    features = input.shape[begin_norm_axis:]
    if not features or -1 in features:
        raise ValueError(f"layer_norm needs known sizes from axis {begin_norm_axis} of {input}")
    shape, learnt = [math.prod(features)], {}
    if scale:
        learnt["Scale"] = create_parameter(
            param_attr, f"{prefix}.w", shape, input.dtype, Constant(1)
        )
    if shift and bias_attr is not False:
        learnt["Bias"] = create_parameter(bias_attr, f"{prefix}.b", shape, input.dtype, Constant())
    out = call_op(
        "layer_norm", prefix, X=input, begin_norm_axis=begin_norm_axis, epsilon=epsilon, **learnt
    )
    return activate(out, act, prefix)


@layer
def dropout(
    x: Variable,
    dropout_prob: float,
    is_test: bool = False,
    seed: int | None = None,
    name: str | None = None,
    dropout_implementation: str = "downgrade_in_infer",
) -> Variable:
    """Zeroes each number with that chance: other ones on each step, but the same in each rerun.

    A program cloned for test drops none and multiplies by 1 - `dropout_prob`. With
    "upscale_in_train", training divides by that instead.
    """
    prefix = name or unique_name.generate("dropout")
    out = new_output(prefix)
    return call_op(
        "dropout",
        X=x,
        Step=None if is_test else step_number(),
        Out=out,
        dropout_prob=dropout_prob,
        is_test=is_test,
        seed=seed or derived_seed(out),
        dropout_implementation=dropout_implementation,
    )
