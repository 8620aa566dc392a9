"""Gradients, as more ops in the same program."""

from collections.abc import Collection, Sequence

from ._calls import suggests_keywords
from ._graph._op_desc import names_of
from ._graph._program import Variable

__all__ = ["append_backward"]


@suggests_keywords
def append_backward(
    loss: Variable,
    parameter_list: Sequence[Variable | str] | None = None,
    no_grad_set: Collection[Variable | str] | None = None,
) -> list[tuple[Variable, Variable]]:
    """Adds the backward ops to the program of `loss`, and returns (parameter, gradient) pairs.

    The gradient of `v` is the variable `v@GRAD`, which can be fetched. A parameter that the loss
    does not depend on is left out.
    """
    block = loss.block
    chosen = None if parameter_list is None else list(dict.fromkeys(names_of(parameter_list)))
    names = block.program._native.append_backward(loss.name, chosen, set(names_of(no_grad_set)))
    return [(block.var(name), block.var(f"{name}@GRAD")) for name in names]
