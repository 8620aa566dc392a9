"""Losses, one for each sample. Take their `mean` to train."""

from typing import Any

from .. import unique_name
from .._graph._program import Variable, call_op, new_output
from ._building import layer, outputs_of, without_gradient
from ._reductions import topk


@layer
def cross_entropy(
    input: Variable, label: Variable, soft_label: bool = False, ignore_index: int = -100
) -> Variable:
    """-log of the label's probability. `input` holds probabilities, such as a softmax gives."""
    return call_op(
        "cross_entropy", X=input, Label=label, soft_label=soft_label, ignore_index=ignore_index
    )


@layer
def sigmoid_cross_entropy_with_logits(
    x: Variable,
    label: Variable,
    ignore_index: int = -100,
    name: str | None = None,
    normalize: bool = False,
) -> Variable:
    """The log loss of sigmoid(x). `label` has the shape and dtype of `x`."""
    return call_op(
        "sigmoid_cross_entropy_with_logits",
        name,
        X=x,
        Label=label,
        ignore_index=ignore_index,
        normalize=normalize,
    )


@layer
def square_error_cost(input: Variable, label: Variable) -> Variable:
    """(input - label) squared. The two must have one shape."""
    return call_op("square_error_cost", X=input, Y=label)


@layer
def softmax_with_cross_entropy(
    logits: Variable,
    label: Variable,
    soft_label: bool = False,
    ignore_index: int = -100,
    numeric_stable_mode: bool = True,
    return_softmax: bool = False,
    axis: int = -1,
) -> Any:
    """The cross entropy of softmax(logits), which is always computed the stable way.

    With `return_softmax`, a pair: the loss, and the probabilities, which pass no gradient back.
    """
    softmax, loss = outputs_of(
        "softmax_with_cross_entropy",
        ["Softmax", "Loss"],
        Logits=logits,
        Label=label,
        soft_label=soft_label,
        ignore_index=ignore_index,
        axis=axis,
    )
    softmax.stop_gradient = True
    return (loss, softmax) if return_softmax else loss


@layer
def accuracy(
    input: Variable,
    label: Variable,
    k: int = 1,
    correct: Variable | None = None,
    total: Variable | None = None,
) -> Variable:
    """The share of the batch whose label is among its `k` highest scores. It is not a loss."""
    values, indices = topk(input, k)
    prefix = unique_name.generate("accuracy")
    share = call_op(
        "accuracy",
        prefix,
        Out=values,
        Indices=indices,
        Label=label,
        Correct=new_output(prefix) if correct is None else correct,
        Total=new_output(prefix) if total is None else total,
    )
    return without_gradient(share)
