"""Optimizers.

Each updates dense parameters and growing tables from one formula, adding up repeated ids first.
On a growing table, only the rows that a batch touches move.
"""

import abc
import operator
from collections.abc import Collection, Sequence
from numbers import Real
from typing import Any

from . import _native, layers
from ._calls import suggests_keywords
from ._graph import _sharding
from ._graph._op_desc import names_of
from ._graph._parameters import create_state
from ._graph._program import (
    Op,
    Program,
    UpdateOptions,
    Variable,
    all_or_nothing,
    call_op,
    default_main_program,
    program_guard,
)
from ._graph._steps import step_number
from ._graph._training_alone import check_new_updates, has_optimizer
from ._graph._updating import Pairs, updating
from .backward import append_backward
from .clip import _GradientClip, append_gradient_clip_ops
from .initializer import Constant
from .regularizer import _checked, _Regularizer

__all__ = [
    "SGD",
    "Adagrad",
    "AdagradOptimizer",
    "Adam",
    "AdamOptimizer",
    "Ftrl",
    "FtrlOptimizer",
    "GradientMergeOptimizer",
    "Momentum",
    "MomentumOptimizer",
    "RowwiseAdagrad",
    "SGDOptimizer",
]


class _Minimizer(abc.ABC):
    @abc.abstractmethod
    def _apply(self, pairs: Pairs, skip: Variable | None) -> list[Op]:
        """Adds the updates, which do nothing on a step where `skip` is not 0."""

    def _shards(self, program: Program) -> bool:
        """Whether the ranks share the program, which one distributed optimizer decides for all."""
        return _sharding.sharding_of(program) is not None

    @suggests_keywords
    def minimize(
        self,
        loss: Variable,
        startup_program: Program | None = None,
        parameter_list: Sequence[Variable | str] | None = None,
        no_grad_set: Collection[Variable | str] | None = None,
    ) -> tuple[list[Op], list[tuple[Variable, Variable]]]:
        """Adds the backward pass. Returns the update ops, and (parameter, gradient) pairs.

        Several optimizers may minimize one loss, each for its own parameters; they share the pass.
        By default, the optimizer's state is initialized by the same program as the parameters.
        """
        program = loss.block.program
        differentiated = program._differentiated
        try:
            with program_guard(program), all_or_nothing():
                pairs = self.backward(loss, startup_program, parameter_list, no_grad_set)
                return self.apply_gradients(pairs), pairs
        except BaseException:
            program._differentiated = differentiated
            raise

    @suggests_keywords
    def backward(
        self,
        loss: Variable,
        startup_program: Program | None = None,
        parameter_list: Sequence[Variable | str] | None = None,
        no_grad_set: Collection[Variable | str] | None = None,
    ) -> list[tuple[Variable, Variable]]:
        """The first half of `minimize`. It returns the pairs that `apply_gradients` takes."""
        program = loss.block.program
        program._startup = startup_program or program._startup
        chosen = names_of(program.all_parameters() if parameter_list is None else parameter_list)
        frozen = set(names_of(no_grad_set))
        backward = loss.name, {name for name in frozen if not _is_parameter(program, name)}
        with program_guard(program), all_or_nothing():
            if program._differentiated != backward or not loss.block.has_var(f"{loss.name}@GRAD"):
                append_backward(loss, [*program.all_parameters(), *chosen], backward[1])
            pairs = [
                (parameter, loss.block.var(f"{parameter.name}@GRAD"))
                for parameter in map(loss.block.var, dict.fromkeys(chosen))
                if parameter.name not in frozen and loss.block.has_var(f"{parameter.name}@GRAD")
            ]
            if not pairs:
                raise _native.Error(
                    f'the loss "{loss.name}" depends on nothing that can be trained'
                )
        program._differentiated = backward
        return pairs

    @suggests_keywords
    def apply_gradients(self, params_grads: Pairs) -> list[Op]:
        """Adds the updates for pairs from `append_backward`, which optimizers may share out."""
        if not params_grads:
            return []
        with updating(params_grads):
            program = default_main_program()
            if twice := [f'"{p.name}"' for p, _ in params_grads if has_optimizer(p)]:
                raise _native.Error(
                    f"there is already an optimizer for {', '.join(twice)}; give each its own "
                    "parameter_list"
                )
            updates = self._apply(params_grads, None)
            if self._shards(program):
                _sharding.shard(program)
            check_new_updates(program)
            return updates


