"""Parses and encodes sources on all cores, and gives their samples in order."""

import copy
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import starmap
from typing import TypeAlias

import numpy as np
import pyarrow as pa

from sparsefluid._runtime._data import ReadBatch

from .._errors import InputError
from .._threads import in_parallel, prefetched
from ._columns import is_a_catalog, locate, misspelt
from ._findings import Finding, Findings
from ._nested import as_pairs
from ._recipe import EVERYTHING, ITEM_LINES, Recipe, Role, folded, is_an_index
from ._samples import Encoder, Numbers, Samples, count_of
from ._sources import WHOLE, Chunk, Parse, Share, Source, batch_of, blaming
from ._text import as_text
from ._totals import Tally

# It takes the plain cells, the position of each of the recipe's columns, and their samples.
Score: TypeAlias = Callable[[pa.RecordBatch, list[int], Samples], Numbers]
_Result: TypeAlias = tuple[int, Chunk, pa.RecordBatch, ReadBatch, Samples]  # Its source first.


@dataclass(frozen=True)
class Encoded:
    source: Source
    first_row: int
    others: list[pa.Array]  # The further columns that were asked for, as they were parsed.
    cells: pa.RecordBatch  # As the encoder takes them.
    positions: list[int]  # There, of each of the recipe's columns, or -1.
    read: ReadBatch
    samples: Samples
    origins: Sequence[int] | None = None  # As in `Chunk`.

    def place(self, row: int) -> str:
        row = row if self.origins is None else self.origins[row]
        return self.source.place(self.first_row + row)


