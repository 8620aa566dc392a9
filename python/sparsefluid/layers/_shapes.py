"""Layers that only move numbers."""

from collections.abc import Sequence

from .._graph._program import Variable, call_op
from ._building import activate, layer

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
    """In `shape`, a 0 copies the size of `x` there and one -1 takes the rest. Nothing is copied."""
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
