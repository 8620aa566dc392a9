"""How much the loss rises when one column's cells are shuffled among the rows."""

from collections import defaultdict
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from .._models._metrics import LabelMetrics
from .._reading._reader import Encoded
from .._reading._recipe import FEATURES, Recipe, distinct_names
from .._reading._samples import Numbers, Samples, joined, taken
from .._reading._sources import batch_of
from .._reading._text import is_list
from .._threads import in_parallel
from ._scorer import Scorer

_MOST_ROWS, _LEAST_ROWS = 100_000, 500
_MOST_CELLS_TO_SCORE = 200_000_000
_MOST_SHUFFLES = 10


class _Part(NamedTuple):
    cells: pa.RecordBatch  # The features, in the recipe's order.
    samples: Samples  # Their labels, weights and scores, and a random number each.


class RowSample:
    """A random sample of a bounded size, from all over the files."""

    def __init__(self, recipe: Recipe) -> None:
        self._places = [at for at, column in enumerate(recipe.columns) if column.role in FEATURES]
        wanted = _MOST_CELLS_TO_SCORE // len(self._places) ** 2
        self.most = min(max(wanted, _LEAST_ROWS), _MOST_ROWS)
        self._random, self._share, self._parts = np.random.default_rng(0), 1.0, list[_Part]()

    def add(self, chunk: Encoded) -> None:
        columns = (chunk.cells.column(chunk.positions[at]) for at in self._places)
        cells = batch_of([cells.cast(_movable(cells.type)) for cells in columns])
        about = {k: v for k, v in chunk.samples.items() if k in ("label", "weight", "score")}
        about["lot"] = self._random.random(len(cells))
        self._parts.append(self._thinned(_Part(cells, about)))
        while sum(len(part.cells) for part in self._parts) > self.most:
            self._share /= 2
            self._parts = [part for part in map(self._thinned, self._parts) if len(part.cells)]

    def samples(self) -> Samples:
        return joined([part.samples for part in self._parts])

    def parts(self) -> list[_Part]:
        """Returns a part for each set of column types, in which files may differ."""
        alike = defaultdict(list)
        for part in self._parts:
            alike[part.cells.schema].append(part)
        return [
            _Part(pa.concat_batches([it.cells for it in its]), joined([it.samples for it in its]))
            for its in alike.values()
        ]

    def _thinned(self, part: _Part) -> _Part:
        rows = np.flatnonzero(part.samples["lot"] < self._share)
        return _Part(part.cells.take(rows), taken(part.samples, rows))


def _movable(kind: pa.DataType) -> pa.DataType:
    """Arrow cannot take rows of string views, nor join dictionaries of small indices."""
    if is_list(kind):
        return pa.large_list(_movable(kind.value_type))
    if pa.types.is_dictionary(kind):
        return pa.dictionary(pa.int32(), _movable(kind.value_type))
    return pa.large_string() if kind == pa.string_view() else kind


def importance_of(scorer: Scorer, sample: RowSample) -> dict[str, float]:
    """Returns each feature's rise, the largest first. A cross changes with its columns."""
    recipe, parts = scorer.recipe, sample.parts()
    features = recipe.with_role(*FEATURES)
    places = {column.namespace: at for at, column in enumerate(features)}
    positions = [places.get(column.namespace, -1) for column in recipe.columns]
    shuffles = min(sample.most // sum(len(part.cells) for part in parts), _MOST_SHUFFLES)

    def scores_of(cells: pa.RecordBatch) -> Numbers:
        read = scorer.encoder.native.read(cells, positions)
        return scorer.scores(cells, positions, scorer.encoder.samples(read))

    def loss_without(at: int | None) -> float:
        metrics, random = LabelMetrics(recipe, scorer.description.targets), np.random.default_rng(0)
        for cells, samples in parts * (1 if at is None else shuffles):
            columns = cells.columns
            if at is not None:
                columns[at] = columns[at].take(random.permutation(len(cells)))
            metrics.add(scores_of(batch_of(columns)), samples)
        return metrics.loss

    whole, *losses = in_parallel(loss_without, [None, *range(len(features))])
    rises = zip(distinct_names(features), (loss - whole for loss in losses), strict=True)
    return dict(sorted(rises, key=lambda named: -named[1]))
