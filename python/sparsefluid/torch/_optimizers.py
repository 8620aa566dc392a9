"""Optimizers for tables, with PyTorch's names and defaults. Only the rows with a gradient move."""

import math
from collections.abc import Callable, Iterable, Mapping
from operator import attrgetter
from typing import Any, ClassVar

import torch

from .. import _native
from ._parameter import TableParameter, gradient_of, is_table, never_stepped
from ._storage import State, with_optimizer
from ._updates import Update, apply_updates

Parameters = Iterable[torch.Tensor] | Iterable[dict[str, Any]]
Settings = Mapping[str, Any]

_NO_DECAY = {"weight_decay": 0, "decoupled_weight_decay": False}

# Loops over all the tables go through these, and so run no Python for each.
_has_gradient = attrgetter("gradient.exists")
_may_have_failed = attrgetter("gradient.may_have_failed")
_group_of = attrgetter("group")


class TableOptimizer(torch.optim.Optimizer):
    """It holds only settings. Its state, and its count of steps, are in the table."""

    _op: str
    _unsupported: tuple[str, ...] = ("momentum", "maximize", "amsgrad")
    # The table's name for each state of PyTorch's equivalent optimizer.
    _columns: ClassVar[dict[str, str]] = {}

    def __init__(self, params: Parameters, **defaults: Any) -> None:
        super().__init__(params, defaults)

    def add_param_group(self, param_group: dict[str, Any]) -> None:
        super().add_param_group(param_group)
        group = self.param_groups.pop()
        if not all(is_table(parameter) for parameter in group["params"]):
            raise TypeError("this optimizer is for tables alone; give it table_parameters(model)")
        self._check_settings(group)
        self.param_groups.append(group)
        for table in group["params"]:
            table.has_optimizer = True

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        for group in self.param_groups:
            if "weight_decay" not in self._unsupported:  # Settings from release 0.1 lack them.
                group |= _NO_DECAY | group
            for table in group["params"]:
                table.has_optimizer = True

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        """Also takes the state of PyTorch's equivalent, and gives that of row i to the key i."""
        before = {"state": self.state, "param_groups": self.param_groups}
        super().load_state_dict(state_dict)
        try:
            states = []
            for group, given in zip(self.param_groups, state_dict["param_groups"], strict=True):
                self._check_settings(group)
                for table, number in zip(group["params"], given["params"], strict=True):
                    if cast := self.state.get(table):  # To the table's type, perhaps of 16 bits.
                        saved = state_dict["state"].get(number) or cast
                        states.append((table, self._taken_over(table, group, saved)))
        except ValueError:
            self.__setstate__(before)
            raise
        self.state.clear()
        for table, state in states:
            if state:
                table.load(state)

    @torch.compiler.disable
    def zero_grad(self, set_to_none: bool = True) -> None:
        for group in self.param_groups:
            for table in filter(_may_have_failed, group["params"]):
                table.take_back_failed_step()
            _native.zero_gradients(list(map(gradient_of, group["params"])), bool(set_to_none))

    @torch.compiler.disable
    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        """Also the moment at which tables age, and drop the keys that their bounds say must go.

        If the rate or a gradient is not finite, it raises and changes no table. Unless the step is
        then retried, its lookups are taken back too.
        """
        loss = None
        if closure:
            with torch.enable_grad():
                loss = closure()
        try:
            apply_updates(self._updates())
        except Exception:
            mark_step_as_failed(self)
            raise
        return loss

    def _updates(self) -> list[Update]:
        updates = []
        for group in self.param_groups:
            self._refuse_unsupported(group, "leave it out of its param_groups")
            listed = list(filter(_has_gradient, group["params"]))
            if not (tables := list(dict(zip(map(id, listed), listed, strict=True)).values())):
                continue
            if None in (groups := list(map(_group_of, tables))):
                tables[groups.index(None)].require_shared_by_the_job()
            for table in tables if never_stepped else ():
                never_stepped.pop(id(table), None)
            settings = {**self._settings(group), **self._decay(group)}
            updates.append(
                Update(_native.OptimizerSettings(self._op, float(group["lr"]), **settings), tables)
            )
        return updates

    def _refuse_unsupported(self, group: dict[str, Any], advice: str) -> None:
        for name in filter(group.get, self._unsupported):
            raise ValueError(f"sparsefluid's {type(self).__name__} has no {name}; {advice}")

    def _decay(self, group: dict[str, Any]) -> Settings:
        """It reaches only the rows with a gradient."""
        if "weight_decay" in self._unsupported or not group["weight_decay"]:
            return {}
        is_decoupled = bool(group["decoupled_weight_decay"])
        return {"decay": float(group["weight_decay"]), "is_decay_decoupled": is_decoupled}

    def _check_settings(self, group: dict[str, Any]) -> None:
        self._refuse_unsupported(group, "set it to 0")
        # PyTorch adds a default of its own to an optimizer that it has loaded.
        settings = self.defaults.keys() - {"differentiable"}
        if lacking := sorted(settings - group.keys()):
            raise ValueError(
                f"those settings have no {lacking[0]}, so they are not {type(self).__name__}'s; "
                "load them into the kind of optimizer that saved them"
            )
        for name in settings - {"betas", "lr_power"}:
            if not 0 <= group[name] < math.inf:
                raise ValueError(f"{name} cannot be {group[name]}")
        if (
            not all(0 <= beta < 1 for beta in group.get("betas", ()))
            or group.get("lr_power", 0) > 0
        ):
            raise ValueError("betas must be in [0, 1), and lr_power cannot be positive")

    def _taken_over(
        self, table: TableParameter, group: dict[str, Any], saved: dict[str, Any]
    ) -> State | None:
        """The table's state with that of PyTorch's optimizer, or None if that holds nothing yet."""
        names = {name for name, value in saved.items() if value is not None} - {"step"}
        if not names or saved.get("step") == 0:
            return None
        start_afresh = 'To start afresh, load only the settings: state_dict | {"state": {}}'
        if names != self._columns.keys() or "step" not in saved:
            raise ValueError(
                f"{type(self).__name__} cannot take over the state {sorted(names)} of another "
                f"kind of optimizer. {start_afresh}"
            )
        state = table.state()
        keys = state["keys"]
        for name in names:
            count = len(saved[name])
            has_those_keys = len(keys) == count and ((keys >= 0) & (keys < count)).all()
            if (
                saved[name].shape[1:] != table.shape[1:]
                or table.is_renumbered
                or not has_those_keys
            ):
                raise ValueError(
                    f"the optimizer's {name} has shape {list(saved[name].shape)}, so the table "
                    f"must have that width and the keys 0 to {count - 1}, in the rows' order. "
                    f"Build it first, by from_pretrained with no keys. {start_afresh}"
                )
        columns = {
            column: saved[name].to("cpu", table.spec.computed_in)[keys]
            for name, column in self._columns.items()
        }
        columns |= {
            name: values.mean(1, keepdim=True)
            for name, values in columns.items()
            if name.startswith("row_")
        }
        initial = float(group.get("initial_accumulator_value", 0))
        return with_optimizer(state, self._op, int(saved["step"]), columns, initial)

    def _settings(self, group: dict[str, Any]) -> Settings:
        """Returns arguments of `_native.OptimizerSettings`."""
        return {}


