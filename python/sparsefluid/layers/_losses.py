"""Losses, one for each sample. Take their `mean` to train."""

import math
from typing import Any

from .. import unique_name
from .._graph._parameters import create_state
from .._graph._program import Variable, call_op, default_main_program, new_output
from .._types import DTypeLike
from ..initializer import Constant
from ._activations import relu
from ._building import layer, outputs_of, without_gradient
from ._elementwise import cast, scale
from ._reductions import reduce_mean, reduce_sum, topk
from ._shapes import reshape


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
def mse_loss(input: Variable, label: Variable) -> Variable:
    """The mean of `square_error_cost`, of shape [1]."""
    return reduce_mean(square_error_cost(input, label))


@layer
def log_loss(
    input: Variable, label: Variable, epsilon: float = 1e-4, name: str | None = None
) -> Variable:
    """-label * log(input + epsilon) - (1 - label) * log(1 - input + epsilon)."""
    return call_op("log_loss", name, Predicted=input, Labels=label, epsilon=epsilon)


@layer
def huber_loss(input: Variable, label: Variable, delta: float) -> Variable:
    """Half of (input - label) squared, but linear where they are more than `delta` apart."""
    return call_op("huber_loss", X=input, Y=label, delta=delta)


@layer
def smooth_l1(
    x: Variable,
    y: Variable,
    inside_weight: Variable | None = None,
    outside_weight: Variable | None = None,
    sigma: float | None = None,
) -> Variable:
    """Each sample's sum of (sigma * d)^2 / 2 where |d| < 1 / sigma^2, or else |d| - 0.5 / sigma^2.

    d is x - y, times `inside_weight`. Each term is multiplied by `outside_weight`.
    """
    if sigma == 0:
        raise ValueError("sigma must not be 0")
    steepness = 1.0 if sigma is None else sigma**2
    if inside_weight is not None:
        x, y = x * inside_weight, y * inside_weight
    terms = huber_loss(x, y, 1 / steepness)
    if outside_weight is not None:
        terms *= outside_weight
    return scale(_sum_of_each_sample(terms), steepness)


@layer
def kldiv_loss(
    x: Variable, target: Variable, reduction: str = "mean", name: str | None = None
) -> Variable:
    """target * (log(target) - x), where `x` holds the logs of probabilities.

    `reduction` is "none", "sum", "mean", or "batchmean": the sum divided by the number of samples.
    """
    if reduction not in ("none", "sum", "mean", "batchmean"):
        raise ValueError(f"reduction must be none, sum, mean or batchmean, not {reduction!r}")
    terms = call_op("kldiv_loss", name, X=x, Target=target)
    if reduction == "none":
        return terms
    if reduction == "batchmean":
        terms = _sum_of_each_sample(terms)
    return (reduce_sum if reduction == "sum" else reduce_mean)(terms, name=name)


def _sum_of_each_sample(terms: Variable) -> Variable:
    axes = range(1, len(terms.shape))
    return reshape(reduce_sum(terms, list(axes)) if axes else terms, [-1, 1])


@layer
def bpr_loss(input: Variable, label: Variable, name: str | None = None) -> Variable:
    """Bayesian personalized ranking: the mean of -log(sigmoid(the label's score - another's))."""
    return call_op("bpr_loss", name, X=input, Label=label)


@layer
def rank_loss(
    label: Variable, left: Variable, right: Variable, name: str | None = None
) -> Variable:
    """RankNet's loss. `label` is the chance that `left` should rank above `right`."""
    return sigmoid_cross_entropy_with_logits(_lead(label, left, right), label, name=name)


@layer
def margin_rank_loss(
    label: Variable, left: Variable, right: Variable, margin: float = 0.1, name: str | None = None
) -> Variable:
    """max(0, margin - label * (left - right)), where `label` is 1 or -1."""
    return relu(scale(_lead(label, left, right) * label, -1.0, margin), name=name)


def _lead(label: Variable, left: Variable, right: Variable) -> Variable:
    """Returns left - right. Broadcasting is refused, since it would compare every pair."""
    if not label.shape[1:] == left.shape[1:] == right.shape[1:]:
        raise ValueError(
            f"label, left and right must have one shape, not {label.shape}, {left.shape} and "
            f"{right.shape}"
        )
    return left - right


@layer
def label_smooth(
    label: Variable,
    prior_dist: Variable | None = None,
    epsilon: float = 0.1,
    dtype: DTypeLike = "float32",
    name: str | None = None,
) -> Variable:
    """(1 - epsilon) * label + epsilon * prior_dist, in the label's dtype, as in Fluid.

    The classes are along the last axis. Without `prior_dist`, all are equally likely.
    """
    classes = label.shape[-1]
    if not 0 <= epsilon <= 1:
        raise ValueError(f"epsilon must be from 0 to 1, not {epsilon}")
    if classes < 1 or (prior_dist is not None and abs(math.prod(prior_dist.shape)) != classes):
        raise ValueError("label_smooth needs a known number of classes, and a prior of that many")
    if prior_dist is None:
        return scale(label, 1 - epsilon, epsilon / classes, name=name)
    prior = without_gradient(scale(reshape(prior_dist, [classes]), epsilon))
    return scale(label, 1 - epsilon, name=name) + prior


@layer
def log_softmax(
    input: Variable,
    axis: int | None = None,
    dtype: DTypeLike | None = None,
    name: str | None = None,
) -> Variable:
    """log(softmax(input)) along `axis`, or the last, with no underflow. `dtype` casts first."""
    logits = input if dtype is None else cast(input, dtype)
    return call_op("log_softmax", name, X=logits, axis=-1 if axis is None else axis)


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


@layer
def auc(
    input: Variable,
    label: Variable,
    curve: str = "ROC",
    num_thresholds: int = 4095,
    topk: int = 1,
    slide_steps: int = 1,
) -> tuple[Variable, Variable, list[Variable]]:
    """The area under the ROC curve, from a histogram of the last column of `input`, a probability.

    Returns the area over all steps so far, the area over the last `slide_steps` (0 for all), and
    four variables of state. Set those to zeros to start afresh. In a job, all ranks' samples count.
    """
    if topk != 1 or slide_steps < 0:
        raise ValueError(
            f"topk must be 1, and slide_steps at least 0, not {topk} and {slide_steps}"
        )
    prefix, main = unique_name.generate("auc"), default_main_program()
    counts = call_op(
        "count_scores", prefix, Predict=input, Label=label, num_thresholds=num_thresholds
    )
    bins, areas = num_thresholds + 1, []
    states: list[Variable] = []
    for steps in (slide_steps, 0):
        shape = [(steps + 1) * bins + 1] if steps else [1, bins]
        # Fluid's scripts reset them by these names.
        names = [main._fresh_name("_generated_var") for _ in range(2)]
        positives, negatives = (create_state(name, shape, "int64", Constant()) for name in names)
        states += positives, negatives
        common = {"Counts": counts, "StatPos": positives, "StatNeg": negatives, "curve": curve}
        common |= {"num_thresholds": num_thresholds, "slide_steps": steps}
        areas.append(without_gradient(call_op("auc", prefix, **common)))
        # The update is an op of its own, so that it runs last, once the step has succeeded.
        main._append("auc", {"StatPosOut": positives, "StatNegOut": negatives, **common})
    return areas[1], areas[0], states
