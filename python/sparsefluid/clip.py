"""Gradient clipping, for an optimizer's `grad_clip`.

A sparse gradient is clipped as the dense one that it stands for: repeated ids count as their sum.
`need_clip`, a function of a parameter, chooses the gradients to clip; by default, all are.
"""

import abc
import math
from collections import defaultdict
from collections.abc import Callable, Sequence

from . import layers
from ._calls import suggests_keywords
from ._graph._op_desc import names_of
from ._graph._program import Program, UpdateOptions, Variable, call_op, default_main_program
from ._graph._training_alone import has_optimizer
from ._graph._updating import Pairs, updating

__all__ = [
    "GradientClipByGlobalNorm",
    "GradientClipByNorm",
    "GradientClipByValue",
    "append_gradient_clip_ops",
    "set_gradient_clip",
]

_Choice = Callable[[Variable], bool] | None


class _GradientClip(abc.ABC):
    def __init__(self, need_clip: _Choice) -> None:
        if need_clip is not None and not callable(need_clip):
            raise TypeError(f"need_clip must be a function of a parameter, not {need_clip!r}")
        self._need_clip = need_clip

    @abc.abstractmethod
    def _clipped(self, gradients: list[Variable]) -> list[Variable]: ...

    def __call__(self, params_grads: Pairs) -> list[tuple[Variable, Variable]]:
        """Clips pairs from `append_backward`, which several optimizers may then share out."""
        chosen = [(p, g) for p, g in params_grads if not self._need_clip or self._need_clip(p)]
        if not chosen:
            return list(params_grads)
        with updating(chosen):
            clipped = self._clipped([gradient for _, gradient in chosen])
        by_name = {p.name: gradient for (p, _), gradient in zip(chosen, clipped, strict=True)}
        return [(p, by_name.get(p.name, gradient)) for p, gradient in params_grads]


class GradientClipByValue(_GradientClip):
    """Holds each number between `min`, by default -`max`, and `max`."""

    @suggests_keywords
    def __init__(self, max: float, min: float | None = None, need_clip: _Choice = None) -> None:
        super().__init__(need_clip)
        self._bounds = -max if min is None else min, max
        if not self._bounds[0] <= max:
            raise ValueError(f"min is {self._bounds[0]}, but max is {max}")

    def _clipped(self, gradients: list[Variable]) -> list[Variable]:
        return [layers.clip(gradient, *self._bounds) for gradient in gradients]


class _ClipByNorm(_GradientClip):
    @suggests_keywords
    def __init__(self, clip_norm: float, need_clip: _Choice = None) -> None:
        super().__init__(need_clip)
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

    @suggests_keywords
    def __init__(
        self, clip_norm: float, group_name: str = "default_group", need_clip: _Choice = None
    ) -> None:
        """`set_gradient_clip` takes one norm over all the parameters that have one `group_name`."""
        super().__init__(clip_norm, need_clip)
        self._group_name = group_name

    def _clipped(self, gradients: list[Variable]) -> list[Variable]:
        return self._shrunk_together(gradients)


@suggests_keywords
def set_gradient_clip(
    clip: _GradientClip,
    param_list: Sequence[Variable | str] | None = None,
    program: Program | None = None,
) -> None:
    """Sets how an optimizer with no `grad_clip` clips these parameters, by default all so far."""
    if not isinstance(clip, _GradientClip):
        raise TypeError(f"clip must be one from fluid.clip, not {clip!r}")
    program = program or default_main_program()
    names = names_of(program.all_parameters() if param_list is None else param_list)
    if any(has_optimizer(program.global_block().var(name)) for name in names):
        raise ValueError("set_gradient_clip must be called before minimize")
    options = program._update_options
    if isinstance(clip, GradientClipByGlobalNorm):
        clip = _first_of_group(clip, [it.clip for name, it in options.items() if name not in names])
    for name in names:
        options[name] = options.get(name, UpdateOptions())._replace(clip=clip)


def _first_of_group(clip: GradientClipByGlobalNorm, others: Sequence[object]) -> _GradientClip:
    for other in others:
        if isinstance(other, GradientClipByGlobalNorm) and other._group_name == clip._group_name:
            if (other._most, other._need_clip) != (clip._most, clip._need_clip):
                raise ValueError(
                    f"the group {clip._group_name!r} has another clip_norm or need_clip"
                )
            return other
    return clip


@suggests_keywords
def append_gradient_clip_ops(param_grads: Pairs) -> list[tuple[Variable, Variable]]:
    """Clips pairs from `append_backward` as `set_gradient_clip` has asked."""
    groups = defaultdict(list)
    for p, gradient in param_grads:
        if clip := p.block.program._update_options.get(p.name, UpdateOptions()).clip:
            groups[clip].append((p, gradient))
    clipped = {p.name: gradient for clip, pairs in groups.items() for p, gradient in clip(pairs)}
    return [(p, clipped.get(p.name, gradient)) for p, gradient in param_grads]
