"""Checks that keep an update from making a model worse."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from ..._dataset._dataset import LEAST_ROWS_TO_HOLD_OUT
from ..._dataset._rows import Rows
from ..._reading._recipe import Target, distinct_names
from ..._reading._samples import Numbers, Samples, labels_of, weights_of
from ..._training._learner import Unfit
from ._learner import LabelLearner

NO_KEYS = (
    "no id has a row, so every score would be the same; check the columns, or lower --min-count"
)
_VALUES_TO_JUDGE_BY = 2_000_000
_LEAST_CHANCE_OF_ONE_CLASS = 1e-3
_MOST_FACTOR_ON_THE_ODDS = 10
_MOST_DEVIATIONS_OF_A_SHIFT = 3
_LEAST_SLOPE = 0.25  # The labels' slope on the scores is 1 for a calibrated model.
_AUC_OF_SKILL, _RMSE_OF_SKILL = 0.65, 0.9  # The second is in deviations of the label.
_STANDARD_ERRORS_OF_A_FAULT = 4
_STANDARD_ERRORS_OF_HARM = 3
_LEAST_HARM = 0.01  # A share of the loss.


class Harmful(Unfit):
    """The rows are valid, but the model would be the worse for them."""


def sample_of(rows: Rows) -> list[Samples]:
    return list(rows.sample(_VALUES_TO_JUDGE_BY / rows.values).blocks())


def is_clear_gain(before: Numbers, after: Numbers, standard_errors: float) -> bool:
    """Compares what each of the same rows costs two models."""
    gains = before - after
    return bool(gains.sum() > standard_errors * np.sqrt(len(gains)) * gains.std())


class Baseline:
    """The model that an update starts from, as measured on some fixed rows."""

    def __init__(self, start: LabelLearner, valid: Rows | None, own: Rows) -> None:
        """Takes the update's `own` rows only if none are held out."""
        rows = valid if valid and valid.count else own
        self.blocks, self.is_held_out = sample_of(rows), rows is valid
        self._weight = sum(float(weights_of(block).sum()) for block in self.blocks) or 1
        self._costs = start.costs(self.blocks)[1]

    def require_no_worse(self, costs: Numbers) -> str:
        """Takes what the `blocks` cost the updated model, and returns a line that compares."""
        before, after = self._costs.sum() / self._weight, costs.sum() / self._weight
        rows = f"{len(costs):,} {'held-out' if self.is_held_out else 'of its own'} rows"
        change = f"the loss on {rows} goes from {before:#.4g} to {after:#.4g}"
        is_clear = is_clear_gain(costs, self._costs, _STANDARD_ERRORS_OF_HARM)
        if is_clear and after > before * (1 + _LEAST_HARM):
            raise Harmful(
                f"this update would make the model worse: {change}; check the labels, or try a "
                "lower --rate"
            )
        return f"update   {change}"


def require_usual_labels(
    start: LabelLearner, history: Sequence[Mapping[str, Any]], rows: Rows, may_shift: bool
) -> None:
    """Refuses labels that the model finds unbelievable, as a day's are when its clicks are lost.

    No held-out row would show the harm, since those have the same fault. The `history` is that of
    the model's last run.
    """
    recipe, targets, blocks = start.problem.recipe, start.problem.targets, sample_of(rows)
    labels = np.concatenate([labels_of(block, recipe, targets) for block in blocks])
    scores = np.concatenate(list(map(start.scores, blocks))).reshape(labels.shape)
    weights = np.concatenate(list(map(weights_of, blocks)))
    prefixes = [f"{name}." if len(targets) > 1 else "" for name in distinct_names(recipe.labels)]
    for column, prefix, target, seen, expected in zip(
        recipe.labels, prefixes, targets, labels.T, scores.T, strict=True
    ):
        if _is_oddly_constant(target, seen, expected):
            only = target.classes[int(seen[0])] if target.classes else seen[0]
            where = "every row" if len(seen) == rows.count else f"each of {len(seen):,} rows"
            raise Harmful(
                f"the label {column.name!r} is {only:g} in {where}: it has one class, which would "
                "spoil the model"
            )
        if may_shift or not weights.any():
            continue
        least_slope = _LEAST_SLOPE if _has_shown_skill(history, prefix, target) else 0
        if fault := _shift_of(target, seen, expected, weights / weights.sum(), least_slope):
            raise Harmful(
                f"the label {column.name!r} {fault}; if the labels are right, train afresh, or "
                "give rows to judge the update by with --valid"
            )


def _is_oddly_constant(target: Target, seen: Numbers, expected: Numbers) -> bool:
    if seen.min() < seen.max():
        return False
    if not target.classes:
        return len(seen) >= LEAST_ROWS_TO_HOLD_OUT
    chances = np.where(seen, expected, 1 - expected).clip(1e-15)
    return bool(np.log(chances).sum() < math.log(_LEAST_CHANCE_OF_ONE_CLASS))


def _has_shown_skill(history: Sequence[Mapping[str, Any]], prefix: str, target: Target) -> bool:
    """Returns whether the model's scores were seen to follow the labels of held-out rows."""
    name = f"valid_{prefix}{'auc' if target.classes else 'rmse'}"
    figures = [epoch[name] for epoch in history if epoch.get(name) is not None]
    if target.classes:
        return any(auc > _AUC_OF_SKILL for auc in figures)
    return any(rmse < _RMSE_OF_SKILL * target.deviation for rmse in figures)


def _shift_of(
    target: Target, seen: Numbers, expected: Numbers, shares: Numbers, least_slope: float
) -> str | None:
    """Describes how the labels differ from the scores, if it is by far and beyond chance."""
    mean, usual = float(shares @ seen), float(shares @ expected)
    if target.classes:
        # Half a row of each class keeps the odds finite.
        odds = [(it * len(seen) + 0.5) / ((1 - it) * len(seen) + 0.5) for it in (mean, usual)]
        is_far = max(odds) > _MOST_FACTOR_ON_THE_ODDS * min(odds)
        variance = max(it * (1 - it) for it in (mean, usual))
    else:
        is_far = abs(mean - usual) > _MOST_DEVIATIONS_OF_A_SHIFT * target.deviation
        variance = target.deviation**2
    error = math.sqrt(variance * (shares @ shares))
    if is_far and abs(mean - usual) > _STANDARD_ERRORS_OF_A_FAULT * error:
        return f"averages {mean:.3g}, where the model expects {usual:.3g}"

    # Labels that are swapped, or joined to the wrong rows, may have the usual mean.
    leverages = shares * (expected - usual)
    shortfall = least_slope * (leverages @ (expected - usual)) - leverages @ (seen - mean)
    variances = np.maximum(np.square(seen - mean), variance)
    if shortfall > _STANDARD_ERRORS_OF_A_FAULT * math.sqrt(np.square(leverages) @ variances):
        return "does not rise with the model's scores, as if it were swapped or in the wrong rows"
    return None
