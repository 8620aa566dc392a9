"""Fills in the settings that the user left open."""

import math
from dataclasses import asdict, replace
from typing import Any

import numpy as np

from .._dataset._dataset import Dataset
from .._dataset._rows import Rows
from .._errors import InputError, warn
from .._reading._recipe import Target
from ._networks import Settings

_FIXED_BY_A_MODEL = ("model", "width", "hidden", "optimizer")
_RATES = {"adam": 0.004, "ftrl": 0.05, "sgd": 1.0}
_ROWS_FOR_FULL_CAUTION = 10_000
_LEAST_STEPS_IN_AN_EPOCH = 50
_MOST_FIELDS_AT_THE_FULL_RATE = 40


def complete_settings(
    chosen: dict[str, Any], earlier: Settings | None, data: Dataset, target: Target
) -> Settings:
    """From an `earlier` model if there is one. The rate and penalty are where a search starts."""
    for name in ("rate", "l2"):
        if chosen.get(name, 0) > float(np.finfo(np.float32).max):
            raise InputError(f"--{name} {chosen[name]:g} is not finite as a float32; lower it")
    model = chosen.get("model", earlier.model if earlier else "fm")
    for name, unused_by in {
        "width": ("lr",),
        "hidden": ("lr", "fm"),
        "precision": ("lr", "fm"),
    }.items():
        if name in chosen and model in unused_by:
            warn(f"--{name} has no effect on the model {model}; choose another with --model")
    if "eviction" in chosen and not chosen.get("max_keys", earlier and earlier.max_keys):
        warn("--eviction has no effect without --max-keys")
    if earlier:
        for name, value in asdict(earlier).items():
            if name in _FIXED_BY_A_MODEL and chosen.get(name, value) != value:
                raise InputError(f"--{name} cannot change from {value}, which --init-from has")
        return replace(earlier, **chosen)

    power = int(math.log2(max(1, data.train.count // _LEAST_STEPS_IN_AN_EPOCH)))
    batch_size = chosen.get("batch_size", min(max(1 << power, 16), 1024))
    # Plain Adagrad moves a new row by the whole rate, on the evidence of one sample. Starting as if
    # it had been seen before keeps rare ids near zero. The log loss has the gentler gradients.
    rate, l2, squares = (0.25, 0.005, 64.0) if target.classes else (0.1, 0.1, 8.0)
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


def _fields_in_a_sample(train: Rows) -> float:
    if any(bag.has_values for bag in train.recipe.bags):
        return train.values / train.count
    return train.recipe.key_count + len(train.recipe.bags)


def describe_settings(settings: Settings) -> str:
    parts = [
        settings.model,
        settings.model != "lr" and f"width {settings.width}",
        settings.model in ("deepfm", "dcn") and f"hidden {settings.hidden}",
        f"{settings.optimizer} at rate {settings.rate:g}",
        settings.precision != "float32" and f"{settings.precision} products",
        f"L2 {settings.l2:g}",
        f"batches of {settings.batch_size:,}",
    ]
    return f"model    {', '.join(part for part in parts if part)}"
