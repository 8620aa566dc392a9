"""Gives a model of labels to the C++ scorer, and with it the cells as they are, if it can."""

import functools
from collections.abc import Sequence
from typing import Any, NamedTuple

import pyarrow as pa

from sparsefluid._runtime._data import Scores, ServedVersion, Version, table_in

from .._errors import InputError
from .._models._description import Description
from .._models._networks import TABLE
from .._reading._columns import locate
from .._reading._frames import rows_in_a_part
from .._reading._nested import flat_names, has_structs
from .._reading._reader import Tallies
from .._reading._recipe import FEATURES, Layout
from .._reading._samples import Encoder, Numbers, Samples
from .._reading._sources import WHOLE, Parse, Source
from .._reading._text import is_encodable, is_list
from .._threads import in_parallel
from ._coverage import ENOUGH_TO_WARN, warn_of_idle
from ._scorer import Scored, Scorer

_MANY_IDS = 100  # A request may well have a few dozen rows of one new user.


class _PlainTable(NamedTuple):
    """A kind of Arrow table whose columns go to C++ as they are, and where the features are."""

    schema: pa.Schema
    by_name: bool
    shared: tuple[Any, ...]
    positions: list[int]  # Empty if its columns need Python after all.
    most_rows: int  # More are worth several threads.


class ServedScorer(Scorer):
    def __init__(self, description: Description, version: Version, in_use: Scorer | None) -> None:
        super().__init__(description, table_in(version, TABLE))
        before = in_use.native if isinstance(in_use, ServedScorer) else None
        self.native: ServedVersion = ServedVersion(version, before)
        self._names = [column.name for column in self.recipe.with_role(*FEATURES)]
        # Two columns of one name are told apart only by their order.
        self._takes_dicts = len(set(self._names)) == len(self._names)
        self._positions = functools.lru_cache(16)(_positions_in)
        self._last_kind: _PlainTable | None = None
        if self._takes_dicts and self.recipe.has_names:
            self.score_quietly = self.native.score_quietly

    def scores(self, cells: pa.RecordBatch, positions: list[int], samples: Samples) -> Numbers:
        return self.tallied(cells, positions, samples)[0]

    def tallied(
        self, cells: pa.RecordBatch, positions: list[int], samples: Samples
    ) -> tuple[Numbers, Tallies]:
        found = self.native.score_batch(cells, positions, {})
        assert found
        return found.values, found.tallies

    def predict(self, table: Any, shared: dict[str, Any], by_name: bool = False) -> Scored | Scores:
        if (
            type(table) is list
            and self._takes_dicts
            and (by_name or shared or self.recipe.has_names or self._is_in_order(table))
            and (found := self.native.score_dicts(table, shared))
            and not found.has_remarks
        ):
            if len(table) >= ENOUGH_TO_WARN or found.knows_no_id:
                self._warn(dict(found.idle_columns), found)
            return found
        if isinstance(table, pa.Table | pa.RecordBatch) and len(table) > 0:
            kind = self._kind_of(table, tuple(shared), by_name)
            if kind.positions and len(table) <= kind.most_rows:
                batches = table.to_batches() if isinstance(table, pa.Table) else [table]
                parts = [self.native.score_batch(it, kind.positions, shared) for it in batches]
                if scored := self._joined(parts):
                    return scored
        return super().predict(table, shared, by_name)

    def _kind_of(
        self, table: pa.Table | pa.RecordBatch, shared: tuple[Any, ...], by_name: bool
    ) -> _PlainTable:
        """Looking at the columns takes as long as scoring a hundred rows, so the last is kept."""
        last, schema = self._last_kind, table.schema
        if last and (last.by_name, last.shared) == (by_name, shared) and last.schema.equals(schema):
            return last
        encoder, names = self.encoder_for(by_name or bool(shared)), flat_names(schema)
        positions = self._positions(encoder, tuple(names), shared)
        kinds = schema.types
        if any(map(has_structs, kinds)) or not all(
            at < 0 or (is_encodable(kinds[at]) and (column.takes_lists or not is_list(kinds[at])))
            for column, at in zip(self.recipe.columns, positions, strict=False)
        ):
            positions = []
        self._last_kind = kind = _PlainTable(
            schema, by_name, shared, positions, rows_in_a_part(len(names))
        )
        return kind

    def _is_in_order(self, rows: list[Any]) -> bool:
        return bool(rows) and type(rows[0]) is dict and list(rows[0]) == self._names

    def _predict(self, encoder: Encoder, table: Source, shared: dict[str, Any]) -> Scored:
        """Leaves the table to the base class if some column or cell needs a closer look."""
        positions = self._positions(encoder, tuple(table.names), tuple(shared))

        def score(parse: Parse) -> Scores | None:
            cells = encoder.plain(parse().batch, positions)
            return self.native.score_batch(cells, positions, shared)

        parses = table.parses((), WHOLE) if positions else ()
        found = list((in_parallel if table.is_large else map)(score, parses))
        return self._joined(found) or super()._predict(encoder, table, shared)

    def _joined(self, found: Sequence[Scores | None]) -> Scored | None:
        """Returns None if a batch was declined, or has a cell that deserves a remark."""
        parts = [part for part in found if part and not part.has_remarks]
        if not parts or len(parts) < len(found):
            return None
        ids, unknown = sum(it.ids for it in parts), sum(it.unknown_ids for it in parts)
        scored = Scored(self.shaped(*(part.values for part in parts)), ids, unknown)
        idle = [dict(part.idle_columns) for part in parts]
        in_all = set(idle[0]).intersection(*idle)
        self._warn({at: sum(its[at] for its in idle) for at in sorted(in_all)}, scored)
        return scored

    def _warn(self, idle: dict[int, int], found: Scored | Scores) -> None:
        columns = ((self.recipe.columns[at], ids, len(found.values)) for at, ids in idle.items())
        warn_of_idle(columns, _MANY_IDS if found.unknown_ids < found.ids else 1)


def _positions_in(encoder: Encoder, names: tuple[str, ...], shared: tuple[Any, ...]) -> list[int]:
    """Returns where each of the recipe's columns is among `names`, with -1 for a shared one.

    Returns none if one is absent, or is shared under another spelling than the recipe's.
    """
    source = Source("", [*names, *map(str, shared)], lambda *_: iter(()), Layout("parquet"))
    try:
        positions = locate(encoder.recipe, source, FEATURES)
    except InputError:
        return []
    for column, at in zip(encoder.recipe.columns, positions, strict=True):
        if at >= 0 and (at >= len(names)) != (column.name in shared):
            return []
    return [at if at < len(names) else -1 for at in positions]