def _is_parameter(program: Program, name: str) -> bool:
    return program._native.has_var(name) and program._native.var(name).is_parameter


class _Optimizer(_Minimizer):
    _op_type: str

    def __init__(
        self,
        learning_rate: float | Variable,
        regularization: _Regularizer | None,
        grad_clip: _GradientClip | None,
    ) -> None:
        if not isinstance(learning_rate, Variable) and not 0 <= learning_rate < float("inf"):
            raise ValueError(f"the learning rate cannot be {learning_rate}")
        if not isinstance(grad_clip, _GradientClip | None):
            raise TypeError(f"grad_clip must be one from fluid.clip, not {grad_clip!r}")
        self._learning_rate = learning_rate
        self._regularizer = _checked(regularization)
        self._clip = grad_clip
        self._attrs: dict[str, Any] = {}

    def _apply(self, pairs: Pairs, skip: Variable | None) -> list[Op]:
        pairs = (self._clip or append_gradient_clip_ops)(pairs)
        dtypes = sorted({parameter.dtype.name for parameter, _ in pairs})
        rates = {dtype: self._rate_variable(dtype) for dtype in dtypes}
        return [self._update(p, grad, rates[p.dtype.name], skip) for p, grad in pairs]

    def _rate_variable(self, dtype: str) -> Variable:
        if isinstance(rate := self._learning_rate, Variable):
            return rate if rate.dtype == dtype else layers.cast(rate, dtype)
        name = default_main_program()._fresh_name("learning_rate")
        return create_state(name, [1], dtype, Constant(rate))

    def _update(
        self, parameter: Variable, gradient: Variable, rate: Variable, skip: Variable | None
    ) -> Op:
        program = parameter.block.program
        rate_factor, add_decay, _ = program._update_options.get(parameter.name, UpdateOptions())
        if add_decay:
            gradient = add_decay(gradient, parameter)
        elif self._regularizer:
            gradient = self._regularizer._added_to(gradient, parameter)
        if rate_factor != 1:
            rate = layers.scale(rate, rate_factor)
        slots = {"Param": parameter, "ParamOut": parameter, "Grad": gradient}
        slots |= _create_states(parameter, self._op_type, self._attrs)
        given = {"LearningRate": rate, "SkipUpdate": skip}
        return program._append(self._op_type, slots | given | self._attrs)


def _create_states(parameter: Variable, type: str, attrs: dict[str, Any]) -> dict[str, Variable]:
    """Creates what the op's schema says that it keeps, and returns that by input and output."""
    program, slots = parameter.block.program, {}
    numbers = {name: float(value) for name, value in attrs.items() if isinstance(value, Real)}
    for state in _native.optimizer_states(parameter._desc, type, numbers):
        name, initial = program._fresh_name(state.stem), Constant(state.initial)
        variable = create_state(name, state.shape, parameter.dtype, initial)
        slots[state.input] = slots[state.output] = variable
        if state.is_by_row:
            program._kept_by_row_of[name] = parameter.name
    return slots


class SGD(_Optimizer):
    """Plain gradient descent.

    Here and below, `learning_rate` may be a variable of shape [1], such as a schedule. Gradients
    are clipped by `grad_clip` first, and then `regularization` is added.
    """

    _op_type = "sgd"

    @suggests_keywords
    def __init__(
        self,
        learning_rate: float | Variable,
        *,
        regularization: _Regularizer | None = None,
        name: str | None = None,
        grad_clip: _GradientClip | None = None,
    ) -> None:
        super().__init__(learning_rate, regularization, grad_clip)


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
        regularization: _Regularizer | None = None,
        name: str | None = None,
        grad_clip: _GradientClip | None = None,
    ) -> None:
        super().__init__(learning_rate, regularization, grad_clip)
        self._attrs = {"epsilon": epsilon, "initial_accumulator_value": initial_accumulator_value}


class RowwiseAdagrad(Adagrad):
    """Adagrad with one moment for each row, from the mean of its squares: half the memory."""

    _op_type = "rowwise_adagrad"


