"""Counts the cells that tell a model nothing: ids that it has no row for, and missing values."""

from collections import Counter
from collections.abc import Container, Iterable, Sequence
from itertools import islice
from typing import Any

import numpy as np
import pyarrow as pa

import sparsefluid as fluid
from sparsefluid._runtime._data import Scores

from .._errors import warn
from .._reading._reader import Encoded
from .._reading._recipe import Column, Recipe
from .._reading._samples import count_of, offsets_and_items

ENOUGH_TO_WARN = 20  # A few rows may well be all new, or all lack a value.
_MOST_COLUMNS_TO_NAME = 10


class Coverage:
    """The counters are by the columns' namespaces."""

    def __init__(self, recipe: Recipe, table: fluid.core.Table) -> None:
        self._recipe, self._table = recipe, table
        self.ids, self.unknown_ids = Counter[str](), Counter[str]()
        self._rows, self._missing = Counter[str](), Counter[str]()

    def add(self, chunk: Encoded) -> None:
        recipe, samples, rows = self._recipe, chunk.samples, count_of(chunk.samples)
        places = zip(recipe.columns, chunk.positions, strict=True)
        absent = {column.namespace for column, at in places if at == len(chunk.source.names)}

        def count_values(column: Column, present: int) -> None:
            if column.namespace not in absent:  # A recommender's features may be left out.
                self._rows[column.namespace] += rows
                self._missing[column.namespace] += rows - int(present)

        def count_ids(column: Column, ids: int, known: int) -> None:
            self.ids[column.namespace] += int(ids)
            self.unknown_ids[column.namespace] += int(ids - known)

        ids = samples["ids"]
        is_present = ids != fluid.features.MISSING
        is_known = self._table.contains(ids.ravel()).reshape(ids.shape) & is_present
        counts = recipe.in_order("id"), is_present.sum(0), is_known.sum(0)
        for column, present, known in zip(*counts, strict=True):
            count_values(column, present)
            count_ids(column, present, known)
        for at, column in enumerate(recipe.bags):
            offsets, keys = offsets_and_items(samples[f"bag.{at}"])
            count_values(column, int(np.count_nonzero(np.diff(offsets))))
            count_ids(column, len(keys), self._table.contains(keys).sum())
        is_number, end = ~np.isnan(samples["numbers"]), 0
        for column in recipe.in_order("number"):
            begin, end = end, end + column.width
            count_values(column, is_number[:, begin:end].any(axis=1).sum())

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
            ("missing", self._missing, self._rows, "values of"),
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
        first, messages = "first " * are_first, []
        is_any_known = self.unknown_ids.total() < self.ids.total()
        for column in self._recipe.features:
            ids, rows = self.ids[column.namespace], self._rows[column.namespace]
            if column.namespace in shared:
                continue
            if self.unknown_ids[column.namespace] == ids >= (least if is_any_known else 1):
                messages.append(
                    f"the model knows none of the {first}{ids:,} ids in {column.name!r}"
                )
            elif self._missing[column.namespace] == rows >= least:
                messages.append(_about_blank(column.name, rows, first))
        for message in messages[:_MOST_COLUMNS_TO_NAME]:
            warn(message)


def warn_of_scores(recipe: Recipe, parts: Sequence[Scores], blank: Iterable[int]) -> None:
    """Does the work of `Coverage.warn` for rows that were scored in C++, and have no samples.

    `blank` has the recipe's columns in which no row has a value.
    """
    counts = [len(part.values) // max(len(recipe.labels), 1) for part in parts]
    if 0 < (ids := sum(part.ids for part in parts)) == sum(part.unknown_ids for part in parts):
        warn(f"the model knows none of the {ids:,} ids in the table")
    elif (at := parts[0].strange_column) is not None:
        rows = f"{'the first ' * (len(parts) > 1)}{counts[0]:,} rows"
        warn(f"the model knows none of the ids in {recipe.columns[at].name!r}, in {rows}")
    for column in islice(blank, _MOST_COLUMNS_TO_NAME) if sum(counts) >= ENOUGH_TO_WARN else ():
        warn(_about_blank(recipe.columns[column].name, sum(counts)))


def is_blank(cells: pa.Array) -> bool:
    return cells.null_count == len(cells) or all(_is_missing(cell.as_py()) for cell in cells)


def _is_missing(cell: Any) -> bool:
    return bool(cell is None or cell != cell or cell in ("", []))  # NaN differs from itself.


def _about_blank(name: str, rows: int, first: str = "") -> str:
    return f"{name!r} is missing in all of the {first}{rows:,} rows"


def about_known_pairs(known: int, pairs: int) -> str:
    return (
        f"the model was trained on {known:,} of the {pairs:,} pairs, which it cannot recommend, so "
        "they do not count"
    )
