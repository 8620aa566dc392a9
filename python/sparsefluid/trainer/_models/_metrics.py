"""How good scores are, over any number of rows."""

import math

import numpy as np

import sparsefluid as fluid

from .._reading._samples import Integers, Numbers

Metrics = dict[str, float | None]

_MOST_EXACT_SCORES = 1 << 21
_STEPS_IN_A_LOG_ODD = 1 << 13
_LEAST_CHANCE = 1e-15


class MetricAccumulator:
    """Gives the RMSE, or for two classes the AUC and the log loss, with rows by their weights."""

    def __init__(self, is_classification: bool) -> None:
        self._is_classification = is_classification
        self._weight = self._cost = self._predicted = self._observed = 0.0
        # Each part has log odds, and the weights of both classes that have them.
        self._levels: list[Numbers] = []

    def add(self, scores: Numbers, labels: Numbers, weights: Numbers) -> None:
        if self._is_classification:
            chances = scores.clip(_LEAST_CHANCE, 1 - _LEAST_CHANCE)
            costs = -np.log(np.where(labels, chances, 1 - chances))
            log_odds = np.log(chances / (1 - chances))
            self._levels.append(np.stack([log_odds, weights * (1 - labels), weights * labels]))
            if sum(part.shape[1] for part in self._levels) > _MOST_EXACT_SCORES:
                self._levels = [self._merged(rounded=True)]
        else:
            costs = (scores - labels) ** 2
        self._weight += float(weights.sum())
        self._cost += float(np.sum(weights * costs))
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
        levels, *classes = self._merged(rounded=False)
        labels = np.repeat([0, 1], len(levels))
        auc = fluid.metrics.auc(np.tile(levels, 2), labels, np.concatenate(classes))
        return {
            "auc": None if math.isnan(auc) else auc,
            "logloss": self.loss if self._weight else None,
        }

    def _merged(self, rounded: bool) -> Numbers:
        log_odds, *classes = np.concatenate(self._levels, axis=1)
        if rounded:
            log_odds = np.round(log_odds * _STEPS_IN_A_LOG_ODD) / _STEPS_IN_A_LOG_ODD
        levels, level = np.unique(log_odds, return_inverse=True)
        return np.stack([levels, *(np.bincount(level, weights) for weights in classes)])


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
