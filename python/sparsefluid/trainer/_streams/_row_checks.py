"""Finds the rows of a stream that would spoil its model, before it trains on them."""

import bisect
from collections.abc import Sequence
from dataclasses import dataclass

from .._errors import InputError
from .._reading._recipe import Recipe, Target
from .._reading._samples import Samples, count_of, labels_of, sliced

_MOST_TIMES_THE_USUAL = 1e6


@dataclass(frozen=True)
class RowCheck:
    """Calling one returns the first row that the model cannot learn from, and why."""

    recipe: Recipe
    targets: Sequence[Target]
    mean_weight: float | None = None

    def __call__(self, samples: Samples) -> tuple[int, InputError] | None:
        if self._fault_in(samples) is None:
            return None
        row = bisect.bisect_left(
            range(count_of(samples)),
            True,
            key=lambda row: self._fault_in(sliced(samples, 0, row + 1)) is not None,
        )
        error = self._fault_in(sliced(samples, row, row + 1))
        assert error
        return row, error

    def _fault_in(self, samples: Samples) -> InputError | None:
        """One huge number would fill the optimizer's sums, and the model would learn no more."""
        recipe = self.recipe
        try:
            labels = labels_of(samples, recipe, self.targets)
        except InputError as error:
            return error
        numbers = [
            (column, values, target.mean, target.deviation)
            for column, values, target in zip(recipe.labels, labels.T, self.targets, strict=True)
        ]
        if self.mean_weight:
            weights = recipe.with_role("weight")
            numbers += [(it, samples["weight"], 0, self.mean_weight) for it in weights]
        for at, bag in enumerate(recipe.bags):
            if bag.has_values:
                numbers.append((bag, samples[f"bag.{at}.values"].flatten().to_numpy(), 0, bag.unit))
        for column, values, mean, scale in numbers:
            if (is_huge := abs(values - mean) > _MOST_TIMES_THE_USUAL * scale).any():
                return InputError(
                    f"the {column.role} {column.name!r} has {values[is_huge][0]:g}, which is over "
                    "a million times its usual size"
                )
        return None
