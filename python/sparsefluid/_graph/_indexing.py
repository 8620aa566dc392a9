"""Slices of variables, and the ops behind `x[...]`."""

import operator
from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np

from .._types import attrs_of_array
from ._program import Variable, all_or_nothing, call_op, has_variables

Size: TypeAlias = int | Variable
Sizes: TypeAlias = Sequence[Size] | Variable

_FARTHEST = 2**31 - 1  # A bound is an int32.


def equals(size: float | Variable, number: int) -> bool:
    """Returns whether it is that number, and not a variable."""
    return not isinstance(size, Variable) and size == number


def sliced(
    x: Variable,
    axes: Sequence[int],
    starts: Sizes,
    ends: Sizes,
    strides: Sizes | None = None,
    dropped: Sequence[int] = (),
) -> Variable:
    """Adds `slice`, or with strides `strided_slice`. Each axis in `dropped` must keep one entry."""
    bounds = {"starts": starts, "ends": ends} | ({} if strides is None else {"strides": strides})
    for name, sizes in {"axes": axes, **bounds}.items():
        if isinstance(sizes, int):
            raise TypeError(f"{name} must be a list, such as [{sizes}]")
    lists = [[it] * len(axes) if isinstance(it, Variable) else it for it in bounds.values()]
    is_fixed = [not has_variables(of) for of in zip(*lists, strict=False)]
    return call_op(
        "slice" if strides is None else "strided_slice",
        Input=x,
        axes=list(axes),
        decrease_axis=list(dropped),
        infer_flags=[1 if fixed else -1 for fixed in is_fixed],
        **{name: _clamped(sizes) for name, sizes in bounds.items()},
    )


def _clamped(bounds: Sizes) -> Sizes:
    if isinstance(bounds, Variable):
        return bounds
    return [
        it if isinstance(it, Variable) else max(-_FARTHEST, min(operator.index(it), _FARTHEST))
        for it in bounds
    ]


def _indexed(x: Variable, key: Any) -> Variable:
    with all_or_nothing():
        entries = _entry_for_each_axis(x, key)
        of_axes = [entry for entry in entries if entry is not None]
        lists = [axis for axis, entry in enumerate(of_axes) if _is_list(entry)]
        if len(lists) > 1:
            raise IndexError("only one index may be a list; for several, use layers.gather_nd")
        out, singles = _cut(x, of_axes), [_is_single(entry) for entry in of_axes]
        if lists:
            out = _gathered(out, of_axes[lists[0]], lists[0] - sum(singles[: lists[0]]))
        new_axes, axis = [], 0
        for entry in entries:
            if entry is None:
                new_axes.append(axis)
            if _is_list(entry):
                axis += len(out.shape) - (len(of_axes) - sum(singles) - 1)
            elif not _is_single(entry):
                axis += 1
        if all(singles):
            new_axes = new_axes[1:]  # One number already has the shape [1].
        return call_op("unsqueeze2", X=out, axes=new_axes) if new_axes else out


def _is_single(entry: Any) -> bool:
    if isinstance(entry, Variable):
        return entry.shape == (1,) and entry.dtype != bool
    return isinstance(entry, int)


def _is_list(entry: Any) -> bool:
    return isinstance(entry, Variable | np.ndarray) and not _is_single(entry)


def _entry_for_each_axis(x: Variable, key: Any) -> list[Any]:
    """Returns None for each new axis, and an int, slice, array or variable for each of `x`."""
    entries = [_checked(entry) for entry in (key if isinstance(key, tuple) else (key,))]
    ellipses = [at for at, entry in enumerate(entries) if entry is ...]
    if len(ellipses) > 1:
        raise IndexError("an index may have only one ...")
    masks = [it for it in entries if _is_list(it) and it.dtype == bool]
    if masks and len(masks[0].shape) > 1:
        raise IndexError("a mask must be a vector; use layers.gather_nd(x, layers.where(mask))")
    named = sum(entry is not None and entry is not ... for entry in entries)
    if named > len(x.shape):
        raise IndexError(f'"{x.name}" has shape {x.shape}, but got {named} indices')
    at = ellipses[0] if ellipses else len(entries)
    return [*entries[:at], *[slice(None)] * (len(x.shape) - named), *entries[at + 1 :]]


