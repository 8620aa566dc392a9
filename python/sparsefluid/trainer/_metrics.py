"""How good scores are. The last of each task's metrics is its loss: lower is better."""

import numpy as np
import numpy.typing as npt

Numbers = npt.NDArray[np.float64]
Metrics = dict[str, float | None]


def for_regression(predictions: Numbers, labels: Numbers) -> Metrics:
    return {"rmse": float(np.sqrt(np.mean((predictions - labels) ** 2)))}


def for_two_classes(logits: Numbers, labels: Numbers) -> Metrics:
    log_loss = np.mean(np.logaddexp(0, logits) - logits * labels)
    return {"auc": auc(logits, labels), "logloss": float(log_loss)}


def auc(scores: Numbers, labels: Numbers) -> float | None:
    """The chance that a positive outranks a negative, a tie counting half. None with one class."""
    _, level = np.unique(scores, return_inverse=True)
    positives, negatives = np.bincount(level, labels), np.bincount(level, 1 - labels)
    pairs = positives.sum() * negatives.sum()
    wins = np.sum(positives * (np.cumsum(negatives) - negatives / 2))
    return float(wins / pairs) if pairs else None
