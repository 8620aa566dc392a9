"""Scores samples with a model's program."""

import threading
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np

import sparsefluid as fluid

from .._dataset._ranks import own_part
from .._errors import InputError
from .._models._description import Description
from .._models._networks import TABLE
from .._models._saved import SavedModel
from .._reading._recipe import Column, Recipe
from .._reading._samples import Encoder, Integers, Numbers, Samples, count_of, offsets_and_items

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
        self.encoder, self._program, self._score = Encoder(recipe), program, score
        self._scope, self._place, self._own = scope, place, threading.local()
        self._run_size = max(1, _CELLS_IN_A_RUN // (recipe.key_count + len(recipe.bags)))
        self.id_columns: list[Column] = recipe.in_order("id") + recipe.bags

    @property
    def table(self) -> fluid.core.Table:
        table: fluid.core.Table = self._scope.var(TABLE).get_selected_rows()
        return table

    def scores(self, samples: Samples) -> Numbers:
        samples = self.encoder.bucketed(samples)
        return np.concatenate([self._run(samples, rows) for rows in self._runs(samples)])

    def shared_scores(self, samples: Samples) -> Numbers:
        """For a sharded model. Each rank scores a part of the samples, and gets every score."""
        own = [self._run(samples, own_part(rows)) for rows in self._runs(samples)]
        found = fluid.distributed.all_gather(own)
        return np.concatenate([part for run in zip(*found, strict=True) for part in run])

    def known_ids(self, samples: Samples) -> tuple[Integers, Integers]:
        """For each of the `id_columns`, how many of its ids have a row, and how many it has."""
        ids = samples["ids"]
        is_present = ids != fluid.features.MISSING
        known = (self.table.contains(ids.ravel()).reshape(ids.shape) & is_present).sum(0).tolist()
        counts = is_present.sum(0).tolist()
        for i in range(len(self.id_columns) - ids.shape[1]):
            _, keys = offsets_and_items(samples[f"bag.{i}"])
            known.append(self.table.contains(keys).sum())
            counts.append(len(keys))
        return np.array(known, np.int64), np.array(counts, np.int64)

    def _runs(self, samples: Samples) -> list[Integers]:
        count, size = count_of(samples), self._run_size
        return [np.arange(at, min(at + size, count)) for at in range(0, count, size)]

    def _run(self, samples: Samples, rows: Integers) -> Numbers:
        if not hasattr(self._own, "executor"):
            self._own.executor = fluid.Executor(self._place)
        feed: dict[str, Any] = self.encoder.feeds(samples, rows)
        [found] = self._own.executor.run(self._program, feed, [self._score], scope=self._scope)
        return np.asarray(found[:, 0])


def open_model(folder: Path, device: str) -> tuple[Description, Scorer]:
    return SavedModel.read(folder, lambda saved: (saved.description, scorer_of(saved, device)))


def scorer_of(saved: SavedModel, device: str) -> Scorer:
    place, scope = place_named(device), fluid.Scope()
    program, _, [score] = fluid.io.load_inference_model(
        saved.snapshot, fluid.Executor(place), scope=scope
    )
    return Scorer(saved.description.recipe, program, score, scope, place)