def mark_step_as_failed(optimizer: torch.optim.Optimizer) -> None:
    for group in optimizer.param_groups:
        for table in filter(is_table, group["params"]):
            table.gradient.has_failed_step |= table.gradient.exists


class SGD(TableOptimizer):
    """Plain gradient descent."""

    _op = "sgd"

    def __init__(
        self,
        params: Parameters,
        lr: float = 1e-3,
        *,
        weight_decay: float = 0,
        decoupled_weight_decay: bool = False,
    ) -> None:
        decay = {"weight_decay": weight_decay, "decoupled_weight_decay": decoupled_weight_decay}
        super().__init__(params, lr=lr, **decay)


class Adagrad(TableOptimizer):
    """As `torch.optim.Adagrad`."""

    _op = "adagrad"
    _columns: ClassVar = {"sum": "moment"}

    def __init__(
        self,
        params: Parameters,
        lr: float = 1e-2,
        lr_decay: float = 0,
        *,
        initial_accumulator_value: float = 0,
        eps: float = 1e-10,
        weight_decay: float = 0,
        decoupled_weight_decay: bool = False,
    ) -> None:
        initial = {"initial_accumulator_value": initial_accumulator_value}
        decay = {"weight_decay": weight_decay, "decoupled_weight_decay": decoupled_weight_decay}
        super().__init__(params, lr=lr, lr_decay=lr_decay, eps=eps, **initial, **decay)

    def _settings(self, group: dict[str, Any]) -> Settings:
        return {
            "rate_decay": group["lr_decay"],
            "epsilon": group["eps"],
            "initial_state": group["initial_accumulator_value"],
        }


class RowwiseAdagrad(Adagrad):
    """Adagrad with one sum for each row, from the mean of its squares: half the memory."""

    _op = "rowwise_adagrad"
    _columns: ClassVar = {"sum": "row_moment"}


class SparseAdam(TableOptimizer):
    """As `torch.optim.SparseAdam`."""

    _op = "adam"
    _columns: ClassVar = {"exp_avg": "moment1", "exp_avg_sq": "moment2"}

    def __init__(
        self,
        params: Parameters,
        lr: float = 1e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        *,
        weight_decay: float = 0,
        decoupled_weight_decay: bool = False,
    ) -> None:
        decay = {"weight_decay": weight_decay, "decoupled_weight_decay": decoupled_weight_decay}
        super().__init__(params, lr=lr, betas=betas, eps=eps, **decay)

    def _settings(self, group: dict[str, Any]) -> Settings:
        return {"beta1": group["betas"][0], "beta2": group["betas"][1], "epsilon": group["eps"]}


class Ftrl(TableOptimizer):
    """As `sparsefluid.optimizer.Ftrl`, for linear weights. Its `l2` takes the place of decay."""

    _op = "ftrl"
    _unsupported = (*TableOptimizer._unsupported, "weight_decay")

    def __init__(
        self, params: Parameters, lr: float, l1: float = 0, l2: float = 0, lr_power: float = -0.5
    ) -> None:
        super().__init__(params, lr=lr, l1=l1, l2=l2, lr_power=lr_power)

    def _settings(self, group: dict[str, Any]) -> Settings:
        return {"l1": group["l1"], "l2": group["l2"], "rate_power": group["lr_power"]}
