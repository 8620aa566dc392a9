"""Measures a saved model on labelled files."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from sparsefluid import features

from .._errors import InputError
from .._models._description import Description
from .._models._metrics import MetricAccumulator, group_auc
from .._reading._columns import Names
from .._reading._reader import Reader
from .._reading._samples import count_of, labels_of, weights_of
from .._reading._sources import Source
from .._reading._text import as_text
from .._serving._scorer import Scorer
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
    accumulator, rows, grouped = MetricAccumulator(is_classification), 0, []
    counts = np.zeros((2, len(scorer.id_columns)), int)
    display.start("evaluating")
    reader = Reader(
        scorer.encoder,
        sources,
        others=lambda source: [] if group is None else [Names(source.names).one(group)],
        score=scorer.scores,
    )
    for chunk in reader.chunks():
        samples = chunk.samples
        figures = (
            samples["score"],
            labels_of(samples, recipe, model.target),
            weights_of(samples),
        )
        accumulator.add(*figures)
        counts += scorer.known_ids(samples)
        if group is not None:
            keys = features.id_keys("", as_text(chunk.others[0], group))
            grouped.append([values[keys != features.MISSING] for values in (keys, *figures)])
        rows += count_of(samples)
        display.advance(count_of(samples))
    reader.finish(is_trained=True)

    report: dict[str, Any] = {"rows": rows, **accumulator.metrics()}
    if is_classification:
        report["calibration"] = accumulator.calibration
    if group is not None:
        report["group_auc"] = group_auc(*map(np.concatenate, zip(*grouped, strict=True)))
    shares = {
        c.namespace: _unseen(*its) for c, its in zip(scorer.id_columns, counts.T, strict=True)
    }
    report["unseen"] = _unseen(*counts.sum(1))
    report["unseen_by_column"] = {
        c.name: shares[c.namespace] for c in recipe.with_role("id", "bag")
    }
    return report


def _unseen(known: int, count: int) -> float:
    return float((count - known) / count) if count else 0.0
