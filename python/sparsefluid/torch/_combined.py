"""One optimizer over several, for code that takes only one."""

import inspect
from collections.abc import Callable, Iterator, MutableMapping
from typing import Any

import torch

from ._optimizers import TableOptimizer, mark_step_as_failed
from ._parameter import is_table


class Combined(torch.optim.Optimizer):
    """Its `param_groups` and `state` are those of its optimizers, in turn, and not copies.

    The tables step first. So if their gradient is refused, no parameter has changed.
    """

    def __init__(self, *optimizers: torch.optim.Optimizer) -> None:
        if not optimizers or not all(isinstance(x, torch.optim.Optimizer) for x in optimizers):
            raise TypeError("Combined takes one or more optimizers, each as an argument of its own")
        for optimizer in optimizers:
            closure = inspect.signature(type(optimizer).step).parameters.get("closure")
            if closure and closure.default is closure.empty:
                raise TypeError(
                    f"{type(optimizer).__name__} calls the model itself, so it cannot be combined"
                )
        self.optimizers = optimizers
        parameters = [id(p) for group in self.param_groups for p in group["params"]]
        if len(set(parameters)) < len(parameters):
            raise ValueError(
                "a parameter is in more than one of the optimizers; give table_parameters(model) "
                "to one, and dense_parameters(model) to another"
            )
        # A scheduler that finds a setting here expects it in every group.
        common = set.intersection(*(set(optimizer.defaults) for optimizer in optimizers))
        self.__setstate__({"defaults": {name: optimizers[0].defaults[name] for name in common}})

    @property
    def param_groups(self) -> list[dict[str, Any]]:
        return [group for optimizer in self.optimizers for group in optimizer.param_groups]

    @property
    def state(self) -> MutableMapping[torch.Tensor, Any]:
        return _JoinedState(self.optimizers)

    def __getstate__(self) -> dict[str, Any]:
        return {"defaults": self.defaults, "optimizers": self.optimizers}

    def add_param_group(self, param_group: dict[str, Any]) -> None:
        """To the last of its optimizers that is for that kind of parameter."""
        given = param_group["params"]
        parameters = [given] if torch.is_tensor(given) else list(given)
        has_tables = any(is_table(p[1] if isinstance(p, tuple) else p) for p in parameters)
        suited = [x for x in self.optimizers if isinstance(x, TableOptimizer) == has_tables]
        (suited or self.optimizers)[-1].add_param_group(param_group | {"params": parameters})

    def zero_grad(self, set_to_none: bool = True) -> None:
        for optimizer in self.optimizers:
            optimizer.zero_grad(set_to_none=set_to_none)

    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        with torch.enable_grad():
            loss = closure() if closure else None
        waiting = sorted(self.optimizers, key=lambda x: not isinstance(x, TableOptimizer))
        try:
            while waiting:
                waiting.pop(0).step()
        except Exception:
            for optimizer in waiting:
                mark_step_as_failed(optimizer)
            raise
        return loss

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        saved = state_dict["param_groups"]
        sizes = [[len(group["params"]) for group in its] for its in (saved, self.param_groups)]
        if sizes[0] != sizes[1]:
            raise ValueError(
                "that state has groups of {} parameters, but these optimizers have {}".format(
                    *sizes
                )
            )
        remaining = iter(saved)
        for optimizer in self.optimizers:
            groups = [next(remaining) for _ in optimizer.param_groups]
            numbers = {number for group in groups for number in group["params"]}
            state = {
                number: its for number, its in state_dict["state"].items() if number in numbers
            }
            optimizer.load_state_dict({"state": state, "param_groups": groups})


class _JoinedState(MutableMapping[torch.Tensor, Any]):
    def __init__(self, optimizers: tuple[torch.optim.Optimizer, ...]) -> None:
        self._states = [optimizer.state for optimizer in optimizers]
        self._state_of = {
            id(parameter): optimizer.state
            for optimizer in optimizers
            for group in optimizer.param_groups
            for parameter in group["params"]
        }

    def __getitem__(self, parameter: torch.Tensor) -> Any:
        return self._state_of[id(parameter)][parameter]

    def __setitem__(self, parameter: torch.Tensor, value: Any) -> None:
        self._state_of[id(parameter)][parameter] = value

    def __delitem__(self, parameter: torch.Tensor) -> None:
        del self._state_of[id(parameter)][parameter]

    def __contains__(self, parameter: object) -> bool:
        return any(parameter in state for state in self._states)

    def __iter__(self) -> Iterator[torch.Tensor]:
        return (parameter for state in self._states for parameter in state)

    def __len__(self) -> int:
        return sum(map(len, self._states))
