"""Counts the cells that tell a model nothing: ids that it has no row for, and missing values."""

from collections import Counter
from collections.abc import Container, Iterable
from typing import Any

import numpy as np

import sparsefluid as fluid

from .._errors import warn
from .._reading._reader import Encoded
from .._reading._recipe import FEATURES, Column, Recipe
from .._reading._samples import count_of, offsets_and_items

ENOUGH_TO_WARN = 20  # A few rows may well be all new, or all lack a value.
_MOST_COLUMNS_TO_NAME = 10


class Coverage:
    """The counters are by the columns' namespaces."""

    def __init__(self, recipe: Recipe, table: fluid.core.Table) -> None:
        self._recipe, self._table = recipe, table
        self.ids, self.unknown_ids = Counter[str](), Counter[str]()
        self._rows, self._values = Counter[str](), Counter[str]()  # Values are not missing.

    def add(self, chunk: Encoded) -> None:
        recipe, samples, rows = self._recipe, chunk.samples, count_of(chunk.samples)
        places = zip(recipe.columns, chunk.positions, strict=True)
        absent = {column.namespace for column, at in places if at == len(chunk.source.names)}

        def count(column: Column, values: Any, ids: Any = 0, known: Any = 0) -> None:
            if column.namespace not in absent:  # A recommender's features may be left out.
                self._rows[column.namespace] += rows
                self._values[column.namespace] += int(values)
                self.ids[column.namespace] += int(ids)
                self.unknown_ids[column.namespace] += int(ids - known)

        if chunk.tallies is not None:
            for column, (own, unknown, filled) in zip(recipe.columns, chunk.tallies, strict=True):
                if column.role in FEATURES:
                    count(column, filled, own, own - unknown)
            return
        ids = samples["ids"]
        is_present = ids != fluid.features.MISSING
        is_known = self._table.contains(ids.ravel()).reshape(ids.shape) & is_present
        counts = recipe.in_order("id"), is_present.sum(0), is_known.sum(0)
        for column, present, known in zip(*counts, strict=True):
            count(column, present, present, known)
        for at, column in enumerate(recipe.bags):
            offsets, keys = offsets_and_items(samples[f"bag.{at}"])
            known = self._table.contains(keys).sum()
            count(column, np.count_nonzero(np.diff(offsets)), len(keys), known)
        is_number, end = ~np.isnan(samples["numbers"]), 0
        for column in recipe.in_order("number"):
            begin, end = end, end + column.width
            count(column, is_number[:, begin:end].any(axis=1).sum())

    def unseen(self, *namespaces: str) -> float:
        """Returns the share of those columns' ids that have no row."""
        ids, unknown = (
            sum(map(its.__getitem__, namespaces)) for its in (self.ids, self.unknown_ids)
        )
        return unknown / ids if ids else 0.0

    def lines(self) -> list[str]:
        """Says how many ids are unknown and how many values are missing, if any are."""
        lines = []
        for title, counts, totals, unit in (
            ("unknown", self.unknown_ids, self.ids, "ids in"),
            ("missing", self._rows - self._values, self._rows, "values of"),
        ):
            columns = [it for it in self._recipe.features if counts[it.namespace]]
            columns.sort(key=lambda it: -counts[it.namespace] / totals[it.namespace])
            parts = [
                f"{counts[it.namespace]:,} of the {totals[it.namespace]:,} {unit} {it.name!r}"
                for it in columns[:_MOST_COLUMNS_TO_NAME]
            ]
            if (more := len(columns) - len(parts)) > 0:
                parts.append(f"some in {more:,} more columns")
            if parts:
                lines.append(f"{title:9}{'; '.join(parts)}")
        return lines

    def warn(
        self, least: int = ENOUGH_TO_WARN, are_first: bool = False, shared: Container[str] = ()
    ) -> None:
        """Names the columns that had at least so many cells, of which none told anything.

        Any number of ids is enough if none at all is known. A `shared` column has only one cell.
        """
        idle = (
            (column, self.ids[name], self._rows[name])
            for column in self._recipe.features
            if (name := column.namespace) not in shared
            and (0 < self.ids[name] == self.unknown_ids[name] or self._values[name] == 0)
        )
        is_any_known = self.unknown_ids.total() < self.ids.total()
        warn_of_idle(idle, least if is_any_known else 1, least, "first " * are_first)


def warn_of_idle(
    idle: Iterable[tuple[Column, int, int]],
    least_ids: int,
    least_rows: int = ENOUGH_TO_WARN,
    first: str = "",
) -> None:
    """Takes the columns that told nothing, each with its numbers of unknown ids and of rows."""
    messages = [
        f"the model knows none of the {first}{ids:,} ids in {column.name!r}"
        if ids
        else f"{column.name!r} is missing in all of the {first}{rows:,} rows"
        for column, ids, rows in idle
        if (ids >= least_ids if ids else rows >= least_rows)
    ]
    for message in messages[:_MOST_COLUMNS_TO_NAME]:
        warn(message)


def about_known_pairs(known: int, pairs: int) -> str:
    return (
        f"the model was trained on {known:,} of the {pairs:,} pairs, which it cannot recommend, so "
        "they do not count"
    )
