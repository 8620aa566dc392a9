"""Scores raw cells with the newest good version of a model's folder."""

import functools
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import pyarrow as pa

import sparsefluid as fluid
from sparsefluid._runtime._data import (
    Following,
    ModelFollower,
    Scores,
    ServedVersion,
    Version,
    part_of_file,
    require_same_interface,
    table_in,
)

from .._dataset._entities import Entities
from .._errors import InputError
from .._models._catalog import ITEMS, USERS, Catalog
from .._models._description import Description
from .._models._networks import TABLE
from .._models._saved import RECIPE, description_in
from .._reading._columns import locate
from .._reading._recipe import FEATURES, Layout
from .._reading._samples import Encoder, Numbers, Samples
from .._reading._sources import WHOLE, Parse, Source
from .._threads import in_parallel
from ._coverage import ENOUGH_TO_WARN, Coverage, is_blank, warn_of_scores
from ._recommender import Recommender
from ._scorer import Place, Scorer

SERVED_FILES = [RECIPE, USERS, ITEMS]


class Loaded(NamedTuple):
    """One version, and what scores with it."""

    version: Version
    model: ServedVersion | Recommender

    @property
    def recommender(self) -> Recommender:
        return _require_recommender(self.model)


class Scored(NamedTuple):
    """The fields of a `Scores` that a caller needs. All come from one version."""

    values: Numbers
    version: int
    ids: int
    unknown_ids: int


class ServedScorer(Scorer):
    def __init__(
        self,
        follower: ModelFollower,
        folder: Path,
        place: Place,
        watch: bool,
        description: Description | None = None,
    ) -> None:
        """`description` is that of the follower's present version, if the caller has parsed it."""
        self.description = description or description_in(follower.current(), folder)
        super().__init__(self.description.encoder())
        load = functools.partial(_load, self.description, folder, place)
        self.following: Following[Loaded] = Following(follower, load, watch)
        self.names = [column.name for column in self.description.recipe.with_role(*FEATURES)]
        # Two columns of one name are told apart only by their order.
        self._takes_dicts = len(set(self.names)) == len(self.names)
        self._positions = functools.lru_cache(16)(_positions_in)

    @property
    def version(self) -> Version:
        return self.following.value.version

    @property
    def table(self) -> fluid.core.Table:
        return table_in(self.version, TABLE)

    def scores(self, cells: pa.RecordBatch, positions: list[int], samples: Samples) -> Numbers:
        return self._scores_by(self.following.value.model, cells, positions, samples)

    def predict(self, table: Any, shared: dict[str, Any]) -> Numbers:
        values = self.scored(table, shared, by_name=bool(shared)).values
        return values if self._heads == 1 else self.shaped(values)

    def scored(self, table: Any, shared: dict[str, Any], by_name: bool) -> Scored | Scores:
        """Gives C++ the cells as they are if it can, and otherwise reads them as a file's."""
        (version, model), encoder = self.following.value, self.by_name if by_name else self.encoder
        if (
            type(table) is list
            and type(model) is ServedVersion
            and self._takes_dicts
            and (encoder.recipe.has_names or self._is_in_order(table))
        ):
            found = model.score_dicts(table, shared)
            if found and not found.has_remarks:
                if len(table) >= ENOUGH_TO_WARN or 0 < found.ids == found.unknown_ids:
                    warn_of_scores(encoder.recipe, [found], found.blank_columns)
                return found
        source = self.source_of(table, encoder)
        if isinstance(model, ServedVersion) and (
            parts := self._of_plain_table(model, source, encoder, shared)
        ):
            ids, unknown = sum(it.ids for it in parts), sum(it.unknown_ids for it in parts)
            return Scored(self.joined(it.values for it in parts), version.number, ids, unknown)
        coverage = Coverage(encoder.recipe, table_in(version, TABLE))
        score = functools.partial(self._scores_by, model)
        values = self.checked_scores(encoder, source, shared, score, coverage)
        return Scored(values, version.number, coverage.ids.total(), coverage.unknown_ids.total())

    def _is_in_order(self, rows: Sequence[Any]) -> bool:
        return bool(rows) and type(rows[0]) is dict and list(rows[0]) == self.names

    def _scores_by(
        self,
        model: ServedVersion | Recommender,
        cells: pa.RecordBatch,
        positions: list[int],
        samples: Samples,
    ) -> Numbers:
        if isinstance(model, Recommender):
            encoder = model.description.encoder()
            users = Entities.in_rows(samples, encoder, "user")
            return model.scores(users, Entities.in_rows(samples, encoder, "item"))
        found = model.score_batch(cells, positions, {})
        assert found
        return self.shaped(found.values)

    def _of_plain_table(
        self, model: ServedVersion, source: Source, encoder: Encoder, shared: dict[str, Any]
    ) -> list[Scores]:
        """Returns no scores if some cell needs a closer look."""
        positions = self._positions(encoder, tuple(source.names), tuple(shared))
        if positions is None:
            return []
        blank = {column: at for column, at in enumerate(positions) if at >= 0}

        def score(parse: Parse) -> Scores | None:
            cells = encoder.plain(batch := parse().batch, positions)
            for column, at in blank.copy().items():
                if not is_blank(batch.column(at)):
                    blank.pop(column, None)
            found = model.score_batch(cells, positions, shared)
            return None if found is None or found.has_remarks else found

        parts = list((in_parallel if source.is_large else map)(score, source.parses((), WHOLE)))
        if not (parts and all(parts)):
            return []
        warn_of_scores(encoder.recipe, scored := list(filter(None, parts)), blank)
        return scored


def recommender_of(scorer: Scorer) -> Recommender:
    """Returns the version that is in use now."""
    model = scorer.following.value.model if isinstance(scorer, ServedScorer) else None
    return _require_recommender(model)


def _require_recommender(model: object) -> Recommender:
    if not isinstance(model, Recommender):
        raise InputError("only a model that was trained with --task retrieval can recommend")
    return model


def _load(
    first: Description, folder: Path, place: Place, version: Version, in_use: Loaded | None
) -> Loaded:
    if not first.recommends:
        before = in_use.model if in_use else None
        assert not isinstance(before, Recommender)
        return Loaded(version, ServedVersion(version, before))
    description = description_in(version, folder) if in_use else first
    require_same_interface(_reading_of(description) == _reading_of(first), version)
    catalog = Catalog.read(lambda name: version.part(part_of_file(name)), folder)
    return Loaded(version, Recommender(description, catalog, table_in(version, TABLE), place))


def _reading_of(description: Description) -> list[Any]:
    recipe = description.recipe
    return [
        recipe.key_rule,
        *((c.name, c.role, c.side, c.separator, c.width) for c in recipe.columns),
    ]


def _positions_in(
    encoder: Encoder, names: tuple[str, ...], shared: tuple[Any, ...]
) -> list[int] | None:
    """Returns where each of the recipe's columns is among `names`, with -1 for a shared one.

    Returns None if one is absent, or is shared under another spelling than the recipe's.
    """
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