class Adam(_Optimizer):
    """Adam. `lazy_mode` lets a sparse gradient move only its own rows of a dense parameter."""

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
        regularization: _Regularizer | None = None,
        name: str | None = None,
        grad_clip: _GradientClip | None = None,
    ) -> None:
        super().__init__(learning_rate, regularization, grad_clip)
        if not (0 <= beta1 < 1 and 0 <= beta2 < 1):
            raise ValueError(f"beta1 and beta2 must be in [0, 1), not {beta1} and {beta2}")
        self._attrs = {"beta1": beta1, "beta2": beta2, "epsilon": epsilon, "lazy_mode": lazy_mode}


class Momentum(_Optimizer):
    """Every row of a dense parameter moves on each step, even if its gradient is sparse."""

    _op_type = "momentum"

    @suggests_keywords
    def __init__(
        self,
        learning_rate: float | Variable,
        momentum: float,
        use_nesterov: bool = False,
        *,
        regularization: _Regularizer | None = None,
        name: str | None = None,
        grad_clip: _GradientClip | None = None,
    ) -> None:
        super().__init__(learning_rate, regularization, grad_clip)
        if not 0 <= momentum <= 1:
            raise ValueError(f"momentum must be from 0 to 1, not {momentum}")
        self._attrs = {"mu": momentum, "use_nesterov": use_nesterov}


class Ftrl(_Optimizer):
    """Follow the regularized leader, for linear weights: `l1` makes many of them exactly zero."""

    _op_type = "ftrl"

    @suggests_keywords
    def __init__(
        self,
        learning_rate: float | Variable,
        l1: float = 0.0,
        l2: float = 0.0,
        lr_power: float = -0.5,
        *,
        regularization: _Regularizer | None = None,
        name: str | None = None,
        grad_clip: _GradientClip | None = None,
    ) -> None:
        super().__init__(learning_rate, regularization, grad_clip)
        if not (l1 >= 0 and l2 >= 0 and lr_power <= 0):
            raise ValueError("l1 and l2 cannot be negative, nor lr_power positive")
        self._attrs = {"l1": l1, "l2": l2, "lr_power": lr_power}


class GradientMergeOptimizer(_Minimizer):
    """Adds up gradients, and on every `k_steps`-th step hands their mean, or sum, to an optimizer.

    Schedules and `ttl_steps` still count every step.
    """

    @suggests_keywords
    def __init__(self, inner_optimizer: _Optimizer, k_steps: int = 1, avg: bool = True) -> None:
        if not isinstance(inner_optimizer, _Optimizer):
            raise TypeError(
                f"expected an optimizer such as SGD(0.1), not {inner_optimizer!r}; "
                "a distributed_optimizer goes outside this one"
            )
        if operator.index(k_steps) < 1:
            raise ValueError(f"k_steps must be at least 1, not {k_steps}")
        self._inner, self._steps, self._averages = inner_optimizer, k_steps, avg

    def _apply(self, pairs: Pairs, skip: Variable | None) -> list[Op]:
        done = layers.cast(step_number(), "float64") + 1
        waiting = layers.clip(done - layers.floor(done / self._steps) * self._steps, 0, 1)
        skip, due = layers.cast(waiting, "int64"), layers.cast(1 - waiting, "int64")
        merged = [(p, self._merged(p, gradient, skip, due)) for p, gradient in pairs]
        return self._inner._apply(merged, skip)

    def _merged(
        self, parameter: Variable, gradient: Variable, skip: Variable, due: Variable
    ) -> Variable:
        name = default_main_program()._fresh_name(f"{parameter.name}_gradient_sum")
        held = create_state(name, parameter.shape, parameter.dtype, Constant(), gradient._desc.kind)
        default_main_program()._kept_by_row_of[name] = parameter.name
        total = layers.sum([held, gradient])
        call_op("clear_if", X=total, Condition=due, Out=held)
        total = call_op("clear_if", X=total, Condition=skip)
        if not self._averages:
            return total
        return layers.scale(total, layers.fill_constant([1], total.dtype, 1 / self._steps))


SGDOptimizer, AdagradOptimizer, AdamOptimizer = SGD, Adagrad, Adam
MomentumOptimizer, FtrlOptimizer = Momentum, Ftrl
