"""Chooses the rows that are held out for validation."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

import sparsefluid as fluid

from .._errors import InputError
from .._reading._columns import Names
from .._reading._reader import Encoded
from .._reading._recipe import Recipe
from .._reading._samples import Numbers, as_arrow, count_of
from .._reading._sources import Source
from .._reading._text import as_text
from .._reading._times import seconds_since_1970
from ._rows import Mask

_SHORT_FIRST_PART = r"^\s*\d{1,2}[-/. ]\d{1,2}[-/. ]\d"


def seeded_tenth(seed: int, first_row: int, count: int) -> Mask:
    """One of each ten rows in turn, so that how they are cut into files changes nothing."""
    tens = np.arange(first_row // 10, (first_row + count + 9) // 10)
    mask = np.zeros((len(tens), 10), bool)
    mask[tens - tens[0], fluid.hash_keys(f"held out {seed}", as_arrow(tens)) % 10] = True
    return mask.ravel()[first_row % 10 :][:count]


class After:
    """The rows whose number or time in one column is beyond a value."""

    def __init__(self, option: str) -> None:
        self.option = option
        self.column, _, value = option.rpartition("=")
        for self._kind in ("number", "time"):
            if self.column and np.isfinite(limit := self._read(pa.array([value])))[0]:
                self._limit = limit[0]
                return
        raise InputError(
            f"--valid-after takes COLUMN=VALUE, with a number or a time such as 2024-03-31 18:00, "
            f"not {option!r}{_why_no_time(value)}"
        )

    def columns_in(self, source: Source) -> list[int]:
        return [Names(source.names).one(self.column)]

    def rows_in(self, chunk: Encoded, recipe: Recipe) -> Mask:
        """It must have been read with `columns_in`, unless it is a catalog's."""
        if not chunk.others:
            return np.zeros(count_of(chunk.samples), bool)
        text = as_text(chunk.others[0], self.column)
        is_read = np.isfinite(values := self._read(text))
        for at, column in enumerate(recipe.in_order("id")):
            if column.side in ("user", "item"):  # A row that makes no pair needs no time.
                is_read |= chunk.samples["ids"][:, at] == fluid.features.MISSING
        if not is_read.all():
            row = int(np.argmin(is_read))
            cell = text[row].as_py() or ""
            raise InputError(
                f"{self.column!r} in {chunk.place(row)} is {cell[:80]!r}, "
                f"not a {self._kind} like that of --valid-after{_why_no_time(cell)}"
            )
        return np.asarray(values > self._limit)

    def _read(self, text: pa.Array) -> Numbers:
        if self._kind == "number":
            return fluid.features.parse_numbers(text)
        return seconds_since_1970(text)


def _why_no_time(text: str) -> str:
    is_ambiguous = pc.match_substring_regex(text, _SHORT_FIRST_PART).as_py()
    return "; such a date is ambiguous, so write the whole year first" * bool(is_ambiguous)
