"""Reads a column of numbers, and refuses one that could be misread."""

import numpy as np
import numpy.typing as npt
import pyarrow as pa
import pyarrow.compute as pc

from sparsefluid import features

from .._errors import InputError
from ._recipe import Column
from ._sources import Chunk
from ._text import as_text, has_any, is_text

Numbers = npt.NDArray[np.float64]

_LARGEST = 1e100  # Sums of its square must still be numbers.
_MAY_BE_THOUSANDS = r"^\s*[-+]?[1-9]\d{0,2}%s\d{3}\s*$"


class NumberReader:
    """Reads one column through a whole table, since one cell may settle what another means."""

    def __init__(self, column: Column) -> None:
        self._column = column
        self._doubts: dict[str, str] = {}  # The first cell in which "," or "." may mark thousands.
        self._is_true_or_false = False
        self._not_zero_or_one: str | None = None

    def read(self, cells: pa.Array, chunk: Chunk) -> Numbers:
        """NaN for a missing one, which only a feature may be."""
        role, text = self._column.role, as_text(cells, self._column.name)
        numbers = features.parse_numbers(text)

        def about(is_meant: npt.NDArray[np.bool_]) -> str:
            row = int(np.argmax(is_meant))
            cell = (text[row].as_py() or "").strip()[:80]
            value = repr(cell) if cell else "missing"
            return f"the {role} {self._column.name!r} in {chunk.place(row)} is {value}"

        if (is_bad := ~(np.abs(numbers) <= _LARGEST)).any():
            if (is_unreadable := np.isinf(numbers)).any():
                raise InputError(f"{about(is_unreadable)}, not a plain number, true or false")
            if (is_huge := np.abs(numbers) > _LARGEST).any():
                raise InputError(f"{about(is_huge)}, which exceeds the limit of {_LARGEST:g}")
            if role != "number":
                raise InputError(about(is_bad))
        if role == "weight" and (numbers < 0).any():
            raise InputError(f"{about(numbers < 0)}, but cannot be negative")
        if role == "label":
            self._is_true_or_false |= has_any(text, b"uUlL")
            if (
                self._not_zero_or_one is None
                and (is_other := (numbers != 0) & (numbers != 1)).any()
            ):
                self._not_zero_or_one = about(is_other)

        for mark in ",." if is_text(cells.type) else "":
            if has_any(text, mark.encode()):
                in_doubt = pc.match_substring_regex(text, _MAY_BE_THOUSANDS % f"[{mark}]")
                if mark not in self._doubts and pc.any(in_doubt).as_py():
                    self._doubts[mark] = about(np.asarray(in_doubt.fill_null(False)))
                if (
                    mark == ","
                    and pc.any(pc.and_not(pc.match_substring(text, ","), in_doubt)).as_py()
                ):
                    self._column.decimal_comma = True
        return numbers

    def finish(self) -> None:
        if doubt := self._doubts.get("." if self._column.decimal_comma else ","):
            raise InputError(
                f"{doubt}, which could have decimals or thousands; "
                "write the column with a decimal point and no grouping"
            )
        if self._is_true_or_false and self._not_zero_or_one:
            raise InputError(f"{self._not_zero_or_one}, but in other rows true or false")
