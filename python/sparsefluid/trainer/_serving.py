"""Scores rows with a trained model."""

import copy
import os
import threading
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
import pyarrow as pa

import sparsefluid as fluid

from ._cells import Numbers
from ._errors import InputError
from ._feeds import Feeds
from ._folder import Description
from ._networks import TABLE
from ._recipe import Recipe, folded
from ._samples import FEATURES, read_samples
from ._sources import from_table

Place: TypeAlias = fluid.CPUPlace | fluid.CUDAPlace

_CELLS_IN_A_RUN = 1 << 16
_loading = threading.Lock()  # The global scope is one for all threads.


def place_named(device: str) -> Place:
    if device not in ("cpu", "cuda"):
        raise InputError(f"the device must be 'cpu' or 'cuda', not {device!r}")
    return fluid.CUDAPlace(0) if device == "cuda" else fluid.CPUPlace()


class Scorer:
    """Any number of threads may use one."""

    def __init__(
        self,
        recipe: Recipe,
        program: fluid.Program,
        score: fluid.Variable,
        scope: fluid.Scope,
        place: Place,
    ) -> None:
        self._recipe, self._program, self._score = recipe, program, score
        self._scope, self._place, self._own = scope, place, threading.local()

    @property
    def table(self) -> fluid.core.Table:
        table: fluid.core.Table = self._scope.var(TABLE).get_selected_rows()
        return table

    def scores(self, samples: pa.Table) -> Numbers:
        if not hasattr(self._own, "executor"):
            self._own.executor = fluid.Executor(self._place)
        feeds = Feeds(self._recipe, samples)
        scores, size = np.empty(len(samples)), max(1, _CELLS_IN_A_RUN // samples.num_columns)
        for at in range(0, len(samples), size):
            rows = np.arange(at, min(at + size, len(samples)))
            [found] = self._own.executor.run(
                self._program, feeds.of(rows), [self._score], scope=self._scope
            )
            scores[rows] = found[:, 0]
        return scores


def open_model(folder: Path, device: str) -> tuple[Description, Scorer]:
    description, place, scope = Description.read(folder), place_named(device), fluid.Scope()
    with _loading, fluid.scope_guard(scope):
        program, _, [score] = fluid.io.load_inference_model(folder, fluid.Executor(place))
    return description, Scorer(description.recipe, program, score, scope, place)


class Model:
    """What `load` gives. Any number of threads may use one."""

    def __init__(self, _description: Description, _scorer: Scorer) -> None:
        self._recipe, self._scorer = _description.recipe, _scorer

    def predict(self, table: Any) -> Numbers:
        """A score for each row: the chance of the positive class, or else the predicted number.

        `table` is an Arrow table, a pandas DataFrame or a dict of lists. Its columns are found as
        those of a file are, and only the features are read.
        """
        # Reading notes what it learns of a column, which must not outlast one request.
        recipe = copy.copy(self._recipe)
        recipe.columns = list(map(copy.copy, recipe.columns))
        source = from_table(self._as_arrow(table), "the table")
        parts = [self._scorer.scores(s) for *_, s in read_samples(recipe, [source], FEATURES)]
        return np.concatenate([np.empty(0), *parts])

    def _as_arrow(self, table: Any) -> pa.Table:
        if not hasattr(table, "items"):
            return pa.table(table)
        used = {folded(column.name) for column in self._recipe.features}
        names, arrays = [], []
        for name, values in table.items():
            names.append(str(name))
            if isinstance(values, str):
                raise InputError(f"the column {name!r} must be a list of values, not one string")
            is_used = not self._recipe.has_names or folded(str(name)) in used
            try:
                arrays.append(_array(values) if is_used else pa.nulls(len(values)))
            except (pa.ArrowException, TypeError) as error:
                raise InputError(f"cannot read the column {name!r}: {error}") from None
        if len(set(map(len, arrays))) > 1:
            raise InputError("the table's columns differ in length")
        return pa.table(arrays, names)


def load(folder: str | os.PathLike[str], *, device: str = "cpu") -> Model:
    """Loads what `sparsefluid train --out FOLDER` saved. The device may also be "cuda"."""
    return Model(*open_model(Path(folder), device))


def _array(values: Any) -> pa.Array:
    """Python's integers become text, since no one Arrow type holds all those of 64 bits."""
    if isinstance(values, list | tuple) and any(type(value) is int for value in values):
        values = [None if value is None else str(value) for value in values]
    return pa.array(values, from_pandas=True)
