"""Layers that only move numbers."""

import operator
from collections.abc import Sequence

from .._graph._program import Variable, call_op
from ._building import activate, layer, outputs_of

_FARTHEST = 2**31 - 1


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
    """Reshapes without a copy. A 0 keeps the size that `x` has there, and a -1 takes the rest."""
    if actual_shape is not None:
        raise ValueError("actual_shape is not supported; use 0 and -1 in shape")
    return activate(call_op("reshape2", name, X=x, shape=shape), act, name)


@layer
def slice(
    input: Variable, axes: Sequence[int], starts: Sequence[int], ends: Sequence[int]
) -> Variable:
    """Keeps [start, end) of each of `axes`. The bounds work as in Python."""
    starts, ends = ([max(-_FARTHEST, min(at, _FARTHEST)) for at in b] for b in (starts, ends))
    return call_op(
        "slice", Input=input, axes=axes, starts=starts, ends=ends, infer_flags=[1] * len(axes)
    )


@layer
def gather(input: Variable, index: Variable, overwrite: bool = True) -> Variable:
    """The rows of `input` that `index`, of shape [n] or [n, 1], lists.

    The gradients of a repeated row are added up, whatever `overwrite` says.
    """
    return call_op("gather", X=input, Index=index)


@layer
def transpose(x: Variable, perm: Sequence[int], name: str | None = None) -> Variable:
    """Axis i of the result is axis `perm[i]` of `x`."""
    return call_op("transpose2", name, X=x, axis=perm)


@layer
def split(
    input: Variable, num_or_sections: int | Sequence[int], dim: int = -1, name: str | None = None
) -> list[Variable]:
    """Cuts axis `dim` into that many equal parts, or parts of those sizes. A -1 takes the rest."""
    if isinstance(num_or_sections, Sequence):
        count, num, sections = len(num_or_sections), 0, num_or_sections
    else:
        count = num = operator.index(num_or_sections)
        sections = None
    if count < 1:
        raise ValueError(f"split needs at least one part, not {num_or_sections}")
    return outputs_of("split", ["Out"] * count, name, X=input, axis=dim, num=num, sections=sections)