class Reader:
    """Reads the columns of those `roles`, and those that `others` chooses in each source.

    Unless it `needs_weight`, a source without the recipe's weight has one of 1. With `score`, the
    samples also have a `score`, which is worked out on all cores.
    """

    def __init__(
        self,
        encoder: Encoder,
        sources: Sequence[Source],
        roles: Sequence[Role] = EVERYTHING,
        others: Callable[[Source], list[int]] = lambda source: [],
        needs_weight: bool = False,
        score: Score | None = None,
    ) -> None:
        self._score = score
        self._makes_pairs = "weight" in roles  # A row that is to be scored must stay one row.
        self.encoder, self.sources, self.findings = encoder, sources, Findings.of(sources)
        self._positions = [locate(encoder.recipe, s, roles, needs_weight) for s in sources]
        for source, positions in zip(sources, self._positions, strict=True):
            _check_absent_columns(encoder.recipe, source, positions)
        # A total is harmless among rows to score, or in a catalog.
        self._minds_totals = [
            "label" in roles
            and source.layout.format not in ITEM_LINES
            and not is_a_catalog(encoder.recipe, source)
            for source in sources
        ]
        self._others = list(map(others, sources))
        self._is_weighted = "weight" in roles and bool(encoder.recipe.with_role("weight"))

    def chunks(self, shares: Sequence[Share] | None = None) -> Iterator[Encoded]:
        """None is empty. `shares` has one for each source. Call `finish` afterwards."""
        tasks = self._tasks(shares or [WHOLE] * len(self.sources))
        if self.sources[0].is_stream:
            found = self._up_to_a_bad_row(tasks)
        elif self.sources[0].path is None and not self.sources[0].is_large:
            found = (self._noted(*task()) for task in tasks)  # It is not worth threads.
        else:
            found = starmap(self._noted, in_parallel(lambda task: task(), prefetched(tasks)))
        return (chunk for chunk in found if count_of(chunk.samples) > 0)

    def finish(self, is_trained: bool, may_be_empty: bool = False) -> None:
        if not any(self.findings.rows) and not may_be_empty:
            raise InputError(f"{self.sources[0].title} has no rows of data")
        self.findings.require_no_total(self.sources)
        self.findings.require_no_doubt(self.encoder.recipe, self.sources)
        self.findings.warn(self.encoder.recipe, self.sources, is_trained)

    def _tasks(self, shares: Sequence[Share]) -> Iterator[Callable[[], _Result]]:
        for at, (source, share) in enumerate(zip(self.sources, shares, strict=True)):
            needed = {*self._positions[at], *self._others[at]} - {-1, len(source.names)}
            with blaming(source.title):
                for parse in source.parses(needed, share) if share.begin < share.end else ():
                    yield partial(self._encode, at, parse)

    def _encode(self, at: int, parse: Parse) -> _Result:
        with blaming(self.sources[at].title):
            chunk = parse()
        batch = chunk.batch
        if batch.num_columns in self._positions[at]:
            batch = batch_of([*batch.columns, pa.nulls(len(batch))])
        if self._makes_pairs:
            with blaming(self.sources[at].title):
                pairs = as_pairs(batch, self.encoder.recipe, self._positions[at], self._others[at])
            if pairs:
                batch, origins = pairs
                chunk = replace(chunk, batch=batch, origins=origins)
        cells = self.encoder.plain(batch, self._positions[at])
        read = self.encoder.native.read(cells, self._positions[at])
        samples = self.encoder.samples(read)
        if self._score and len(cells) > 0:
            samples["score"] = self._score(cells, self._positions[at], samples)
        if self._is_weighted:
            samples.setdefault("weight", np.ones(len(chunk.batch)))
        return at, chunk, cells, read, samples

    def _up_to_a_bad_row(self, tasks: Iterator[Callable[[], _Result]]) -> Iterator[Encoded]:
        """One at a time, since rows must not wait for later ones. They cannot be read again."""
        for task in tasks:
            before = copy.deepcopy(self.findings)
            try:
                chunk = self._noted(*task())
                self.findings.require_no_total(self.sources, is_complete=False)
                self.findings.require_no_doubt(self.encoder.recipe, self.sources)
            except InputError:
                if not self.sources[0].split_last():
                    raise
                self.findings = before
            else:
                yield chunk

    def _noted(
        self, at: int, chunk: Chunk, cells: pa.RecordBatch, read: ReadBatch, samples: Samples
    ) -> Encoded:
        findings, batch, first_row = self.findings, chunk.batch, self.findings.rows[at]
        origins = range(len(batch)) if chunk.origins is None else chunk.origins
        for column, remark, row in read.remarks():
            if not findings.first(remark.name, column):
                cell = batch.column(self._positions[at][column])[row : row + 1]
                cell = as_text(cell, "", " ", key_rule=3)
                text = (cell[0].as_py() or "").strip()[:80]
                findings.add(Finding(remark.name, column, at, first_row + origins[row], text))
        findings.rows[at] += origins[-1] + 1 if origins else 0
        findings.blank_rows[at] += chunk.blank_rows
        findings.require_no_fault(self.encoder.recipe, self.sources)
        if self._minds_totals[at] and len(batch) > 0 and chunk.origins is None:
            values = samples.get("label", samples.get("weight"))
            tally = Tally.of(
                batch, None if values is None else values.reshape(len(batch), -1)[:, 0]
            )
            findings.tallies[at] = findings.tallies[at].followed_by(tally)
        others = [batch.column(position) for position in self._others[at]]
        return Encoded(
            self.sources[at],
            first_row,
            others,
            cells,
            self._positions[at],
            read,
            samples,
            chunk.origins,
        )


def _check_absent_columns(recipe: Recipe, source: Source, positions: list[int]) -> None:
    """In retrieval a source may lack features, but not because it spells their names otherwise."""
    places = zip(recipe.columns, positions, strict=True)
    absent = [c for c, at in places if at == len(source.names)]
    known = {column.namespace for column in recipe.columns}
    others = [name for name in source.names if not is_an_index(name) and folded(name) not in known]
    features = [column.name for column in absent if column.side not in ("user", "item")]
    if pair := misspelt(features, others):
        raise InputError(
            f"{source.title} has {pair[1]!r}, but not the feature {pair[0]!r}; rename it, or if it "
            f"is something else, add an empty column {pair[0]!r}"
        )
