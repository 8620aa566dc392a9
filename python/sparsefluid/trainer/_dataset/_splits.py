"""Chooses the rows that are held out for validation."""

from collections.abc import Callable

import numpy as np
import numpy.typing as npt
import pyarrow as pa

import sparsefluid as fluid

from .._errors import InputError
from .._reading._columns import find_column
from .._reading._database import connect
from .._reading._sources import Chunk, Source
from .._reading._text import as_text

Mask = npt.NDArray[np.bool_]
Split = Callable[[Source, Chunk], Mask]


def no_rows(source: Source, chunk: Chunk) -> Mask:
    return np.zeros(len(chunk), bool)


class SeededTenth:
    """One of each ten rows in turn, so that how they are cut into files changes nothing."""

    def __init__(self, seed: int) -> None:
        self._seed, self._rows = seed, 0

    def __call__(self, source: Source, chunk: Chunk) -> Mask:
        tens, places = np.divmod(np.arange(self._rows, self._rows + len(chunk)), 10)
        self._rows += len(chunk)
        draws = fluid.hash_keys(
            f"held out {self._seed}", pa.array(np.arange(tens[0], tens[-1] + 1))
        )
        return np.asarray(draws[tens - tens[0]] % 10 == places)


class After:
    """The rows whose number or time in one column is beyond a value."""

    def __init__(self, option: str) -> None:
        self.column, _, value = option.rpartition("=")
        self._connection = connect()
        for self._kind in ("number", "time"):
            if self.column and np.isfinite(limit := self._read(pa.array([value])))[0]:
                self._limit = limit[0]
                return
        raise InputError(
            f"--valid-after takes COLUMN=VALUE, with a number or a time such as 2024-03-31 18:00, "
            f"not {option!r}"
        )

    def __call__(self, source: Source, chunk: Chunk) -> Mask:
        cells = chunk.columns[find_column(source.names, self.column)]
        text = as_text(cells, self.column)
        if not (is_read := np.isfinite(values := self._read(text))).all():
            row = int(np.argmin(is_read))
            raise InputError(
                f"{self.column!r} in {chunk.place(row)} is {text[row].as_py() or ''!r}, "
                f"not a {self._kind} like that of --valid-after"
            )
        return np.asarray(values > self._limit)

    def _read(self, text: pa.Array) -> npt.NDArray[np.float64]:
        if self._kind == "number":
            return fluid.features.parse_numbers(text)
        cells = self._connection.from_arrow(pa.table({"cell": text}))
        return np.asarray(cells.project("epoch(TRY_CAST(cell AS TIMESTAMPTZ))").to_arrow_table()[0])
