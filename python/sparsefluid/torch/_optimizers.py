"""Optimizers for tables, with PyTorch's names and defaults. Only the rows with a gradient move."""

import math
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import torch

from ._parameter import TableParameter

Parameters = Iterable[torch.Tensor] | Iterable[dict[str, Any]]
Numbers = Mapping[str, float]


class TableOptimizer(torch.optim.Optimizer):
    """It holds only settings. Its state, and its count of steps, are in the table."""

    _op: str

    def __init__(self, params: Parameters, **defaults: Any) -> None:
        super().__init__(params, defaults)

    def add_param_group(self, param_group: dict[str, Any]) -> None:
        super().add_param_group(param_group)
        group = self.param_groups.pop()
        if not all(isinstance(parameter, TableParameter) for parameter in group["params"]):
            raise TypeError("this optimizer is for tables alone; give it table_parameters(model)")
        for name in ("weight_decay", "momentum", "maximize"):
            if group.get(name):
                raise ValueError(f"the optimizers for tables have no {name}")
        for name in self.defaults.keys() - {"betas", "lr_power"}:
            if not 0 <= group[name] < math.inf:
                raise ValueError(f"{name} cannot be {group[name]}")
        if (
            not all(0 <= beta < 1 for beta in group.get("betas", ()))
            or group.get("lr_power", 0) > 0
        ):
            raise ValueError("betas must be in [0, 1), and lr_power cannot be positive")
        self.param_groups.append(group)

    def zero_grad(self, set_to_none: bool = True) -> None:
        for group in self.param_groups:
            for table in group["params"]:
                table.grad = None

    @torch.compiler.disable
    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        """Also the moment at which tables age, and drop the keys that their bounds say must go."""
        with torch.enable_grad():
            loss = closure() if closure else None
        for group in self.param_groups:
            for table in filter(TableParameter.has_gradient, group["params"]):
                step = table.updates[self._op] + 1
                scalars = {"LearningRate": float(group["lr"]), **self._scalars(group, step)}
                table.update(self._op, scalars, self._attributes(group))
        return loss

    def _scalars(self, group: dict[str, Any], step: int) -> Numbers:
        return {}

    def _attributes(self, group: dict[str, Any]) -> Numbers:
        return {}


class SGD(TableOptimizer):
    """Plain gradient descent."""

    _op = "sgd"

    def __init__(self, params: Parameters, lr: float = 1e-3) -> None:
        super().__init__(params, lr=lr)


class Adagrad(TableOptimizer):
    """As `torch.optim.Adagrad`."""

    _op = "adagrad"

    def __init__(
        self,
        params: Parameters,
        lr: float = 1e-2,
        lr_decay: float = 0,
        *,
        initial_accumulator_value: float = 0,
        eps: float = 1e-10,
    ) -> None:
        initial = {"initial_accumulator_value": initial_accumulator_value}
        super().__init__(params, lr=lr, lr_decay=lr_decay, eps=eps, **initial)

    def _scalars(self, group: dict[str, Any], step: int) -> Numbers:
        return {"LearningRate": float(group["lr"]) / (1 + (step - 1) * group["lr_decay"])}

    def _attributes(self, group: dict[str, Any]) -> Numbers:
        return {
            "epsilon": group["eps"],
            "initial_accumulator_value": group["initial_accumulator_value"],
        }


class RowwiseAdagrad(Adagrad):
    """Adagrad with one sum for each row, from the mean of its squares: half the memory."""

    _op = "rowwise_adagrad"


class SparseAdam(TableOptimizer):
    """As `torch.optim.SparseAdam`."""

    _op = "adam"

    def __init__(
        self,
        params: Parameters,
        lr: float = 1e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
    ) -> None:
        super().__init__(params, lr=lr, betas=betas, eps=eps)

    def _scalars(self, group: dict[str, Any], step: int) -> Numbers:
        return {"Beta1Pow": group["betas"][0] ** step, "Beta2Pow": group["betas"][1] ** step}

    def _attributes(self, group: dict[str, Any]) -> Numbers:
        return {"beta1": group["betas"][0], "beta2": group["betas"][1], "epsilon": group["eps"]}


class Ftrl(TableOptimizer):
    """As `sparsefluid.optimizer.Ftrl`, for linear weights."""

    _op = "ftrl"

    def __init__(
        self, params: Parameters, lr: float, l1: float = 0, l2: float = 0, lr_power: float = -0.5
    ) -> None:
        super().__init__(params, lr=lr, l1=l1, l2=l2, lr_power=lr_power)

    def _attributes(self, group: dict[str, Any]) -> Numbers:
        return {name: group[name] for name in ("l1", "l2", "lr_power")}
