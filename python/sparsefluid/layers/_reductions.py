"""Layers that make fewer numbers out of many."""

from collections.abc import Sequence

from .. import unique_name
from .._graph._program import Variable, call_op, new_output
from ._building import layer
from ._shapes import reshape, slice


@layer
def reduce_sum(
    input: Variable,
    dim: int | Sequence[int] | None = None,
    keep_dim: bool = False,
    name: str | None = None,
) -> Variable:
    """Sums over the axes `dim`, or over all of them."""
    return _reduce("reduce_sum", input, dim, keep_dim, name)


@layer
def reduce_mean(
    input: Variable,
    dim: int | Sequence[int] | None = None,
    keep_dim: bool = False,
    name: str | None = None,
) -> Variable:
    """The mean over the axes `dim`, or over all of them; 0 if there are no numbers."""
    return _reduce("reduce_mean", input, dim, keep_dim, name)


@layer
def reduce_max(
    input: Variable,
    dim: int | Sequence[int] | None = None,
    keep_dim: bool = False,
    name: str | None = None,
) -> Variable:
    """The largest over the axes `dim`, or over all of them. Equal maxima each get the gradient."""
    return _reduce("reduce_max", input, dim, keep_dim, name)


@layer
def logsumexp(
    input: Variable,
    dim: int | Sequence[int] | None = None,
    keep_dim: bool = False,
    name: str | None = None,
) -> Variable:
    """The log of the sum of exp(input) over the axes `dim`, or all of them, with no overflow."""
    return _reduce("reduce_logsumexp", input, dim, keep_dim, name)


@layer
def mean(x: Variable, name: str | None = None) -> Variable:
    """The mean of all elements, of shape [1]; 0 if there are none."""
    return call_op("mean", name, X=x)


@layer
def sum_and_squares(x: Variable, name: str | None = None) -> tuple[Variable, Variable]:
    """Of [samples, fields, width], the sums of x and of x * x over the fields, in one pass.

    The dot products of all pairs of fields add up to half of the first's square less the second.
    """
    both = call_op("sum_and_squares", name, X=x)
    sums, squares = (reshape(slice(both, [1], [i], [i + 1]), [-1, x.shape[2]]) for i in (0, 1))
    return sums, squares


@layer
def topk(input: Variable, k: int, name: str | None = None) -> tuple[Variable, Variable]:
    """The `k` largest along the last axis, descending, and their int64 positions."""
    prefix = name or unique_name.generate("top_k")
    out, indices = new_output(prefix), new_output(prefix)
    values = call_op("top_k", X=input, Out=out, Indices=indices, k=k)
    return values, values.block.var(indices)


def _reduce(
    type: str, x: Variable, dim: int | Sequence[int] | None, keep_dim: bool, name: str | None
) -> Variable:
    axes = dim if dim is None or isinstance(dim, Sequence) else [dim]
    return call_op(type, name, X=x, dim=axes, keep_dim=keep_dim, reduce_all=not axes)
