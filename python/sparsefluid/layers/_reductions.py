"""Layers that make fewer numbers out of many."""

import math
from collections.abc import Sequence

from .._graph._program import Variable, call_op
from ._building import layer, layer_of, outputs_of, unary, without_gradient
from ._elementwise import clamp
from ._shapes import reshape, split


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
reduce_prod = layer_of(_reduce, "reduce_prod", f"The product {_OVER}.")
reduce_all = layer_of(_reduce, "reduce_all", f"Whether all bools are true {_OVER}.")
reduce_any = layer_of(_reduce, "reduce_any", f"Whether any bool is true {_OVER}.")
reduce_min = layer_of(
    _reduce, "reduce_min", f"The smallest {_OVER}. Equal minima each get the gradient."
)
reduce_max = layer_of(
    _reduce, "reduce_max", f"The largest {_OVER}. Equal maxima each get the gradient."
)
logsumexp = layer_of(
    _reduce, "reduce_logsumexp", f"log(sum(exp(input))) {_OVER}, with no overflow.", "logsumexp"
)
mean = layer_of(unary, "mean", "The mean of all elements, of shape [1]; 0 if there are none.")


@layer
def reduce_mean(
    input: Variable,
    dim: int | Sequence[int] | None = None,
    keep_dim: bool = False,
    name: str | None = None,
) -> Variable:
    """The mean over the axes `dim`, or over all of them; 0 if there are no numbers.

    The mean of integers is an integer, rounded towards zero.
    """
    if not isinstance(input, Variable) or input.dtype.kind not in "iu":
        return _reduce("reduce_mean", input, dim, keep_dim, name)
    wide = input.astype("int64")
    total, count = (reduce_sum(it, dim, keep_dim) for it in (wide, wide * 0 + 1))
    return (total / clamp(count, 1)).astype(input.dtype)


@layer
def dot(x: Variable, y: Variable, name: str | None = None) -> Variable:
    """The inner product along the last axis, which stays, with size 1."""
    return reduce_sum(call_op("elementwise_mul", X=x, Y=y), -1, True, name)


@layer
def dist(x: Variable, y: Variable, p: float = 2) -> Variable:
    """The p-norm of all of x - y. A `p` of 0 counts the differences, and it may be infinite."""
    gaps = unary("abs", x - y)
    if math.isinf(p):
        return reduce_max(gaps) if p > 0 else reduce_min(gaps)
    if p == 0:
        return reduce_sum(unary("sign", gaps))
    total = reduce_sum(gaps**p)
    is_zero = total == 0  # The root has no slope there.
    return (total + is_zero) ** (1 / p) - is_zero


@layer
def maxout(x: Variable, groups: int, name: str | None = None, axis: int = 1) -> Variable:
    """The largest of each `groups` neighbouring channels along `axis`."""
    sizes = list(x.shape)
    if not 0 < abs(axis) < len(sizes) or groups < 1 or sizes[axis] % groups or -1 in sizes[1:]:
        raise ValueError(f"axis {axis} of shape {x.shape} cannot be cut into groups of {groups}")
    axis %= len(sizes)
    shape = [0, *sizes[1:axis], sizes[axis] // groups, groups, *sizes[axis + 1 :]]
    return reduce_max(reshape(x, shape), axis + 1, name=name)


@layer
def cumsum(
    x: Variable, axis: int | None = None, exclusive: bool | None = None, reverse: bool | None = None
) -> Variable:
    """The running sums along `axis`, by default the last. `exclusive` ones start from 0."""
    return call_op("cumsum", X=x, axis=axis, exclusive=exclusive, reverse=reverse)


def _position(type: str, x: Variable, axis: int = 0) -> Variable:
    return call_op(type, X=x, axis=axis)


argmax = layer_of(
    _position, "arg_max", "The position of the first largest number along `axis`.", "argmax"
)
argmin = layer_of(
    _position, "arg_min", "The position of the first smallest number along `axis`.", "argmin"
)


@layer
def argsort(
    input: Variable, axis: int = -1, descending: bool = False, name: str | None = None
) -> tuple[Variable, Variable]:
    """The numbers sorted along `axis`, and their int64 positions. Equal ones keep their order.

    As in Fluid, the sorted numbers pass a gradient only if you set their `stop_gradient` to False.
    """
    values, indices = outputs_of(
        "argsort", ["Out", "Indices"], name, X=input, axis=axis, descending=descending
    )
    return without_gradient(values), indices


@layer
def sum_and_squares(x: Variable, name: str | None = None) -> tuple[Variable, Variable]:
    """The sums of x and of x * x over the fields, in one pass. `x` is [samples, fields, width].

    The dot products of all pairs of fields add up to half of the first's square less the second.
    """
    both = call_op("sum_and_squares", name, X=x)
    sums, squares = (reshape(part, [-1, x.shape[2]]) for part in split(both, 2, 1))
    return sums, squares


@layer
def topk(input: Variable, k: int, name: str | None = None) -> tuple[Variable, Variable]:
    """The `k` largest along the last axis, descending, and their int64 positions."""
    values, indices = outputs_of("top_k", ["Out", "Indices"], name, X=input, k=k)
    return values, indices
