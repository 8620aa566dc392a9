"""Trains a model on a dataset, and measures it on rows that it holds out."""

import itertools
import math
import time
from dataclasses import dataclass
from typing import Protocol

import numpy as np

import sparsefluid as fluid

from . import _metrics
from ._dataset import Dataset, Rows
from ._errors import InputError
from ._metrics import Metrics
from ._model import Settings, factorization_machine

MOST_EPOCHS = 50
_LEAST_GAIN = 1e-4  # The share by which an epoch must lower the held-out loss to earn another.
_EPOCHS_WITHOUT_VALIDATION = 10
_SCORING_BATCH = 1 << 16


class Watcher(Protocol):
    def start_epoch(self, epoch: int, samples: int) -> None: ...
    def advance(self, samples: int) -> None: ...
    def end_epoch(self, epoch: int, loss: float, valid: Metrics | None) -> None: ...


@dataclass(frozen=True)
class Report:
    rows: int
    keys: int
    valid: Metrics | None  # None if there are too few rows to hold any out.
    samples_per_second: float


class Training:
    def __init__(
        self, data: Dataset, settings: Settings, place: fluid.CPUPlace | fluid.CUDAPlace
    ) -> None:
        self._data, self._batch_size = data, settings.batch_size
        self._random = np.random.default_rng(settings.seed)
        self.held_out, self.trained_on = np.split(
            self._random.permutation(len(data)), [len(data) // 10]
        )

        # A regression's labels are standardized, so that one set of defaults suits any unit.
        seen = data.labels[self.trained_on]
        self._center = 0.0 if data.is_binary else float(seen.mean())
        self._unit = 1.0 if data.is_binary else float(seen.std()) or 1.0
        self._targets = ((data.labels - self._center) / self._unit).astype(np.float32)
        base_odds = (seen.sum() + 1) / (len(seen) - seen.sum() + 1) if data.is_binary else 1
        self._model = factorization_machine(settings, data.is_binary, math.log(base_odds))

        self._scope = fluid.Scope()
        self._executor = fluid.Executor(place)
        self._executor.run(self._model.startup, scope=self._scope)

    def run(self, epochs: int | None, watcher: Watcher) -> Report:
        """Without `epochs`, goes on while the held-out loss falls."""
        stops_early = epochs is None and len(self.held_out) > 0
        epochs = epochs or (MOST_EPOCHS if stops_early else _EPOCHS_WITHOUT_VALIDATION)
        seconds, previous = 0.0, math.inf
        for epoch in itertools.count(1):
            watcher.start_epoch(epoch, len(self.trained_on))
            start = time.perf_counter()
            loss = self._train_epoch(watcher)
            seconds += time.perf_counter() - start
            valid = self._validate() if len(self.held_out) > 0 else None
            watcher.end_epoch(epoch, loss, valid)
            held_out_loss = (list(valid.values())[-1] or 0.0) if valid else 0.0
            if not math.isfinite(loss + held_out_loss):
                raise InputError(f"training diverged in epoch {epoch}")
            if epoch == epochs or (stops_early and held_out_loss > previous * (1 - _LEAST_GAIN)):
                break
            previous = held_out_loss
        keys = len(self._scope.var(self._model.table).get_selected_rows().rows())
        return Report(len(self._data), keys, valid, epoch * len(self.trained_on) / seconds)

    def _train_epoch(self, watcher: Watcher) -> float:
        total = 0.0
        for rows in _batches(self._random.permutation(self.trained_on), self._batch_size):
            feed = {"keys": self._data.bags(rows), "label": self._targets[rows]}
            [loss] = self._executor.run(
                self._model.train, feed, [self._model.loss], scope=self._scope
            )
            total += loss.item() * len(rows)
            watcher.advance(len(rows))
        return float(total / len(self.trained_on) * self._unit**2)

    def _validate(self) -> Metrics:
        scores = [
            self._executor.run(
                self._model.test,
                {"keys": self._data.bags(rows)},
                [self._model.score],
                scope=self._scope,
            )[0]
            for rows in _batches(self.held_out, _SCORING_BATCH)
        ]
        measure = _metrics.for_two_classes if self._data.is_binary else _metrics.for_regression
        predictions = np.concatenate(scores, dtype=np.float64).ravel() * self._unit + self._center
        return measure(predictions, self._data.labels[self.held_out])


def _batches(rows: Rows, size: int) -> list[Rows]:
    return np.split(rows, range(size, len(rows), size))
