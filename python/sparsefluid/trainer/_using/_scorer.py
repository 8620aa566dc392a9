"""Reads tables for a model to score, and scores them with an Executor for training and GPUs."""

import functools
import threading
from abc import ABC, abstractmethod
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import replace
from typing import Any, TypeAlias

import numpy as np
import pyarrow as pa

import sparsefluid as fluid

from .._dataset._ranks import own_part
from .._errors import InputError
from .._models._networks import TABLE
from .._models._saved import SavedModel
from .._reading._frames import beside_one_row, flattened, from_table
from .._reading._reader import Reader, Score
from .._reading._recipe import FEATURES, folded
from .._reading._samples import Encoder, Integers, Numbers, Samples, count_of, keys_of
from .._reading._sources import Chunk, Parse, Share, Source
from ._coverage import Coverage

Place: TypeAlias = fluid.CPUPlace | fluid.CUDAPlace

_CELLS_IN_A_RUN = 1 << 16
_BYTES_IN_A_PIECE = 1 << 20  # Of the cells and the keys that a table's rows are widened by.


def place_named(device: str) -> Place:
    if device not in ("cpu", "cuda"):
        raise InputError(f"the device must be 'cpu' or 'cuda', not {device!r}")
    if device == "cpu":
        return fluid.CPUPlace()
    gpus = len(fluid.core.machine_info()["gpus"])
    return fluid.CUDAPlace(fluid.distributed.local_rank() % max(gpus, 1))


class Scorer(ABC):
    """Reads and checks cells for a subclass to score. Any number of threads may use one."""

    def __init__(self, encoder: Encoder) -> None:
        self.encoder, recipe = encoder, encoder.recipe
        self._heads = max(len(recipe.labels), 1)

    def shaped(self, scores: Numbers) -> Numbers:
        """Returns the scores as [rows], or with several labels as [rows, labels]."""
        return scores.reshape(-1) if self._heads == 1 else scores.reshape(-1, self._heads)

    def joined(self, parts: Iterable[Numbers]) -> Numbers:
        return self.shaped(np.concatenate([np.empty(0), *(part.ravel() for part in parts)]))

    @property
    @abstractmethod
    def table(self) -> fluid.core.Table: ...

    @abstractmethod
    def scores(self, cells: pa.RecordBatch, positions: list[int], samples: Samples) -> Numbers:
        """Scores one of a `Reader`'s chunks, from its cells or from their samples."""

    def predict(self, table: Any, shared: dict[str, Any]) -> Numbers:
        encoder = self.by_name if shared else self.encoder
        source = self.source_of(table, encoder)
        return self.checked_scores(encoder, source, shared, self.scores, self.coverage())

    @functools.cached_property
    def by_name(self) -> Encoder:
        """The encoder that finds columns by name. Without a header, the names are numbers."""
        recipe = self.encoder.recipe
        return self.encoder if recipe.has_names else Encoder(replace(recipe, has_names=True))

    def source_of(self, table: Any, encoder: Encoder) -> Source:
        return from_table(table, "the table", encoder.recipe.key_rule, encoder.recipe)

    def checked_scores(
        self,
        encoder: Encoder,
        source: Source,
        shared: dict[str, Any],
        score: Score,
        coverage: Coverage,
    ) -> Numbers:
        """Reads the table as it would a file, so it gives the same errors and warnings."""
        one_row, row_bytes = None, 1 + encoder.recipe.key_count
        names = [name for name, _ in flattened(shared)]
        if shared:
            features = {column.namespace for column in encoder.recipe.features}
            for name in names:
                if folded(name) not in features:
                    raise InputError(f"{name!r} is shared, but is no feature of the model")
                if folded(name) in map(folded, source.names):
                    raise InputError(f"{name!r} is shared, but the table has that column too")
            if features <= set(map(folded, names)):
                raise InputError("at least one feature must differ between the rows")
            one_row = self.source_of([shared], encoder) if names else None
        if one_row and (cells := one_row.first_rows(())) is not None:
            row_bytes += cells.nbytes
        source = in_pieces(source, row_bytes)
        source = beside_one_row(source, one_row) if one_row else source
        return self.read_scores(encoder, [source], score, coverage, list(map(folded, names)))

    def read_scores(
        self,
        encoder: Encoder,
        sources: Sequence[Source],
        score: Score,
        coverage: Coverage,
        shared: Collection[str] = (),
    ) -> Numbers:
        """Scores every row, and warns of columns that told nothing, except the `shared` ones."""
        reader, parts = Reader(encoder, sources, FEATURES, score=score), []
        for chunk in reader.chunks():
            parts.append(chunk.samples["score"])
            coverage.add(chunk)
        reader.finish(is_trained=True, may_be_empty=True)
        coverage.warn(shared=shared)
        return self.joined(parts)

    def coverage(self) -> Coverage:
        return Coverage(self.encoder.recipe, self.table)

    def knows(self, cells: Sequence[str]) -> bool:
        """Returns whether any of the cells is an id that the model has, in any of its columns."""
        recipe, table = self.encoder.recipe, self.table
        texts = pa.array(cells, pa.string())
        return any(
            table.contains(keys_of(texts, column, recipe)).any()
            for column in recipe.with_role("id", "bag")
        )


