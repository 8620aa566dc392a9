"""Measures a saved model on labelled rows, or on pairs."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from sparsefluid import features

from .._dataset._pairs import Pairs
from .._errors import InputError, warn
from .._models._metrics import LabelMetrics, group_auc
from .._reading._columns import Names
from .._reading._reader import Encoded, Reader
from .._reading._recipe import NEWEST_KEY_RULE, Column, Recipe
from .._reading._samples import Integers, Numbers, Samples, count_of, keys_of, labels_of, weights_of
from .._reading._sources import Source
from .._reading._text import as_text
from ._coverage import about_known_pairs
from ._importance import RowSample, importance_of
from ._recommender import recommender_of
from ._scorer import Scorer


@dataclass
class Evaluation:
    report: dict[str, Any]  # What --json prints.
    # With the importance: for some rows, as [rows, labels], and their weights.
    scores: Numbers = field(default_factory=lambda: np.empty((0, 0)))
    labels: Numbers = field(default_factory=lambda: np.empty((0, 0)))
    weights: Numbers = field(default_factory=lambda: np.empty(0))


def evaluate(
    scorer: Scorer,
    sources: Sequence[Source],
    group: str | None = None,
    importance: bool = False,
    on_rows: Callable[[int], object] = lambda rows: None,
) -> Evaluation:
    """Rows are weighted if the files have the model's weight."""
    model = scorer.description
    if model.recommends and (group is not None or importance):
        raise InputError("--group, --importance and --plot need a model of labels")
    if group is not None and not any(target.classes for target in model.targets):
        raise InputError("--group gives an AUC, which a regression does not have")
    reader = Reader(
        scorer.encoder,
        sources,
        others=lambda source: [] if group is None else [Names(source.names).one(group)],
        score=None if model.recommends else scorer.tallied,
    )
    coverage = scorer.coverage()

    def chunks() -> Iterator[Encoded]:
        for chunk in reader.chunks():
            coverage.add(chunk)
            yield chunk
            on_rows(count_of(chunk.samples))
        reader.finish(is_trained=True)
        coverage.warn(least=1)

    if model.recommends:
        found = _on_pairs(scorer, (chunk.samples for chunk in chunks()))
    else:
        found = _on_labels(scorer, chunks(), group, importance)
    found.report = {
        "rows": sum(reader.findings.rows),
        **found.report,
        "unseen": coverage.unseen(*coverage.ids),
        "unseen_by_column": {
            c.name: coverage.unseen(c.namespace) for c in model.recipe.with_role("id", "bag")
        },
    }
    return found


def _on_pairs(scorer: Scorer, blocks: Iterator[Samples]) -> Evaluation:
    recommender, pairs = recommender_of(scorer), Pairs.read(blocks, scorer.encoder)
    keys = pairs.users.keys[pairs.user_numbers], pairs.items.keys[pairs.item_numbers]
    known = int(recommender.has_pairs(*keys).sum())
    if known or len(pairs) == 0:
        warn(
            about_known_pairs(known, len(pairs)) if known else "no row has both a user and an item"
        )
    return Evaluation({"pairs": len(pairs), "known_pairs": known, **recommender.measure(pairs)})


def _groups_in(chunk: Encoded, name: str) -> Integers:
    """Returns a key for each row's group. Groups are read as a new recommender's users are."""
    column = Column(name, "", "id", side="user", holds="versions")
    recipe = Recipe([column], has_names=True, sep=None, key_rule=NEWEST_KEY_RULE)
    text = as_text(chunk.others[0], name, key_rule=NEWEST_KEY_RULE)
    return keys_of(text, column, recipe, is_strict=True)


def _on_labels(
    scorer: Scorer, chunks: Iterator[Encoded], group: str | None, importance: bool
) -> Evaluation:
    recipe, targets = scorer.recipe, scorer.description.targets
    metrics, sample, grouped = LabelMetrics(recipe, targets), RowSample(recipe), []
    for chunk in chunks:
        samples = chunk.samples
        metrics.add(samples["score"], samples)
        if importance:
            sample.add(chunk)
        if group is not None:
            keys = _groups_in(chunk, group)
            labels = labels_of(samples, recipe, targets)
            figures = keys, samples["score"].reshape(labels.shape), labels, weights_of(samples)
            grouped.append([values[keys != features.MISSING] for values in figures])

    by_label = [head.metrics() for head in metrics.heads]
    for at, (figures_of_label, head) in enumerate(zip(by_label, metrics.heads, strict=True)):
        if targets[at].classes:
            figures_of_label["calibration"] = head.calibration
        if targets[at].classes and group is not None:
            keys, scores, labels, weights = map(np.concatenate, zip(*grouped, strict=True))
            figures_of_label["group_auc"] = group_auc(keys, scores[:, at], labels[:, at], weights)
    report: dict[str, Any] = dict(metrics.by_label(by_label))
    if not importance:
        return Evaluation(report)
    kept = sample.samples()
    labels = labels_of(kept, recipe, targets)
    report["importance"] = importance_of(scorer, sample)
    return Evaluation(report, kept["score"].reshape(labels.shape), labels, weights_of(kept))
