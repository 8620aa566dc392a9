"""Measures a saved model on labelled files."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from sparsefluid import features

from .._errors import InputError
from .._models._description import Description
from .._models._metrics import MetricAccumulator, group_auc
from .._reading._columns import find_column
from .._reading._recipe import namespaces
from .._reading._samples import EVERYTHING, FEATURES, keys_of, labels_of, read_samples, weights_of
from .._reading._sources import Source
from .._reading._text import as_text
from .._serving._model import Scorer
from .._training._display import Display


def evaluate(
    model: Description,
    scorer: Scorer,
    sources: Sequence[Source],
    group: str | None,
    display: Display,
) -> dict[str, Any]:
    """Returns what --json prints. Rows are weighted if the files have the model's weight."""
    recipe, is_classification = model.recipe, model.target.classes is not None
    if group is not None and not is_classification:
        raise InputError("--group gives an AUC, which a regression does not have")
    lacks_weight = recipe.has_names and any(
        source.has_names and weight.namespace not in namespaces(source.names)
        for source in sources
        for weight in recipe.with_role("weight")
    )
    accumulator, rows, grouped = MetricAccumulator(is_classification), 0, []
    counts = {column.namespace: np.zeros(2, int) for column in recipe.with_role("id", "bag")}
    display.start("evaluating")
    roles = (*FEATURES, "label") if lacks_weight else EVERYTHING
    for source, chunk, samples in read_samples(recipe, sources, roles):
        labels = labels_of(samples, recipe, model.target)
        figures = scorer.scores(samples), labels, weights_of(samples, recipe)
        accumulator.add(*figures)
        for column in recipe.with_role("id", "bag"):
            is_known = scorer.table.contains(keys_of(samples, column))
            counts[column.namespace] += np.count_nonzero(~is_known), len(is_known)
        if group is not None:
            cells = chunk.columns[find_column(source.names, group)]
            keys = features.id_keys("", as_text(cells, group))
            grouped.append([values[keys != features.MISSING] for values in (keys, *figures)])
        rows += len(samples)
        display.advance(len(samples))

    report: dict[str, Any] = {"rows": rows, **accumulator.metrics()}
    if is_classification:
        report["calibration"] = accumulator.calibration
    if group is not None:
        report["group_auc"] = group_auc(*map(np.concatenate, zip(*grouped, strict=True)))
    report["unseen"] = _share(*sum(counts.values(), np.zeros(2, int)))
    report["unseen_by_column"] = {
        column.name: _share(*counts[column.namespace]) for column in recipe.with_role("id", "bag")
    }
    return report


def _share(part: int, whole: int) -> float:
    return float(part / whole) if whole else 0.0
