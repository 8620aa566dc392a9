"""Layers over the sequences of ragged tensors. Each takes the innermost level of the LoD."""

from typing import Literal

from .. import unique_name
from .._graph._parameters import ParamAttrLike, create_parameter
from .._graph._program import Variable, call_op
from .._types import DTypeLike, dtype_code
from ..initializer import Xavier
from ._building import activate, add_bias, layer, without_gradient


@layer
def sequence_pool(
    input: Variable,
    pool_type: str,
    is_test: bool = False,
    pad_value: float = 0.0,
    *,
    weights: Variable | None = None,
) -> Variable:
    """One row for each sequence: its "sum", "average", "sqrt", "max", "first" or "last".

    "sqrt" is the sum over the root of the length. The first three take `weights`, one for each
    row, by which the rows are multiplied first.
    """
    return call_op(
        "sequence_pool", X=input, Weights=weights, pooltype=pool_type.upper(), pad_value=pad_value
    )


@layer
def sequence_first_step(input: Variable) -> Variable:
    """The first row of each sequence."""
    return sequence_pool(input, "first")


@layer
def sequence_last_step(input: Variable) -> Variable:
    """The last row of each sequence."""
    return sequence_pool(input, "last")


@layer
def sequence_softmax(input: Variable, use_cudnn: bool = False, name: str | None = None) -> Variable:
    """Weights that add up to 1 within each sequence, in each column."""
    return call_op("sequence_softmax", name, X=input)


@layer
def sequence_expand(
    x: Variable, y: Variable, ref_level: int = -1, name: str | None = None
) -> Variable:
    """Repeats row i of `x` as often as sequence i of `y` is long, which gives it the LoD of `y`.

    If `x` is ragged, its sequences are repeated. `ref_level` picks an outer level of `y`.
    """
    return call_op("sequence_expand", name, X=x, Y=y, ref_level=ref_level)


@layer
def sequence_conv(
    input: Variable,
    num_filters: int,
    filter_size: int = 3,
    filter_stride: int = 1,
    padding: bool = True,
    padding_start: int | None = None,
    bias_attr: ParamAttrLike | Literal[False] = None,
    param_attr: ParamAttrLike = None,
    act: str | None = None,
    name: str | None = None,
) -> Variable:
    """A fully connected layer on a window of `filter_size` rows around each row.

    The window starts `padding_start` rows from its own, by default -(filter_size // 2). Beyond the
    sequence's ends it holds zeros, whatever `padding` says.
    """
    prefix = name or unique_name.generate("sequence_conv")
    shape = [filter_size * input.shape[-1], num_filters]
    out = call_op(
        "sequence_conv",
        prefix,
        X=input,
        Filter=create_parameter(param_attr, f"{prefix}.w", shape, input.dtype, Xavier()),
        contextLength=filter_size,
        contextStart=-(filter_size // 2) if padding_start is None else padding_start,
        contextStride=filter_stride,
    )
    return activate(add_bias(out, bias_attr, prefix), act, prefix)


@layer
def sequence_mask(
    x: Variable, maxlen: int | None = None, dtype: DTypeLike = "int64", name: str | None = None
) -> Variable:
    """Ones within each padded sequence, and zeros in its padding. `x` has their lengths.

    The result has the shape of `x`, and then `maxlen`, which by default is the largest length.
    """
    mask = call_op("sequence_mask", name, X=x, maxlen=maxlen, out_dtype=dtype_code(dtype))
    return without_gradient(mask)
