"""Scores raw cells in C++, on the CPU, with the newest good version of a folder."""

import functools
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

import sparsefluid as fluid
from sparsefluid._runtime._data import (
    Following,
    ModelFollower,
    NativeScorer,
    Scores,
    ServedModel,
    follower_from,
    holds_compact_model,
    part_of_file,
    table_in,
)

from .._errors import InputError, warn
from .._models._description import Description
from .._models._networks import TABLE
from .._models._saved import RECIPE, SavedModel
from .._reading._columns import locate
from .._reading._recipe import FEATURES, Layout
from .._reading._samples import Encoder, Numbers, Samples
from .._reading._sources import WHOLE, Parse, Source
from .._threads import in_parallel
from ._scorer import ProgramScorer, Scorer, place_named


class Scored(NamedTuple):
    """All from one version. It has the fields of a `Scores` that a caller needs."""

    values: Numbers
    version: int
    ids: int
    unknown_ids: int


class CellScorer(Scorer):
    def __init__(self, follower: ModelFollower, folder: Path, watch: bool) -> None:
        self.following = Following[ServedModel](follower, lambda model: model, watch)
        model = self.following.value
        recipe = model.version.part(part_of_file(RECIPE))
        self.description = Description.parse(recipe, folder / RECIPE)
        super().__init__(self.description.recipe)
        self.names = [column.name for column in self.encoder.recipe.with_role(*FEATURES)]
        self._native = NativeScorer(model)
        # Two columns of one name are told apart only by their order.
        self._takes_dicts = len(set(self.names)) == len(self.names)
        self._positions = functools.lru_cache(16)(_positions_in)

    @property
    def table(self) -> fluid.core.Table:
        return table_in(self.following.value.version, TABLE)

    def scores(self, cells: pa.RecordBatch, positions: list[int], samples: Samples) -> Numbers:
        return self._of_batch(self.following.value, cells, positions).values

    def predict(self, table: Any, shared: dict[str, Any]) -> Numbers:
        return self.scored(table, shared, by_name=bool(shared)).values

    def scored(self, table: Any, shared: dict[str, Any], by_name: bool) -> Scored | Scores:
        model, encoder = self.following.value, self.by_name if by_name else self.encoder
        if (
            type(table) is list
            and self._takes_dicts
            and (encoder.recipe.has_names or self._is_in_order(table))
        ):
            found = self._native.score_dicts(model, table, shared)
            if found and not found.has_remarks and found.strange_column is None:
                return found
        source = self.source_of(table, encoder)
        parts = self._of_plain_table(model, source, encoder, shared)
        if parts is None:
            parts = seen = list[Scores]()

            def score(cells: pa.RecordBatch, positions: list[int], _: Samples) -> Numbers:
                seen.append(found := self._of_batch(model, cells, positions))
                return found.values

            values = self.checked_scores(encoder, source, shared, score)
        else:
            values = np.concatenate([np.empty(0), *(part.values for part in parts)])
        if parts and (at := parts[0].strange_column) is not None:
            warn(f"the model knows none of the ids in {encoder.recipe.columns[at].name!r}")
        ids, unknown_ids = sum(part.ids for part in parts), sum(part.unknown_ids for part in parts)
        return Scored(values, model.version.number, ids, unknown_ids)

    def _is_in_order(self, rows: Sequence[Any]) -> bool:
        return bool(rows) and type(rows[0]) is dict and list(rows[0]) == self.names

    def _of_batch(self, model: ServedModel, cells: pa.RecordBatch, positions: list[int]) -> Scores:
        found = self._native.score_batch(model, cells, positions, {})
        assert found
        return found

    def _of_plain_table(
        self, model: ServedModel, source: Source, encoder: Encoder, shared: dict[str, Any]
    ) -> list[Scores] | None:
        """None if some cell needs a closer look."""
        positions = self._positions(encoder, tuple(source.names), tuple(shared))
        if positions is None:
            return None

        def score(parse: Parse) -> Scores | None:
            cells = encoder.plain(parse().batch, positions)
            found = self._native.score_batch(model, cells, positions, shared)
            return None if found is None or found.has_remarks else found

        parts = list((in_parallel if source.is_large else map)(score, source.parses((), WHOLE)))
        return [part for part in parts if part] if parts and all(parts) else None


def _positions_in(
    encoder: Encoder, names: tuple[str, ...], shared: tuple[Any, ...]
) -> list[int] | None:
    """With -1 for a shared column, or None unless those have exactly the recipe's names."""
    source = Source(
        "the table", [*names, *map(str, shared)], lambda *_: iter(()), Layout("parquet")
    )
    try:
        positions = locate(encoder.recipe, source, FEATURES)
    except InputError:
        return None
    for column, at in zip(encoder.recipe.columns, positions, strict=True):
        if at >= 0 and (at >= len(names)) != (column.name in shared):
            return None
    return [at if at < len(names) else -1 for at in positions]


def open_compact(
    folder: Path, device: str, watch: bool = False, verify: bool = False
) -> CellScorer:
    if device != "cpu":
        place_named(device)
        raise InputError(f"{folder} is a compact model, which is scored on the CPU")
    return CellScorer(ModelFollower(folder, verify), folder, watch)


def scorer_of(saved: SavedModel, device: str, watch: bool = False) -> Scorer:
    if device == "cpu":
        return CellScorer(follower_from(saved.snapshot), saved.folder, watch)
    if watch:
        raise InputError("only a model on the CPU can follow its folder")
    return ProgramScorer.of(saved, device)


def open_model(
    folder: Path, device: str, watch: bool = False, verify: bool = False
) -> tuple[Description, Scorer]:
    if holds_compact_model(folder):
        return (scorer := open_compact(folder, device, watch, verify)).description, scorer
    return SavedModel.read(
        folder, lambda saved: (saved.description, scorer_of(saved, device, watch))
    )
