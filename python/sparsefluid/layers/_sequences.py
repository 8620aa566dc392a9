"""Layers over the sequences of ragged tensors. Each takes the innermost level of the LoD."""

from collections.abc import Sequence
from typing import Literal

from .. import unique_name
from .._graph._indexing import Size
from .._graph._parameters import ParamAttrLike, create_parameter
from .._graph._program import Variable, call_op
from .._types import DTypeLike, dtype_code
from ..initializer import Xavier
from . import _shapes, _tensors
from ._building import activate, add_bias, layer, outputs_of, without_gradient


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
    x: Variable, maxlen: Size | None = None, dtype: DTypeLike = "int64", name: str | None = None
) -> Variable:
    """Ones within each padded sequence, and zeros in its padding. `x` has their lengths.

    The result has the shape of `x`, and then `maxlen`, which by default is the largest length.
    """
    mask = call_op("sequence_mask", name, X=x, maxlen=maxlen, out_dtype=dtype_code(dtype))
    return without_gradient(mask)


@layer
def sequence_pad(
    x: Variable, pad_value: Variable, maxlen: Size | None = None, name: str | None = None
) -> tuple[Variable, Variable]:
    """Returns the sequences as [sequences, maxlen, ...], and their lengths as int64.

    `pad_value` is one number or one row. `maxlen` is by default the longest length, and may not be
    less.
    """
    padded, lengths = outputs_of(
        "sequence_pad", ["Out", "Length"], name, X=x, PadValue=pad_value, padded_length=maxlen
    )
    return padded, without_gradient(lengths)


@layer
def sequence_unpad(x: Variable, length: Variable, name: str | None = None) -> Variable:
    """The reverse of `sequence_pad`: keeps the first `length[i]` steps of `x[i]`."""
    return call_op("sequence_unpad", name, X=x, Length=length)


@layer
def sequence_expand_as(x: Variable, y: Variable, name: str | None = None) -> Variable:
    """Repeats row i of `x` as often as sequence i of `y` is long, whatever LoD `x` has."""
    return call_op("sequence_expand_as", name, X=x, Y=y)


@layer
def sequence_reshape(input: Variable, new_dim: int) -> Variable:
    """Cuts the numbers of each sequence into rows of `new_dim`."""
    return call_op("sequence_reshape", X=input, new_dim=new_dim)


@layer
def sequence_concat(input: Sequence[Variable], name: str | None = None) -> Variable:
    """Sequence i of the result is sequence i of each input in turn."""
    return call_op("sequence_concat", name, X=input)


@layer
def sequence_reverse(x: Variable, name: str | None = None) -> Variable:
    """Reverses the rows of each sequence."""
    return call_op("sequence_reverse", name, X=x)


@layer
def sequence_slice(
    input: Variable, offset: Variable, length: Variable, name: str | None = None
) -> Variable:
    """Keeps `length[i]` rows of sequence i, from its row `offset[i]` on."""
    return call_op("sequence_slice", name, X=input, Offset=offset, Length=length)


@layer
def sequence_enumerate(
    input: Variable, win_size: int, pad_value: int = 0, name: str | None = None
) -> Variable:
    """For each id, the `win_size` ids from it on, with `pad_value` beyond its sequence's end."""
    return call_op("sequence_enumerate", name, X=input, win_size=win_size, pad_value=pad_value)


@layer
def sequence_scatter(
    input: Variable, index: Variable, updates: Variable, name: str | None = None
) -> Variable:
    """Adds sequence i of `updates` to row i of `input`, in the columns that `index` lists."""
    numbers = _tensors.range(0, _shapes.shape(input)[0], 1, index.dtype)
    rows = sequence_expand_as(_shapes.unsqueeze(numbers, 1), index)
    places, terms = _shapes.concat([rows, index], 1), _shapes.reshape(updates, [-1])
    return call_op("scatter_nd_add", name, X=input, Index=places, Updates=terms)


@layer
def lod_reset(
    x: Variable, y: Variable | None = None, target_lod: Sequence[int] | None = None
) -> Variable:
    """The rows of `x` with the LoD of `y`, or with the offsets that `y` or `target_lod` holds."""
    return call_op("lod_reset", X=x, Y=y, target_lod=target_lod)


@layer
def lod_append(x: Variable, level: Variable | Sequence[int]) -> Variable:
    """As `lod_reset`, but the LoD of `x` stays, as the outer levels."""
    given = {"Y" if isinstance(level, Variable) else "target_lod": level}
    return call_op("lod_reset", X=x, append=True, **given)
