"""Scores raw cells in C++, on the CPU, with the newest good version of a folder."""

import functools
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import pyarrow as pa

import sparsefluid as fluid
from sparsefluid._runtime._data import (
    Following,
    ModelFollower,
    NativeScorer,
    Scores,
    ServedModel,
    Version,
    table_in,
)

from .._errors import InputError
from .._models._networks import TABLE
from .._models._saved import description_in
from .._reading._columns import locate
from .._reading._recipe import FEATURES, Layout
from .._reading._samples import Encoder, Numbers, Samples
from .._reading._sources import WHOLE, Parse, Source
from .._threads import in_parallel
from ._coverage import ENOUGH_TO_WARN, blank_in_dicts, is_blank, warn_of_scores
from ._scorer import FollowingScorer, Scored


class CellScorer(FollowingScorer):
    def __init__(self, follower: ModelFollower, folder: Path, watch: bool) -> None:
        self.following: Following[ServedModel] = Following(follower, lambda model: model, watch)
        model = self.following.value
        super().__init__(description_in(model.version, folder))
        self._native = NativeScorer(model)
        # Two columns of one name are told apart only by their order.
        self._takes_dicts = len(set(self.names)) == len(self.names)
        self._positions = functools.lru_cache(16)(_positions_in)

    @property
    def table(self) -> fluid.core.Table:
        return table_in(self.following.value.version, TABLE)

    def scores(self, cells: pa.RecordBatch, positions: list[int], samples: Samples) -> Numbers:
        return self.shaped(self._of_batch(self.following.value, cells, positions).values)

    @property
    def version(self) -> int:
        return self.following.value.version.number

    @property
    def compact(self) -> Version:
        return self.following.value.version

    def scored(self, table: Any, shared: dict[str, Any], by_name: bool) -> Scored | Scores:
        model, encoder = self.following.value, self.by_name if by_name else self.encoder
        if (
            type(table) is list
            and self._takes_dicts
            and (encoder.recipe.has_names or self._is_in_order(table))
        ):
            found = self._native.score_dicts(model, table, shared)
            if found and not found.has_remarks:
                if len(table) >= ENOUGH_TO_WARN or 0 < found.ids == found.unknown_ids:
                    warn_of_scores(encoder.recipe, [found], blank_in_dicts(table, self.names))
                return found
        source = self.source_of(table, encoder)
        parts = self._of_plain_table(model, source, encoder, shared)
        if parts is None:
            parts = seen = list[Scores]()

            def score(cells: pa.RecordBatch, positions: list[int], _: Samples) -> Numbers:
                seen.append(found := self._of_batch(model, cells, positions))
                return self.shaped(found.values)

            values = self.checked_scores(encoder, source, shared, score, self.coverage())
        else:
            values = self.joined(part.values for part in parts)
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
        places = zip(encoder.recipe.columns, positions, strict=True)
        blank = {at: column.name for column, at in places if at >= 0}

        def score(parse: Parse) -> Scores | None:
            cells = encoder.plain(batch := parse().batch, positions)
            for at in [at for at in blank.copy() if not is_blank(batch.column(at))]:
                blank.pop(at, None)
            found = self._native.score_batch(model, cells, positions, shared)
            return None if found is None or found.has_remarks else found

        parts = list((in_parallel if source.is_large else map)(score, source.parses((), WHOLE)))
        if not (parts and all(parts)):
            return None
        warn_of_scores(encoder.recipe, scored := list(filter(None, parts)), blank.values())
        return scored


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
