"""Layers that make fewer numbers out of many."""

from collections.abc import Sequence

from .._graph._program import Variable, call_op
from ._building import layer, layer_of, outputs_of, unary
from ._shapes import reshape, slice


def _reduce(
    type: str,
    input: Variable,
    dim: int | Sequence[int] | None = None,
    keep_dim: bool = False,
    name: str | None = None,
) -> Variable:
    axes = dim if dim is None or isinstance(dim, Sequence) else [dim]
    return call_op(type, name, X=input, dim=axes, keep_dim=keep_dim, reduce_all=not axes)


_OVER = "over the axes `dim`, or over all of them"
reduce_sum = layer_of(_reduce, "reduce_sum", f"The sum {_OVER}.")
reduce_mean = layer_of(_reduce, "reduce_mean", f"The mean {_OVER}; 0 if there are no numbers.")
reduce_max = layer_of(
    _reduce, "reduce_max", f"The largest {_OVER}. Equal maxima each get the gradient."
)
logsumexp = layer_of(
    _reduce, "reduce_logsumexp", f"log(sum(exp(input))) {_OVER}, with no overflow.", "logsumexp"
)
mean = layer_of(unary, "mean", "The mean of all elements, of shape [1]; 0 if there are none.")


@layer
def sum_and_squares(x: Variable, name: str | None = None) -> tuple[Variable, Variable]:
    """The sums of x and of x * x over the fields, in one pass. `x` is [samples, fields, width].

    The dot products of all pairs of fields add up to half of the first's square less the second.
    """
    both = call_op("sum_and_squares", name, X=x)
    sums, squares = (reshape(slice(both, [1], [i], [i + 1]), [-1, x.shape[2]]) for i in (0, 1))
    return sums, squares


@layer
def topk(input: Variable, k: int, name: str | None = None) -> tuple[Variable, Variable]:
    """The `k` largest along the last axis, descending, and their int64 positions."""
    values, indices = outputs_of("top_k", ["Out", "Indices"], name, X=input, k=k)
    return values, indices
