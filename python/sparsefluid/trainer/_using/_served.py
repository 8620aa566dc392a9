"""Gives a model of labels to the C++ scorer, and with it the cells as they are, if it can."""

import functools
from typing import Any

import pyarrow as pa

from sparsefluid._runtime._data import Scores, ServedVersion, Version, table_in

from .._errors import InputError
from .._models._description import Description
from .._models._networks import TABLE
from .._reading._columns import locate
from .._reading._recipe import FEATURES, Layout
from .._reading._samples import Encoder, Numbers, Samples
from .._reading._sources import WHOLE, Parse, Source
from .._threads import in_parallel
from ._coverage import ENOUGH_TO_WARN, warn_of_idle
from ._scorer import Scored, Scorer

_MANY_IDS = 100  # A request may well have a few dozen rows of one new user.


class ServedScorer(Scorer):
    def __init__(self, description: Description, version: Version, in_use: Scorer | None) -> None:
        super().__init__(description, table_in(version, TABLE))
        before = in_use.native if isinstance(in_use, ServedScorer) else None
        self.native: ServedVersion = ServedVersion(version, before)
        self._names = [column.name for column in self.recipe.with_role(*FEATURES)]
        # Two columns of one name are told apart only by their order.
        self._takes_dicts = len(set(self._names)) == len(self._names)
        self._positions = functools.lru_cache(16)(_positions_in)
        if self._takes_dicts and self.recipe.has_names:
            self.score_quietly = self.native.score_quietly

    def scores(self, cells: pa.RecordBatch, positions: list[int], samples: Samples) -> Numbers:
        found = self.native.score_batch(cells, positions, {})
        assert found
        return found.values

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
        return super().predict(table, shared, by_name)

    def _is_in_order(self, rows: list[Any]) -> bool:
        return bool(rows) and type(rows[0]) is dict and list(rows[0]) == self._names

    def _predict(self, encoder: Encoder, table: Source, shared: dict[str, Any]) -> Scored:
        """Leaves the table to the base class if some column or cell needs a closer look."""
        positions = self._positions(encoder, tuple(table.names), tuple(shared))

        def score(parse: Parse) -> Scores | None:
            cells = encoder.plain(parse().batch, positions)
            found = self.native.score_batch(cells, positions, shared)
            return None if found is None or found.has_remarks else found

        parses = table.parses((), WHOLE) if positions else ()
        found = list((in_parallel if table.is_large else map)(score, parses))
        if not (parts := list(filter(None, found))) or len(parts) < len(found):
            return super()._predict(encoder, table, shared)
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
