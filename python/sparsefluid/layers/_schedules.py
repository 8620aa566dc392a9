"""Learning rates that change with the step, which counts from 0. Give one to an optimizer."""

import math
from collections.abc import Sequence

from .._graph._program import Variable
from .._graph._steps import step_number
from ._activations import cos, exp, floor
from ._building import layer, without_gradient
from ._elementwise import cast, clip, pow
from ._tensors import fill_constant


@layer
def exponential_decay(
    learning_rate: float, decay_steps: int, decay_rate: float, staircase: bool = False
) -> Variable:
    """learning_rate * decay_rate ** (step / decay_steps), with `staircase` rounding that down."""
    _require_positive(decay_rate=decay_rate)
    return natural_exp_decay(learning_rate, decay_steps, -math.log(decay_rate), staircase)


@layer
def natural_exp_decay(
    learning_rate: float, decay_steps: int, decay_rate: float, staircase: bool = False
) -> Variable:
    """learning_rate * exp(-decay_rate * step / decay_steps); `staircase` rounds the ratio down."""
    return _rate(learning_rate * exp(_periods(decay_steps, staircase) * -decay_rate))


@layer
def inverse_time_decay(
    learning_rate: float, decay_steps: int, decay_rate: float, staircase: bool = False
) -> Variable:
    """learning_rate / (1 + decay_rate * step / decay_steps); `staircase` rounds the ratio down."""
    return _rate(learning_rate / (1 + decay_rate * _periods(decay_steps, staircase)))


@layer
def noam_decay(d_model: int, warmup_steps: int, learning_rate: float = 1.0) -> Variable:
    """Rises to learning_rate / sqrt(d_model * warmup_steps), then falls as 1 / sqrt(step)."""
    _require_positive(d_model=d_model, warmup_steps=warmup_steps)
    progress = (_step() + 1) / warmup_steps
    peak = learning_rate / math.sqrt(d_model * warmup_steps)
    return _rate(peak * clip(progress, 0, 1) * pow(clip(progress, 1, math.inf), -0.5))


@layer
def polynomial_decay(
    learning_rate: float,
    decay_steps: int,
    end_learning_rate: float = 0.0001,
    power: float = 1.0,
    cycle: bool = False,
) -> Variable:
    """Falls to `end_learning_rate` as (1 - step / decay_steps) ** power, and stays there.

    With `cycle`, `decay_steps` is instead rounded up to a multiple that reaches the step.
    """
    _require_positive(decay_steps=decay_steps)
    progress = _step() / decay_steps
    if cycle:
        progress /= clip(-floor(-progress), 1, math.inf)
    remaining = pow(1 - clip(progress, 0, 1), power)
    return _rate(end_learning_rate + (learning_rate - end_learning_rate) * remaining)


@layer
def cosine_decay(learning_rate: float, step_each_epoch: int, epochs: int) -> Variable:
    """learning_rate * (1 + cos(pi * epoch / epochs)) / 2, where the epoch is a whole number."""
    _require_positive(step_each_epoch=step_each_epoch, epochs=epochs)
    epoch = floor(_step() / step_each_epoch)
    return _rate(learning_rate / 2 * (1 + cos(epoch * (math.pi / epochs))))


@layer
def piecewise_decay(boundaries: Sequence[int], values: Sequence[float]) -> Variable:
    """values[0] before step boundaries[0], values[1] from then until boundaries[1], and so on."""
    if len(values) != len(boundaries) + 1 or sorted(boundaries) != list(boundaries):
        raise ValueError("the boundaries must ascend, and there must be one more value")
    rate = fill_constant([1], "float64", values[0])
    for boundary, value in zip(boundaries, values[1:], strict=True):
        rate = _switch(boundary, rate, value)
    return _rate(rate)


@layer
def linear_lr_warmup(
    learning_rate: float | Variable, warmup_steps: int, start_lr: float, end_lr: float
) -> Variable:
    """A line from `start_lr` to `end_lr`, and from `warmup_steps` on `learning_rate`."""
    _require_positive(warmup_steps=warmup_steps)
    later = cast(learning_rate, "float64") if isinstance(learning_rate, Variable) else learning_rate
    warming = start_lr + (end_lr - start_lr) / warmup_steps * _step()
    return _rate(_switch(warmup_steps, warming, later))


def _step() -> Variable:
    return cast(step_number(), "float64")


def _periods(steps_each: int, are_whole: bool) -> Variable:
    _require_positive(decay_steps=steps_each)
    periods = _step() / steps_each
    return floor(periods) if are_whole else periods


def _switch(boundary: int, before: Variable, after: Variable | float) -> Variable:
    reached = clip(_step() - (math.ceil(boundary) - 1), 0, 1)
    return (1 - reached) * before + reached * after


def _rate(value: Variable) -> Variable:
    return without_gradient(cast(value, "float32"))


def _require_positive(**numbers: float) -> None:
    for name, number in numbers.items():
        if not number > 0:
            raise ValueError(f"{name} must be positive, not {number}")
