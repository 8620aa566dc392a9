"""Serves a model that recommends, with the newest good version of its folder."""

from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import pyarrow as pa

import sparsefluid as fluid
from sparsefluid._runtime._data import (
    Following,
    Version,
    generation_of,
    part_of_file,
    table_in,
)

from .._dataset._entities import Entities
from .._errors import InputError
from .._models._catalog import Catalog
from .._models._description import Description
from .._models._networks import TABLE
from .._models._saved import SavedModel, description_in
from .._reading._samples import Numbers, Samples
from ._recommender import Recommender
from ._scorer import FollowingScorer, Place, Scored, Scorer


class Loaded(NamedTuple):
    recommender: Recommender
    number: int
    compact: Version | None = None


class PairScorer(FollowingScorer):
    def __init__(
        self, folder: Path, start: SavedModel | None, place: Place, watch: bool, verify: bool
    ) -> None:
        """Without `start`, the folder has a compact model."""
        self._folder, self._place = folder, place
        self._first: Description | None = None
        self.following: Following[Loaded] = (
            Following(_FolderFollower(start), self._load, watch)
            if start
            else Following.of_versions(folder, self._load, watch, verify)
        )
        self._first = self.following.value.recommender.description
        super().__init__(self._first)

    @property
    def table(self) -> fluid.core.Table:
        return self.following.value.recommender.table

    @property
    def version(self) -> int:
        return self.following.value.number

    @property
    def compact(self) -> Version | None:
        return self.following.value.compact

    def scores(self, cells: pa.RecordBatch, positions: list[int], samples: Samples) -> Numbers:
        return self._scoring(self.following.value)(cells, positions, samples)

    def scored(self, table: Any, shared: dict[str, Any], by_name: bool) -> Scored:
        loaded, encoder = self.following.value, self.by_name if by_name else self.encoder
        source, coverage = self.source_of(table, encoder), self.coverage()
        values = self.checked_scores(encoder, source, shared, self._scoring(loaded), coverage)
        return Scored(values, loaded.number, coverage.ids.total(), coverage.unknown_ids.total())

    def _scoring(self, loaded: Loaded) -> Callable[[pa.RecordBatch, list[int], Samples], Numbers]:
        encoder = loaded.recommender.description.encoder()
        return lambda _, __, samples: loaded.recommender.scores(
            Entities.in_rows(samples, encoder, "user"), Entities.in_rows(samples, encoder, "item")
        )

    def _load(self, source: SavedModel | Version) -> Loaded:
        if isinstance(source, SavedModel):
            description = self._checked(source.description)
            scope, host = fluid.Scope(), fluid.Executor(fluid.CPUPlace())
            fluid.io.load_inference_model(source.snapshot, host, scope=scope)
            table = scope.var(TABLE).get_selected_rows()
            recommender = Recommender(description, source.catalog(), table, self._place)
            return Loaded(recommender, generation_of(source.snapshot))
        description = self._checked(description_in(source, self._folder))
        catalog = Catalog.read(lambda name: source.part(part_of_file(name)), self._folder)
        recommender = Recommender(description, catalog, table_in(source, TABLE), self._place)
        return Loaded(recommender, source.number, source)

    def _checked(self, description: Description) -> Description:
        def reading(it: Description) -> list[Any]:
            columns = [(c.name, c.role, c.side, c.separator, c.width) for c in it.recipe.columns]
            return [it.recipe.key_rule, *columns]

        if self._first and reading(description) != reading(self._first):
            raise InputError("it has other columns or another task; load the folder again")
        return description


def pair_scorer(scorer: Scorer) -> PairScorer:
    if not isinstance(scorer, PairScorer):
        raise InputError("only a model that was trained with --task retrieval can recommend")
    return scorer


class _FolderFollower:
    """Of the --out of a run."""

    def __init__(self, saved: SavedModel) -> None:
        self._saved, self._problem = saved, ""

    def refresh(self) -> bool:
        try:
            if is_new := not self._saved.snapshot.is_current():
                self._saved = SavedModel.read(self._saved.folder, lambda saved: saved)
            self._problem = ""
        except (InputError, fluid.Error, OSError) as error:
            is_new, self._problem = False, str(error)
        return is_new

    def current(self) -> SavedModel:
        return self._saved

    def problem(self) -> bytes:
        return self._problem.encode(errors="replace")
