"""Finds the crosses that would mend most of a model's errors, without training on any."""

import itertools
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np
import numpy.typing as npt

from ..._reading._columns import MOST_IN_A_CROSS
from ..._reading._samples import Encoder, Numbers, Samples, count_of, labels_of, weights_of
from ._learner import LabelLearner

_MOST_COLUMNS = 64
_MOST_COLUMNS_FOR_TRIPLES = 12
_SHORTLIST = 16
_LEAST_STANDARD_ERRORS = 3.0  # Hundreds are tried, and some would gain by chance.
_PRIOR_ROWS = (4, 32)
_ODD = np.uint64(0x9E3779B97F4A7C15)

_Cross = tuple[str, ...]


class _Errors(NamedTuple):
    """The loss's slope and curvature in each row's output, as [labels, rows]."""

    keys: dict[str, npt.NDArray[np.uint64]]  # By namespace.
    slopes: Numbers
    curvatures: Numbers


class _Effect(NamedTuple):
    """What it would do to give each key of a cross a weight, by one Newton step."""

    gain: float  # The held-out gain, or 0 if that could be chance.
    on_train: Numbers
    on_valid: Numbers


def promising_crosses(
    learner: LabelLearner, train: Iterable[Samples], valid: Iterable[Samples], count: int
) -> list[list[str]]:
    """Returns up to `count` crosses that the model lacks. Each adds to those before it."""
    of_train, of_valid = _errors_on(learner, train), _errors_on(learner, valid)
    candidates, found = _candidates(of_train, learner.settings.crosses), list[list[str]]()
    while candidates and len(found) < count:
        gains = {cross: _effect_of(cross, of_train, of_valid).gain for cross in candidates}
        candidates = sorted(filter(gains.get, gains), key=lambda it: -gains[it])[:_SHORTLIST]
        if candidates:
            effect = _effect_of(best := candidates.pop(0), of_train, of_valid)
            of_train.slopes[:] -= of_train.curvatures * effect.on_train
            of_valid.slopes[:] -= of_valid.curvatures * effect.on_valid
            found.append(list(best))
    return found


def _errors_on(learner: LabelLearner, blocks: Iterable[Samples]) -> _Errors:
    recipe, targets = learner.problem.recipe, learner.problem.targets
    encoder, keys, slopes, curvatures = Encoder(recipe), [], [], []
    is_chance = np.array([target.classes is not None for target in targets])
    for block in blocks:
        labels, weights = labels_of(block, recipe, targets), weights_of(block)[:, None]
        scores = learner.scores(block).reshape(labels.shape)
        keys.append(encoder.feeds(encoder.bucketed(block), np.arange(count_of(block)))["keys"])
        slopes.append(weights * (labels - scores) / [target.deviation for target in targets])
        curvatures.append(weights * np.where(is_chance, scores * (1 - scores), 1))
    by_field = np.concatenate(keys).T.copy().view(np.uint64)
    spaces = [column.namespace for column in recipe.singles if not column.position_edges]
    return _Errors(
        {namespace: by_field[recipe.field_of(namespace)] for namespace in spaces},
        *(np.concatenate(parts).T.copy() for parts in (slopes, curvatures)),
    )


def _candidates(errors: _Errors, present: Sequence[Sequence[str]]) -> list[_Cross]:
    sizes = {namespace: len(np.unique(keys)) for namespace, keys in errors.keys.items()}
    spaces = sorted(
        sorted((it for it in sizes if sizes[it] > 1), key=sizes.__getitem__)[:_MOST_COLUMNS]
    )
    found = list[_Cross](itertools.combinations(spaces, 2))
    if len(spaces) <= _MOST_COLUMNS_FOR_TRIPLES:
        found += itertools.combinations(spaces, 3)
    growing = [cross for cross in present if len(cross) < MOST_IN_A_CROSS]
    found += (tuple(sorted({*cross, more})) for cross in growing for more in spaces)
    return [cross for cross in dict.fromkeys(found) if list(cross) not in present]


def _effect_of(cross: _Cross, train: _Errors, valid: _Errors) -> _Effect:
    bits = (2 * train.slopes.shape[1]).bit_length()
    cells, held_out_cells = (_cells_of(cross, errors, bits) for errors in (train, valid))
    slopes, curvatures = (
        np.stack([np.bincount(cells, its, 1 + (1 << bits)) for its in by_label], dtype=float)
        for by_label in (train.slopes, train.curvatures)
    )
    slopes[:, 0], best = 0, (0.0, np.ones((len(slopes), 1)))
    for prior_rows in _PRIOR_ROWS:
        prior = prior_rows * train.curvatures.mean(axis=1, keepdims=True) + 1e-12
        steps = slopes[:, held_out_cells] / (curvatures[:, held_out_cells] + prior)
        gains = (steps * (valid.slopes - valid.curvatures * steps / 2)).sum(axis=0)
        if gains.sum() > max(best[0], _LEAST_STANDARD_ERRORS * np.sqrt(np.square(gains).sum())):
            best = float(gains.sum()), prior
    steps = slopes / (curvatures + best[1]) if best[0] else slopes
    return _Effect(best[0], steps[:, cells], steps[:, held_out_cells])


def _cells_of(cross: _Cross, errors: _Errors, bits: int) -> npt.NDArray[np.int64]:
    """Returns a hash of each row's parts, from 1, or 0 where a part is missing."""
    rows = errors.slopes.shape[1]
    hashes, is_whole = np.zeros(rows, np.uint64), np.ones(rows, bool)
    for keys in map(errors.keys.__getitem__, cross):
        hashes, is_whole = (hashes + keys) * _ODD, is_whole & (keys != 0)
    return np.asarray(((hashes >> np.uint64(64 - bits)).astype(np.int64) + 1) * is_whole)
