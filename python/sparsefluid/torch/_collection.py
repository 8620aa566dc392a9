"""Many features' modules, looked up together."""

from collections.abc import Mapping, Sequence
from typing import Any

import torch

from ._arguments import outside_graphs
from ._jagged import Jagged, features_in, is_keyed
from ._lookups import look_up, prefetch
from ._modules import Embedding, EmbeddingBag
from ._table_set import Request, set_of


class EmbeddingCollection(torch.nn.ModuleDict):
    """Modules by feature, all looked up in one call. Features may share a module."""

    def __init__(self, modules: Mapping[str, Embedding | EmbeddingBag]) -> None:
        if strays := [n for n, m in modules.items() if not isinstance(m, Embedding | EmbeddingBag)]:
            raise TypeError(f"the feature {strays[0]!r} needs an Embedding or EmbeddingBag of ours")
        super().__init__(modules)

    @outside_graphs
    def forward(
        self, features: Mapping[str, torch.Tensor | tuple[torch.Tensor, ...]]
    ) -> dict[str, torch.Tensor]:
        """Takes some of the features: each one's input, or a tuple of its module's arguments.

        It also takes TorchRec's `KeyedJaggedTensor`, of which it uses the features that it has.
        """
        tables = set_of(self._tables())
        with tables.lookups():
            arguments = arguments_for(self, features)
            if not all(only_looks_up(self[name]) for name in arguments):
                return {name: self[name](*given) for name, given in arguments.items()}
            results = look_up(tables, self, self._requests(arguments))
            return dict(zip(arguments, results, strict=True))

    @outside_graphs
    def prefetch(self, features: Mapping[str, torch.Tensor | tuple[torch.Tensor, ...]]) -> None:
        """As a module's `prefetch`, with the argument of a coming call."""
        prefetch(self._tables(), self, lambda: self._requests(arguments_for(self, features)))

    def _tables(self) -> list[object]:
        return [module._parameters.get("weight") for module in self.values()]

    def _requests(self, arguments: dict[str, Sequence[Any]]) -> list[Request]:
        numbers = {name: number for number, name in enumerate(self)}
        requests = [self[name]._request(*given) for name, given in arguments.items()]
        for name, request in zip(arguments, requests, strict=True):
            request.feature = numbers[name]
        return requests


def arguments_for(modules: torch.nn.ModuleDict, features: Any) -> dict[str, Sequence[Any]]:
    if is_keyed(features):
        features = features_in(features, modules.keys())
    if strays := [name for name in features if name not in modules]:
        raise KeyError(f"there is no feature {strays[0]!r}, only {', '.join(modules)}")
    return {name: _arguments_in(given) for name, given in features.items()}


def _arguments_in(given: Any) -> Sequence[Any]:
    """A list of numbers is taken as one argument, which the module then names as the mistake."""
    is_list = isinstance(given, tuple | list) and not isinstance(given, Jagged)
    return given if is_list and given and not isinstance(given[0], int) else [given]


def only_looks_up(module: torch.nn.Module) -> bool:
    """Whether it has no hooks and no `forward` of its own, so that it need not be called."""
    forward = getattr(module.forward, "__func__", None)
    return forward in (
        Embedding.forward,
        EmbeddingBag.forward,
        EmbeddingCollection.forward,
    ) and not (
        module._forward_pre_hooks
        or module._forward_hooks
        or module._backward_pre_hooks
        or module._backward_hooks
    )
