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


@rule("log_loss")
def _log_loss_of_chance(c: Call) -> Value:
    chance, label, epsilon = c["Predicted"], c["Labels"], float(c.attrs["epsilon"])
    yes, no = ((it + epsilon).op("Log") for it in (chance, chance.op("Neg") + 1))
    return (label - 1) * no - label * yes


@rule("huber_loss")
def _huber_loss(c: Call) -> Value:
    error, delta = c["X"] - c["Y"], float(c.attrs["delta"])
    slope = error.op("Min", delta).op("Max", -delta)
    return slope * (error - slope / 2)


@rule("kldiv_loss")
def _kldiv_loss(c: Call) -> Value:
    target = c["Target"]
    return (target * (target.op("Log") - c["X"])).replaced(target.op("Greater", 0).op("Not"), 0)


@rule("bpr_loss")
def _bpr_loss(c: Call) -> Value:
    x, axis = c["X"], c.rank("X") - 1
    label = _failing_if_negative(_classes(c, axis + 1))
    lead = x - x.op("GatherElements", label, axis=axis)
    terms = lead.op("Relu") + (lead.op("Abs").op("Neg").op("Exp") + 1).op("Log")
    terms = terms.op("ScatterElements", label, label.cast(x.dtype) * 0, axis=axis)
    return terms.sum(axis, keepdims=True) / (x.sizes(axis).cast(x.dtype) - 1)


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
    label = _classes(c, rank)
    is_ignored = label.op("Equal", c.attrs["ignore_index"])
    label = _failing_if_negative(label).replaced(is_ignored, 0)
    return by_class.op("GatherElements", label, axis=axis).replaced(is_ignored, 0)


def _classes(c: Call, rank: int) -> Value:
    return c["Label"].cast(np.int64).unsqueeze(*range(c.rank("Label"), rank))


def _failing_if_negative(label: Value) -> Value:
    """ONNX would count a negative class from the end, so this puts it out of range."""
    return label.replaced(label.op("Less", 0), END)


@rule("accuracy")
def _accuracy(c: Call) -> dict[str, Value]:
    guesses, label = c["Indices"].cast(np.int64), c["Label"].cast(np.int64).reshape(-1, 1)
    hits = guesses.op("Equal", label).cast(np.int32).sum(1).op("Min", 1)
    correct, total = hits.sum().reshape(1), hits.sizes().cast(np.int32)
    share = correct.cast(np.float32) / total.op("Max", 1).cast(np.float32)
    return {"Accuracy": share, "Correct": correct, "Total": total}