def _checked(entry: Any) -> Any:
    if entry is None or entry is ... or isinstance(entry, slice | Variable):
        return entry
    array = np.asarray(entry)
    if array.size == 0:
        return array.astype(np.int64)
    if array.dtype.kind not in ("iub" if array.ndim else "iu"):
        raise TypeError(f"a variable cannot be indexed by {entry!r}")
    return array if array.ndim else int(array)


def _require_inside(x: Variable, axis: int, index: int) -> None:
    if (size := x.shape[axis]) >= 0 and not -size <= index < size:
        raise IndexError(f'axis {axis} of "{x.name}" has size {size}, so no index {index}')


def _cut(x: Variable, entries: list[Any]) -> Variable:
    """Applies the single indices and the slices."""
    cuts: dict[int, tuple[Size, Size, Size]] = {}
    for axis, entry in enumerate(entries):
        if isinstance(entry, int):
            _require_inside(x, axis, entry)
        if _is_single(entry):
            cuts[axis] = entry, _FARTHEST if equals(entry, -1) else entry + 1, 1
        elif isinstance(entry, slice) and (bounds := _bounds_of(entry)):
            cuts[axis] = bounds
    if not cuts:
        return x
    starts, ends, steps = map(list, zip(*cuts.values(), strict=True))
    strides = None if all(equals(step, 1) for step in steps) else steps
    dropped = [axis for axis in cuts if _is_single(entries[axis])]
    return sliced(x, list(cuts), starts, ends, strides, dropped)


def _bounds_of(cut: slice) -> tuple[Size, Size, Size] | None:
    """Returns the start, end and step as the ops take them, or None if all is kept."""
    start, end, step = cut.start, cut.stop, 1 if cut.step is None else cut.step
    if isinstance(step, Variable):
        if start is None or end is None:
            raise IndexError("a slice whose step is a variable needs a start and an end")
        return start, end, step
    if step == 1 and end is None and (start is None or equals(start, 0)):
        return None
    if step < 0 and equals(end, -1):
        return 0, 0, step  # The op would go on to position 0, where Python keeps nothing.
    first, last = (0, _FARTHEST) if step > 0 else (-1, -1)
    return first if start is None else start, last if end is None else end, step


def _gathered(x: Variable, index: Any, axis: int) -> Variable:
    """Replaces that axis with the axes of `index`, as NumPy's `take` does."""
    size, rank = x.shape[axis], len(x.shape)
    if index.dtype == bool and -1 not in (size, index.shape[0]) and index.shape[0] != size:
        raise IndexError(f"the mask has {index.shape[0]} entries, but the axis has {size}")
    if isinstance(index, np.ndarray):
        index = np.flatnonzero(index) if index.dtype == bool else index.astype(np.int64)
        for at in (index.min(), index.max()) if index.size else ():
            _require_inside(x, axis, at)
        index = call_op("assign_value", **attrs_of_array(index % size if size > 0 else index))
    if index.dtype == bool:
        places = call_op("where_index", Condition=index)
    else:
        places = call_op("unsqueeze2", X=index, axes=[-1])
    if axis == 0:
        return call_op("gather_nd", X=x, Index=places)
    first = call_op("transpose2", X=x, axis=[axis, *range(axis), *range(axis + 1, rank)])
    out, added = call_op("gather_nd", X=first, Index=places), len(places.shape) - 1
    order = [*range(added, added + axis), *range(added), *range(added + axis, len(out.shape))]
    return call_op("transpose2", X=out, axis=order)


Variable._indexed = _indexed
