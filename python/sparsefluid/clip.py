"""Gradient clipping, for an optimizer's `grad_clip`.

A sparse gradient is clipped as the dense one that it stands for: repeated ids count as their sum.
"""

import abc
import math

from . import layers
from ._calls import suggests_keywords
from ._graph._program import Variable, call_op
from ._graph._updating import Pairs, updating

__all__ = ["GradientClipByGlobalNorm", "GradientClipByNorm", "GradientClipByValue"]


class _GradientClip(abc.ABC):
    @abc.abstractmethod
    def _clipped(self, gradients: list[Variable]) -> list[Variable]: ...

    def __call__(self, params_grads: Pairs) -> list[tuple[Variable, Variable]]:
        """Clips pairs from `append_backward`, which several optimizers may then share out."""
        if not params_grads:
            return []
        with updating(params_grads):
            clipped = self._clipped([gradient for _, gradient in params_grads])
        return [(p, gradient) for (p, _), gradient in zip(params_grads, clipped, strict=True)]


class GradientClipByValue(_GradientClip):
    """Holds each number between `min`, by default -`max`, and `max`."""

    @suggests_keywords
    def __init__(self, max: float, min: float | None = None) -> None:
        self._bounds = -max if min is None else min, max
        if not self._bounds[0] <= max:
            raise ValueError(f"min is {self._bounds[0]}, but max is {max}")

    def _clipped(self, gradients: list[Variable]) -> list[Variable]:
        return [layers.clip(gradient, *self._bounds) for gradient in gradients]


class _ClipByNorm(_GradientClip):
    @suggests_keywords
    def __init__(self, clip_norm: float) -> None:
        if not 0 < clip_norm < math.inf:
            raise ValueError(f"clip_norm must be positive, not {clip_norm}")
        self._most = clip_norm

    def _shrunk_together(self, gradients: list[Variable]) -> list[Variable]:
        squares = [layers.cast(call_op("squared_l2_norm", X=g), "float64") for g in gradients]
        factor = 1 / layers.clip(layers.sqrt(layers.sum(squares)) / self._most, 1, math.inf)
        return [layers.scale(g, layers.cast(factor, g.dtype)) for g in gradients]


class GradientClipByNorm(_ClipByNorm):
    """Shrinks each gradient whose L2 norm is above `clip_norm` to that norm."""

    def _clipped(self, gradients: list[Variable]) -> list[Variable]:
        return [self._shrunk_together([gradient])[0] for gradient in gradients]


class GradientClipByGlobalNorm(_ClipByNorm):
    """Shrinks all gradients by one factor, if their joint L2 norm is above `clip_norm`."""

    def _clipped(self, gradients: list[Variable]) -> list[Variable]:
        return self._shrunk_together(gradients)
