"""Scores rows with a trained model."""

import copy
import os
import threading
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
import pyarrow as pa

import sparsefluid as fluid

from .._dataset._ranks import own_parts
from .._errors import InputError
from .._models._description import Description
from .._models._feeds import Feeds
from .._models._networks import TABLE
from .._models._saved import SavedModel
from .._reading._numbers import Numbers
from .._reading._recipe import Recipe
from .._reading._samples import FEATURES, Integers, read_samples
from .._reading._sources import from_table
from ._requests import as_arrow

Place: TypeAlias = fluid.CPUPlace | fluid.CUDAPlace

_CELLS_IN_A_RUN = 1 << 16


def place_named(device: str) -> Place:
    if device not in ("cpu", "cuda"):
        raise InputError(f"the device must be 'cpu' or 'cuda', not {device!r}")
    if device == "cpu":
        return fluid.CPUPlace()
    gpus = len(fluid.core.machine_info()["gpus"])
    return fluid.CUDAPlace(fluid.distributed.local_rank() % max(gpus, 1))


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
        feeds, scores = Feeds(self._recipe, samples), np.empty(len(samples))
        for rows in _runs(samples):
            scores[rows] = self._run(feeds.of(rows))
        return scores

    def shared_scores(self, samples: pa.Table) -> Numbers:
        """For a sharded model. Each rank scores a part of the samples, and gets every score."""
        own, parts = own_parts(samples, _runs(samples))
        feeds = Feeds(self._recipe, own)
        found = fluid.distributed.all_gather([self._run(feeds.of(rows)) for rows in parts])
        return np.concatenate([part for run in zip(*found, strict=True) for part in run])

    def _run(self, feed: dict[str, Any]) -> Numbers:
        if not hasattr(self._own, "executor"):
            self._own.executor = fluid.Executor(self._place)
        [found] = self._own.executor.run(self._program, feed, [self._score], scope=self._scope)
        return np.asarray(found[:, 0])


def _runs(samples: pa.Table) -> list[Integers]:
    size = max(1, _CELLS_IN_A_RUN // samples.num_columns)
    return [np.arange(at, min(at + size, len(samples))) for at in range(0, len(samples), size)]


def open_model(folder: Path, device: str) -> tuple[Description, Scorer]:
    return SavedModel.read(folder, lambda saved: (saved.description, scorer_of(saved, device)))


def scorer_of(saved: SavedModel, device: str) -> Scorer:
    place, scope = place_named(device), fluid.Scope()
    program, _, [score] = fluid.io.load_inference_model(
        saved.snapshot, fluid.Executor(place), scope=scope
    )
    return Scorer(saved.description.recipe, program, score, scope, place)


class Model:
    """What `load` gives. Any number of threads may use one."""

    def __init__(self, _description: Description, _scorer: Scorer) -> None:
        self._recipe, self._scorer = _description.recipe, _scorer

    def predict(self, table: Any) -> Numbers:
        """A score for each row: the chance of the positive class, or else the predicted number.

        `table` is an Arrow table, a pandas or Polars DataFrame, a dict of lists or a list of dicts.
        Its columns are found as those of a file are, and only the features are read.
        """
        if isinstance(table, list) and not table:
            return np.empty(0)
        # Reading notes what it learns of a column, which must not outlast one request.
        recipe = copy.copy(self._recipe)
        recipe.columns = list(map(copy.copy, recipe.columns))
        source = from_table(as_arrow(table, recipe), "the table")
        chunks = read_samples(recipe, [source], FEATURES, may_be_empty=True)
        parts = [self._scorer.scores(samples) for *_, samples in chunks]
        return np.concatenate([np.empty(0), *parts])


def load(folder: str | os.PathLike[str], *, device: str = "cpu") -> Model:
    """Loads what `sparsefluid train --out FOLDER` saved. The device may also be "cuda"."""
    return Model(*open_model(Path(folder), device))
