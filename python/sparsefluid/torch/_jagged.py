"""Jagged inputs: nested tensors, and TorchRec's classes, which are known by their methods."""

from collections.abc import Collection
from typing import Any, NamedTuple

import torch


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


def features_in(keyed: Any, names: Collection[str]) -> dict[str, Jagged]:
    """As in TorchRec, it may also hold the features of other collections."""
    values, lengths, weights = keyed.values(), keyed.lengths(), keyed.weights_or_none()
    offsets = torch.nn.functional.pad(lengths.reshape(-1).cumsum(0), (1, 0))
    starts, features, first = keyed.offset_per_key(), {}, 0
    for i, (name, lists) in enumerate(zip(keyed.keys(), keyed.stride_per_key(), strict=True)):
        if name in names:
            its = slice(starts[i], starts[i + 1])
            its_offsets = offsets[first : first + lists + 1] - starts[i]
            features[name] = Jagged(
                values[its], its_offsets, None if weights is None else weights[its]
            )
        first += lists
    if keyed.keys() and not features:
        raise KeyError(
            f"none of {', '.join(keyed.keys())} is among the features {', '.join(names)}"
        )
    if keyed.inverse_indices_or_none() is not None:
        raise ValueError("a KeyedJaggedTensor with inverse_indices is not supported")
    return features
