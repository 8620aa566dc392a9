"""Rules for the losses and metrics that a model may give beside its scores."""

import numpy as np

from .._graph import END, Value
from ._call import Call, rule

_LOSS_OF_NO_CHANCE = 1e20


@rule("square_error_cost")
def _square_error_cost(c: Call) -> Value:
    error = c["X"] - c["Y"]
    return error * error


@rule("sigmoid_cross_entropy_with_logits")
def _log_loss(c: Call) -> Value:
    x, label = c["X"], c["Label"]
    loss = x.op("Relu") - x * label + (x.op("Abs").op("Neg").op("Exp") + 1).op("Log")
    is_ignored = label.op("Equal", c.attrs["ignore_index"])
    loss = loss.replaced(is_ignored, 0)
    if c.attrs["normalize"]:
        loss /= is_ignored.op("Not").cast(x.dtype).sum().op("Max", 1)
    return loss


@rule("cross_entropy")
def _cross_entropy(c: Call) -> Value:
    losses = c["X"].op("Log").op("Neg").op("Min", _LOSS_OF_NO_CHANCE)
    return _loss_of_label(c, losses, c.rank("X"), c.rank("X") - 1)


@rule("softmax_with_cross_entropy")
def _softmax_with_cross_entropy(c: Call) -> dict[str, Value]:
    rank = c.rank("Logits")
    logs = c["Logits"].op("LogSoftmax", axis=(axis := c.attrs["axis"] % rank))
    return {"Loss": _loss_of_label(c, logs.op("Neg"), rank, axis), "Softmax": logs.op("Exp")}


def _loss_of_label(c: Call, by_class: Value, rank: int, axis: int) -> Value:
    if c.attrs["soft_label"]:
        return (by_class * c["Label"]).sum(axis, keepdims=True)
    label = c["Label"].cast(np.int64).unsqueeze(*range(c.rank("Label"), rank))
    is_ignored = label.op("Equal", c.attrs["ignore_index"])
    label = label.replaced(label.op("Less", 0), END).replaced(is_ignored, 0)
    return by_class.op("GatherElements", label, axis=axis).replaced(is_ignored, 0)


@rule("accuracy")
def _accuracy(c: Call) -> dict[str, Value]:
    guesses, label = c["Indices"].cast(np.int64), c["Label"].cast(np.int64).reshape(-1, 1)
    hits = guesses.op("Equal", label).cast(np.int32).sum(1).op("Min", 1)
    correct, total = hits.sum().reshape(1), hits.sizes().cast(np.int32)
    share = correct.cast(np.float32) / total.op("Max", 1).cast(np.float32)
    return {"Accuracy": share, "Correct": correct, "Total": total}
