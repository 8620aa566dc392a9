"""Losses, one for each sample. Take their `mean` to train."""

from .._program import Variable
from ._building import call_op, layer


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
