"""Optimizers.

Each updates dense parameters and growing tables from one formula, adding up repeated ids first.
On a growing table, only the rows that a batch touches move.
"""

import abc
from collections.abc import Collection, Sequence
from typing import Any

from . import _native
from ._calls import suggests_keywords
from ._parameters import create_state
from ._program import Op, Program, Variable, all_or_nothing, program_guard
from ._types import VarType
from .backward import append_backward
from .initializer import Constant

__all__ = ["SGD", "Adagrad", "AdagradOptimizer", "Adam", "AdamOptimizer", "SGDOptimizer"]


class _Optimizer(abc.ABC):
    _op_type: str

    def __init__(self, learning_rate: float | Variable, regularization: None) -> None:
        if regularization is not None:
            raise ValueError("regularization is not supported; add the penalty to the loss")
        if not isinstance(learning_rate, Variable) and not 0 <= learning_rate < float("inf"):
            raise ValueError(f"the learning rate cannot be {learning_rate}")
        self._learning_rate = learning_rate

    @abc.abstractmethod
    def _arguments(self, parameter: Variable) -> dict[str, Any]:
        """The op's own slots and attributes, with any state that they need created."""

    @suggests_keywords
    def minimize(
        self,
        loss: Variable,
        startup_program: Program | None = None,
        parameter_list: Sequence[Variable | str] | None = None,
        no_grad_set: Collection[Variable | str] | None = None,
    ) -> tuple[list[Op], list[tuple[Variable, Variable]]]:
        """Adds the backward pass. Returns the update ops, and (parameter, gradient) pairs.

        By default, the optimizer's state is initialized by the same program as the parameters.
        """
        program = loss.block.program
        program._startup = startup_program or program._startup
        with program_guard(program), all_or_nothing():
            pairs = append_backward(loss, parameter_list, no_grad_set)
            return self.apply_gradients(pairs), pairs

    @suggests_keywords
    def apply_gradients(self, params_grads: Sequence[tuple[Variable, Variable]]) -> list[Op]:
        """Adds the updates for pairs from `append_backward`, which optimizers may share out."""
        if not params_grads:
            return []
        program = params_grads[0][0].block.program
        with program_guard(program, program._startup), all_or_nothing():
            dtypes = sorted({parameter.dtype.name for parameter, _ in params_grads})
            rates = {dtype: self._rate_variable(program, dtype) for dtype in dtypes}
            return [self._update(p, grad, rates[p.dtype.name]) for p, grad in params_grads]

    def _rate_variable(self, program: Program, dtype: str) -> Variable:
        if isinstance(self._learning_rate, Variable):
            return self._learning_rate
        name = program._fresh_name("learning_rate")
        return create_state(name, [1], dtype, Constant(self._learning_rate))

    def _update(self, parameter: Variable, gradient: Variable, rate: Variable | str) -> Op:
        program, role = parameter.block.program, _native.OpRole.OPTIMIZE
        if (factor := program._rate_factors.get(parameter.name, 1.0)) != 1.0:
            scaled = program._fresh_name(f"{parameter.name}_learning_rate")
            program._append("scale", {"X": rate, "Out": scaled, "scale": factor}, role)
            rate = scaled
        slots = {"Param": parameter, "Grad": gradient, "LearningRate": rate, "ParamOut": parameter}
        return program._append(self._op_type, slots | self._arguments(parameter), role)


def _state(
    parameter: Variable, slot: str, kind: str, shape: Sequence[int], initial: float
) -> dict[str, Variable]:
    name = parameter.block.program._fresh_name(f"{parameter.name}_{kind}")
    state = create_state(name, shape, parameter.dtype, Constant(initial))
    return {slot: state, f"{slot}Out": state}


def _weight_state(parameter: Variable, slot: str, initial: float = 0.0) -> dict[str, Variable]:
    if parameter.type == VarType.SELECTED_ROWS:
        return {}  # A table keeps it beside its rows.
    return _state(parameter, slot, slot.lower(), parameter.shape, initial)


class SGD(_Optimizer):
    """Plain gradient descent. Here and below, `learning_rate` may be a variable of shape [1]."""

    _op_type = "sgd"

    @suggests_keywords
    def __init__(
        self,
        learning_rate: float | Variable,
        *,
        regularization: None = None,
        name: str | None = None,
    ) -> None:
        super().__init__(learning_rate, regularization)

    def _arguments(self, parameter: Variable) -> dict[str, Any]:
        return {}


class Adagrad(_Optimizer):
    """Divides each weight's step by the root of its summed squared gradients."""

    _op_type = "adagrad"

    @suggests_keywords
    def __init__(
        self,
        learning_rate: float | Variable,
        epsilon: float = 1e-6,
        initial_accumulator_value: float = 0.0,
        *,
        regularization: None = None,
        name: str | None = None,
    ) -> None:
        super().__init__(learning_rate, regularization)
        self._epsilon, self._initial = epsilon, initial_accumulator_value

    def _arguments(self, parameter: Variable) -> dict[str, Any]:
        return {
            **_weight_state(parameter, "Moment", self._initial),
            "epsilon": self._epsilon,
            "initial_accumulator_value": self._initial,
        }


class Adam(_Optimizer):
    """With `lazy_mode`, a sparse gradient moves only its own rows of a dense parameter."""

    _op_type = "adam"

    @suggests_keywords
    def __init__(
        self,
        learning_rate: float | Variable = 0.001,
        beta1: float = 0.9,
        beta2: float = 0.999,
        epsilon: float = 1e-8,
        lazy_mode: bool = False,
        *,
        regularization: None = None,
        name: str | None = None,
    ) -> None:
        super().__init__(learning_rate, regularization)
        if not (0 <= beta1 < 1 and 0 <= beta2 < 1):
            raise ValueError(f"beta1 and beta2 must be in [0, 1), not {beta1} and {beta2}")
        self._attrs = {"beta1": beta1, "beta2": beta2, "epsilon": epsilon, "lazy_mode": lazy_mode}

    def _arguments(self, parameter: Variable) -> dict[str, Any]:
        return {
            **_weight_state(parameter, "Moment1"),
            **_weight_state(parameter, "Moment2"),
            **_state(parameter, "Beta1Pow", "beta1_pow_acc", [1], self._attrs["beta1"]),
            **_state(parameter, "Beta2Pow", "beta2_pow_acc", [1], self._attrs["beta2"]),
            **self._attrs,
        }


SGDOptimizer, AdagradOptimizer, AdamOptimizer = SGD, Adagrad, Adam
