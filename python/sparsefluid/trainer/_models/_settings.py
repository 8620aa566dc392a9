"""Fills in the settings that the user left open."""

import math
from collections.abc import Sequence
from dataclasses import asdict, replace
from typing import Any, TypeVar

from .._dataset._dataset import Dataset
from .._dataset._rows import Rows
from .._errors import InputError, warn
from .._reading._recipe import Recipe, Target
from ._networks import Settings
from ._rankers import DEFAULT_RANKER, RANKERS
from ._towers import TowerSettings

AnySettings = TypeVar("AnySettings", Settings, TowerSettings)

_FIXED_BY_A_MODEL = ("model", "width", "hidden", "optimizer", "crosses", "knots")
_RATES = {"adam": 0.004, "ftrl": 0.05, "sgd": 1.0}
_ROWS_FOR_FULL_CAUTION = 10_000
_LEAST_STEPS_IN_AN_EPOCH = 50
_MOST_FIELDS_AT_THE_FULL_RATE = 40
_MOST_DOUBLINGS = 6


def complete_settings(
    chosen: dict[str, Any], earlier: Settings | None, data: Dataset, targets: Sequence[Target]
) -> Settings:
    """Takes the rest from an `earlier` model, if there is one, and otherwise from the data.

    The rate and the penalty are only where a search starts.
    """
    model = chosen.get("model", earlier.model if earlier else DEFAULT_RANKER)
    for name in ("width", "hidden", "precision"):
        if name in chosen and model in RANKERS and name not in RANKERS[model].settings:
            warn(f"--{name} has no effect on the model {model}; choose another with --model")
    if "eviction" in chosen and not chosen.get("max_keys", earlier and earlier.max_keys):
        warn("--eviction has no effect without --max-keys")
    if "knots" in chosen and not data.train.recipe.with_role("number"):
        raise InputError("--knots has no effect without --numeric")
    if "negative_rate" in chosen and not all(target.classes for target in targets):
        raise InputError("--negative-rate needs labels of two classes, and not numbers")
    if chosen.get("negative_rate", 1) < 1:
        chosen = chosen | {"cooling": True}  # The heavy negatives make the last steps noisier.
    if earlier:
        return continued(earlier, chosen)

    # A batch is counted before its negatives are dropped, and should stay as full after that.
    positives = min(sum(target.mean for target in targets), 1) if "negative_rate" in chosen else 1
    kept = positives + (1 - positives) * chosen.get("negative_rate", 1)
    largest = 1024 << min(int(-math.log2(kept)), _MOST_DOUBLINGS)
    batch_size = chosen.get(
        "batch_size", batch_size_for(data.train.count // _LEAST_STEPS_IN_AN_EPOCH, largest)
    )
    # Plain Adagrad moves a new row by the whole rate, on the evidence of one sample. Starting as if
    # it had been seen before keeps rare ids near zero. The log loss has the gentler gradients.
    has_classes = any(target.classes for target in targets)
    rate, l2, squares = (0.25, 0.005, 64.0) if has_classes else (0.1, 0.1, 8.0)
    rate = _RATES.get(chosen.get("optimizer", ""), rate)
    # All of a sample's rows move at once, so with many the same rate takes its score further.
    if (fields := _fields_in_a_sample(data.train)) > _MOST_FIELDS_AT_THE_FULL_RATE:
        rate = float(f"{rate * _MOST_FIELDS_AT_THE_FULL_RATE / fields:.2g}")
    defaults = Settings(
        model=model,
        width=16,
        hidden=[128, 64],
        optimizer="adagrad",
        rate=rate,
        l2=l2,
        initial_squares=squares * min(1, data.train.count / _ROWS_FOR_FULL_CAUTION) / batch_size**2,
        batch_size=batch_size,
        seed=0,
        min_count=None,
        max_keys=None,
    )
    return replace(defaults, **chosen)


def continued(earlier: AnySettings, chosen: dict[str, Any]) -> AnySettings:
    """Returns the settings of an update, which cannot change the shape of the model."""
    for name, value in asdict(earlier).items():
        if name in _FIXED_BY_A_MODEL and chosen.get(name, value) != value:
            option = "cross" if name == "crosses" else name
            raise InputError(f"--{option} cannot change from {value}, which --init-from has")
    return replace(earlier, **chosen)


def batch_size_for(wanted: int, largest: int) -> int:
    """Rounds down to a power of two, from 16 to the `largest`."""
    return min(1 << (max(wanted, 16).bit_length() - 1), largest)


def _fields_in_a_sample(train: Rows) -> float:
    if any(bag.has_values for bag in train.recipe.bags):
        return train.values / train.count
    return train.recipe.key_count + len(train.recipe.bags)


def describe_network(settings: Settings, recipe: Recipe) -> str:
    names = {column.namespace: column.name for column in recipe.columns}
    members = settings.members_by_prefix().values()
    joint = " of " if len(members) > 1 else ", "
    crosses = [":".join(names[namespace] for namespace in cross) for cross in settings.crosses]
    parts = [
        "the average of " * (len(members) > 1)
        + " + ".join(it.model + f"{joint}width {it.width}" * bool(it.width) for it in members),
        settings.uses("hidden") and f"hidden {settings.hidden}",
        settings.knots and f"{settings.knots} knots",
        settings.cooling and "cooling",
        crosses and f"crossing {' '.join(crosses)}",
    ]
    return ", ".join(part for part in parts if isinstance(part, str))


def describe_settings(settings: Settings, recipe: Recipe) -> str:
    parts = [
        describe_network(settings, recipe),
        f"{settings.optimizer} at rate {settings.rate:g}",
        settings.precision != "float32" and f"{settings.precision} products",
        f"L2 {settings.l2:g}",
        f"batches of {settings.batch_size:,}",
        settings.negative_rate < 1 and f"keeping {settings.negative_rate:g} of the negatives",
    ]
    return f"model    {', '.join(part for part in parts if part)}"
