"""Jagged inputs: nested tensors, and TorchRec's classes, which are known by their methods."""

import itertools
from collections.abc import Collection, Sequence
from typing import Any, NamedTuple

import torch

# The part of a jagged input that is one feature's: the bounds of its keys, and then of its bags.
Window = tuple[int, int, int, int]


class Jagged(NamedTuple):
    values: torch.Tensor
    offsets: torch.Tensor  # With the end of the last list.
    weights: torch.Tensor | None = None

    def nested(self, rows: torch.Tensor) -> torch.Tensor:
        """A row for each value, in the same lists."""
        return torch.nested.nested_tensor_from_jagged(rows, self.offsets)


def as_jagged(given: Any) -> Jagged | None:
    if isinstance(given, Jagged):
        return given
    if not isinstance(given, torch.Tensor):
        if not hasattr(given, "weights_or_none") or is_keyed(given):
            return None
        return Jagged(given.values(), given.offsets(), given.weights_or_none())
    if not given.is_nested:
        return None
    if given.layout != torch.jagged or given.dim() != 2:
        raise TypeError("a nested tensor must have layout=torch.jagged, and hold flat lists")
    if given.lengths() is not None:  # A view with gaps between its lists.
        given = torch.nested.as_nested_tensor(list(given.unbind()), layout=torch.jagged)
    return Jagged(given.values(), given.offsets())


def is_keyed(given: Any) -> bool:
    """Whether it is a `KeyedJaggedTensor`."""
    return hasattr(given, "offset_per_key")


def windows_of(arguments: Sequence[Any]) -> tuple[list[Any], list[Window]] | None:
    """If each module's only argument is jagged, returns their tensors and the windows on those."""
    tensors, windows = [], []
    for given in arguments:
        first, *rest = given if type(given) in (tuple, list) and given else (given,)
        if any(other is not None for other in rest) or not (jagged := as_jagged(first)):
            return None
        tensors.append(tuple(jagged))
        windows.append((0, jagged.values.numel(), 0, jagged.offsets.numel() - 1))
    return tensors, windows


def windows_in(keyed: Any, names: Collection[str]) -> tuple[Jagged, dict[str, Window]]:
    """Returns the lists of all features as one, and where each feature's are.

    As in TorchRec, it may also hold the features of other collections.
    """
    starts, bags = keyed.offset_per_key(), [0, *itertools.accumulate(keyed.stride_per_key())]
    bounds = zip(starts, starts[1:], bags, bags[1:], strict=False)
    windows = {name: its for name, its in zip(keyed.keys(), bounds, strict=True) if name in names}
    if keyed.keys() and not windows:
        raise KeyError(
            f"none of {', '.join(keyed.keys())} is among the features {', '.join(names)}"
        )
    if keyed.inverse_indices_or_none() is not None:
        raise ValueError("a KeyedJaggedTensor with inverse_indices is not supported")
    offsets = torch.nn.functional.pad(keyed.lengths().reshape(-1).cumsum(0), (1, 0))
    return Jagged(keyed.values(), offsets, keyed.weights_or_none()), windows


def features_in(keyed: Any, names: Collection[str]) -> dict[str, Jagged]:
    (values, offsets, weights), windows = windows_in(keyed, names)
    return {
        name: Jagged(
            values[first:end],
            offsets[first_bag : end_bag + 1] - first,
            None if weights is None else weights[first:end],
        )
        for name, (first, end, first_bag, end_bag) in windows.items()
    }