def in_pieces(table: Source, row_bytes: int) -> Source:
    """Returns a table in memory whose chunks stay small when each row is widened by so much."""
    rows = max(1, _BYTES_IN_A_PIECE // row_bytes)

    def parses(needed: Collection[int], share: Share) -> Iterator[Parse]:
        for batch in (parse().batch for parse in table.parses(needed, share)):
            for at in range(0, len(batch), rows):
                yield functools.partial(Chunk, batch[at : at + rows])

    return replace(table, parses=parses)


class ProgramScorer(Scorer):
    """Runs the program with an Executor, whose scope may be on a GPU or still in training."""

    def __init__(
        self,
        encoder: Encoder,
        program: fluid.Program,
        score: fluid.Variable,
        scope: fluid.Scope,
        place: Place,
    ) -> None:
        super().__init__(encoder)
        recipe = encoder.recipe
        self.scope, self._program, self._score = scope, program, score
        self._place, self._own = place, threading.local()
        self._run_size = max(1, _CELLS_IN_A_RUN // (recipe.key_count + len(recipe.bags)))

    @staticmethod
    def of(saved: SavedModel, device: str) -> "ProgramScorer":
        place, scope = place_named(device), fluid.Scope()
        program, _, [score] = fluid.io.load_inference_model(
            saved.snapshot, fluid.Executor(place), scope=scope
        )
        return ProgramScorer(saved.description.encoder(), program, score, scope, place)

    @property
    def table(self) -> fluid.core.Table:
        table: fluid.core.Table = self.scope.var(TABLE).get_selected_rows()
        return table

    def scores(self, cells: pa.RecordBatch, positions: list[int], samples: Samples) -> Numbers:
        samples = self.encoder.bucketed(samples)
        return np.concatenate([self._run(samples, rows) for rows in self._runs(samples)])

    def shared_scores(self, samples: Samples) -> Numbers:
        """Scores a part of the samples on each rank of a job, and returns every score."""
        own = [self._run(samples, own_part(rows)) for rows in self._runs(samples)]
        found = fluid.distributed.all_gather(own)
        return np.concatenate([part for run in zip(*found, strict=True) for part in run])

    def _runs(self, samples: Samples) -> list[Integers]:
        count, size = count_of(samples), self._run_size
        return [np.arange(at, min(at + size, count)) for at in range(0, count, size)]

    def _run(self, samples: Samples, rows: Integers) -> Numbers:
        if not hasattr(self._own, "executor"):
            self._own.executor = fluid.Executor(self._place)
        feed: dict[str, Any] = self.encoder.feeds(samples, rows)
        [found] = self._own.executor.run(self._program, feed, [self._score], scope=self.scope)
        return self.shaped(found)
