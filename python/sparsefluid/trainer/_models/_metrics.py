"""How good scores are, over any number of rows."""

import math
from collections.abc import Sequence

import numpy as np

import sparsefluid as fluid

from .._reading._recipe import Recipe, Target, distinct_names
from .._reading._samples import Integers, Numbers, Samples, labels_of, weights_of

Metrics = dict[str, float | None]

_MOST_EXACT_SCORES = 1 << 21
_STEPS_IN_A_LOG_ODD = 1 << 13
_LEAST_CHANCE = 1e-15


class MetricAccumulator:
    """Gives the RMSE, or for two classes the AUC and the log loss, with rows by their weights."""

    def __init__(self, is_classification: bool) -> None:
        self._is_classification = is_classification
        self._weight = self._cost = self._predicted = self._observed = 0.0
        self._parts: list[Numbers] = []  # Each has rows' log odds, labels and weights.
        self._rows = 0

    def costs(self, scores: Numbers, labels: Numbers) -> Numbers:
        if not self._is_classification:
            return (scores - labels) ** 2
        chances = scores.clip(_LEAST_CHANCE, 1 - _LEAST_CHANCE)
        return np.asarray(-np.log(np.where(labels, chances, 1 - chances)))

    def add(self, scores: Numbers, labels: Numbers, weights: Numbers) -> None:
        if self._is_classification:
            chances = scores.clip(_LEAST_CHANCE, 1 - _LEAST_CHANCE)
            self._parts.append(np.stack([np.log(chances / (1 - chances)), labels, weights]))
            self._rows += len(scores)
            if self._rows > _MOST_EXACT_SCORES:
                self._merge_close_scores()
        self._weight += float(weights.sum())
        self._cost += float(np.sum(weights * self.costs(scores, labels)))
        self._predicted += float(np.sum(weights * scores))
        self._observed += float(np.sum(weights * labels))

    @property
    def loss(self) -> float:
        return self._cost / (self._weight or 1)

    @property
    def calibration(self) -> float | None:
        return self._predicted / self._observed if self._observed else None

    def metrics(self) -> Metrics:
        if not self._is_classification:
            return {"rmse": self.loss**0.5 if self._weight else None}
        auc = fluid.metrics.auc(*np.concatenate(self._parts, axis=1))
        return {
            "auc": None if math.isnan(auc) else auc,
            "logloss": self.loss if self._weight else None,
        }

    def _merge_close_scores(self) -> None:
        """Makes one row of those that have the same label and the same rounded log odds."""
        log_odds, labels, weights = np.concatenate(self._parts, axis=1)
        steps = np.round(log_odds * _STEPS_IN_A_LOG_ODD)
        codes, rows = np.unique(2 * steps + labels, return_inverse=True)
        merged = codes // 2 / _STEPS_IN_A_LOG_ODD, codes % 2, np.bincount(rows, weights)
        self._parts, self._rows = [np.stack(merged)], len(codes)


class LabelMetrics:
    """An accumulator for each of a model's labels."""

    def __init__(self, recipe: Recipe, targets: Sequence[Target]) -> None:
        self._recipe, self._targets = recipe, targets
        self.clear()
        # With several labels, each counts by its share of the loss that a constant would have.
        scales = [1 / (len(targets) * (it.loss_of_a_constant or 1)) for it in targets]
        self._scales = np.array(scales if len(targets) > 1 else [1.0])

    def clear(self) -> None:
        self.heads = [MetricAccumulator(target.classes is not None) for target in self._targets]

    def add(self, scores: Numbers, samples: Samples) -> None:
        labels, weights = labels_of(samples, self._recipe, self._targets), weights_of(samples)
        for at, head in enumerate(self.heads):
            head.add(scores.reshape(labels.shape)[:, at], labels[:, at], weights)

    def costs(self, scores: Numbers, samples: Samples) -> Numbers:
        """Returns what each row would add to the loss, times its weight."""
        labels = labels_of(samples, self._recipe, self._targets)
        parts = zip(self.heads, scores.reshape(labels.shape).T, labels.T, strict=True)
        costs = np.stack([head.costs(*own) for head, *own in parts], axis=1)
        return np.asarray((costs * self._scales).sum(1) * weights_of(samples))

    @property
    def loss(self) -> float:
        return float(np.sum(self._scales * [head.loss for head in self.heads]))

    @property
    def loss_of_a_constant(self) -> float:
        return float(np.sum(self._scales * [it.loss_of_a_constant for it in self._targets]))

    def metrics(self) -> Metrics:
        return self.by_label([head.metrics() for head in self.heads])

    def by_label(self, parts: Sequence[Metrics]) -> Metrics:
        """Joins the labels' metrics. Several labels each put their name before their metrics'."""
        if len(parts) == 1:
            return parts[0]
        named = zip(distinct_names(self._recipe.labels), parts, strict=True)
        return {f"{label}.{name}": value for label, its in named for name, value in its.items()}


def group_auc(groups: Integers, scores: Numbers, labels: Numbers, weights: Numbers) -> float | None:
    """The mean AUC of the groups that have both classes, each by the weight of its rows."""
    if len(groups) == 0:
        return None
    order = np.lexsort([scores, groups])
    groups, scores, labels, weights = groups[order], scores[order], labels[order], weights[order]
    starts_group = np.r_[True, groups[1:] != groups[:-1]]
    starts_level = starts_group | np.r_[True, scores[1:] != scores[:-1]]
    level, group = np.cumsum(starts_level) - 1, np.cumsum(starts_group[starts_level]) - 1
    negatives, positives = (np.bincount(level, weights * part) for part in (1 - labels, labels))
    all_negatives, all_positives = np.bincount(group, negatives), np.bincount(group, positives)
    below = np.cumsum(negatives) - negatives / 2 - (np.cumsum(all_negatives) - all_negatives)[group]
    pairs = all_negatives * all_positives
    if not (is_mixed := pairs > 0).any():
        return None
    aucs = np.bincount(group, positives * below)[is_mixed] / pairs[is_mixed]
    return float(np.average(aucs, weights=(all_negatives + all_positives)[is_mixed]))
