"""Reads tables for a model to score, and scores them with an Executor for training and GPUs."""

import functools
import threading
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import replace
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import pyarrow as pa

import sparsefluid as fluid
from sparsefluid._runtime._data import Scores

from .._dataset._ranks import own_part
from .._errors import InputError
from .._models._description import Description
from .._models._networks import TABLE
from .._models._saved import SavedModel
from .._reading._frames import beside_one_row, flattened, from_table
from .._reading._reader import Reader, Tallies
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


class Scored(NamedTuple):
    """The fields of a `Scores` that a caller needs."""

    values: Numbers
    ids: int
    unknown_ids: int


class Scorer(ABC):
    """One version of a model. Any number of threads may use one."""

    def __init__(self, description: Description, table: fluid.core.Table) -> None:
        self.description, self.recipe, self.table = description, description.recipe, table
        self._heads = len(description.targets)
        # A shortcut for `predict` of too few dicts to warn of their columns. It may decline them.
        self.score_quietly: Callable[[list[Any], dict[str, Any]], Numbers | None] | None = None

    @functools.cached_property
    def encoder(self) -> Encoder:
        return self.description.encoder()

    @functools.cached_property
    def _by_name(self) -> Encoder:
        """The encoder that finds columns by name. Without a header, the names are numbers."""
        return Encoder(replace(self.recipe, has_names=True))

    def encoder_for(self, by_name: bool) -> Encoder:
        return self._by_name if by_name else self.encoder

    @abstractmethod
    def scores(self, cells: pa.RecordBatch, positions: list[int], samples: Samples) -> Numbers:
        """Scores one of a `Reader`'s chunks, from its cells or from their samples."""

    def tallied(
        self, cells: pa.RecordBatch, positions: list[int], samples: Samples
    ) -> tuple[Numbers, Tallies | None]:
        """Returns the scores, and the tallies if scoring counts them anyway."""
        return self.scores(cells, positions, samples), None

    def shaped(self, *parts: Numbers) -> Numbers:
        """Joins scores into [rows], or with several labels into [rows, labels]."""
        scores = np.concatenate([np.empty(0), *parts], axis=None)
        return scores.reshape(-1, self._heads) if self._heads > 1 else scores

    def predict(self, table: Any, shared: dict[str, Any], by_name: bool = False) -> Scored | Scores:
        """Scores a table in memory, whose rows all have the `shared` cells too."""
        encoder = self.encoder_for(by_name or bool(shared))
        source = from_table(table, "the table", self.recipe.key_rule, encoder.recipe)
        return self._predict(encoder, source, shared)

    def _predict(self, encoder: Encoder, table: Source, shared: dict[str, Any]) -> Scored:
        """Reads the table as it would a file, so it gives the same errors and warnings."""
        recipe, names = encoder.recipe, {folded(name): name for name, _ in flattened(shared)}
        features = {column.namespace for column in recipe.features}
        for namespace, name in names.items():
            if namespace not in features:
                raise InputError(f"{name!r} is shared, but is no feature of the model")
            if namespace in map(folded, table.names):
                raise InputError(f"{name!r} is shared, but the table has that column too")
        if features <= names.keys():
            raise InputError("at least one feature must differ between the rows")
        if not names:
            return self.read([in_pieces(table, 1 + recipe.key_count)], encoder)
        one_row = from_table([shared], "the table", recipe.key_rule, recipe)
        row_bytes = 1 + recipe.key_count + getattr(one_row.first_rows(()), "nbytes", 0)
        return self.read([beside_one_row(in_pieces(table, row_bytes), one_row)], encoder, names)

    def read(
        self, sources: Sequence[Source], encoder: Encoder, shared: Collection[str] = ()
    ) -> Scored:
        """Scores every row, and warns of columns that told nothing, except the `shared` ones."""
        reader, parts = Reader(encoder, sources, FEATURES, score=self.tallied), []
        coverage = self.coverage()
        for chunk in reader.chunks():
            parts.append(chunk.samples["score"])
            coverage.add(chunk)
        reader.finish(is_trained=True, may_be_empty=True)
        coverage.warn(shared=shared)
        return Scored(self.shaped(*parts), coverage.ids.total(), coverage.unknown_ids.total())

    def coverage(self) -> Coverage:
        return Coverage(self.recipe, self.table)

    def knows(self, cells: Sequence[str]) -> bool:
        """Returns whether any of the cells is an id that the model has, in any of its columns."""
        texts, columns = pa.array(cells, pa.string()), self.recipe.with_role("id", "bag")
        return any(self.table.contains(keys_of(texts, it, self.recipe)).any() for it in columns)


def in_pieces(table: Source, row_bytes: int) -> Source:
    """Returns a table in memory whose chunks stay small when each row is widened by so much."""
    rows = max(1, _BYTES_IN_A_PIECE // row_bytes)

    def parses(needed: Collection[int], share: Share) -> Iterator[Parse]:
        for batch in (parse().batch for parse in table.parses(needed, share)):
            for at in range(0, len(batch), rows):
                yield functools.partial(Chunk, batch[at : at + rows])

    return replace(table, parses=parses)


class ThreadsExecutor(threading.local):
    """Gives each thread that uses it an Executor of its own."""

    def __init__(self, place: Place) -> None:
        self.run = fluid.Executor(place).run


class ProgramScorer(Scorer):
    """Runs the program with an Executor, whose scope may be on a GPU or still in training."""

    def __init__(
        self,
        description: Description,
        program: fluid.Program,
        score: fluid.Variable,
        scope: fluid.Scope,
        place: Place,
    ) -> None:
        super().__init__(description, scope.var(TABLE).get_selected_rows())
        self._scope, self._program, self._score = scope, program, score
        self._executor = ThreadsExecutor(place)
        self._run_size = max(1, _CELLS_IN_A_RUN // (self.recipe.key_count + len(self.recipe.bags)))

    @staticmethod
    def of(saved: SavedModel, device: str) -> "ProgramScorer":
        place, scope = place_named(device), fluid.Scope()
        program, _, [score] = fluid.io.load_inference_model(
            saved.snapshot, fluid.Executor(place), scope=scope
        )
        return ProgramScorer(saved.description, program, score, scope, place)

    def scores(self, cells: pa.RecordBatch, positions: list[int], samples: Samples) -> Numbers:
        return self.shaped(*self._run(samples, self._runs(samples)))

    def shared_scores(self, samples: Samples) -> Numbers:
        """Scores a part of the samples on each rank of a job, and returns every score."""
        found = fluid.distributed.all_gather(self._run(samples, map(own_part, self._runs(samples))))
        return self.shaped(*(part for run in zip(*found, strict=True) for part in run))

    def _runs(self, samples: Samples) -> list[Integers]:
        count, size = count_of(samples), self._run_size
        return [np.arange(at, min(at + size, count)) for at in range(0, count, size)]

    def _run(self, samples: Samples, runs: Iterable[Integers]) -> list[Numbers]:
        samples = self.encoder.bucketed(samples)
        feeds, run = (self.encoder.feeds(samples, rows) for rows in runs), self._executor.run
        return [run(self._program, feed, [self._score], scope=self._scope)[0] for feed in feeds]
