"""What was noticed while files were read. One cell may settle what another means."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

from .._errors import InputError, warn
from ._recipe import Recipe
from ._sources import Source

NO_COLUMN = -1

_FAULTS = {
    "UNREADABLE": ", not a plain number, true or false",
    "HUGE": ", which exceeds the limit of 1e+100",
    "LONG_LIST": ", which has more numbers than the lists of the first rows in training",
    "BAD_VALUE": ", in which not every item is an id and a finite value, as in 7:0.5",
    "MISSING": "",
    "NEGATIVE": ", but cannot be negative",
}
_TOTAL = re.compile(r"\s*(grand )?(totals?|sum)\s*:?\s*", re.IGNORECASE)


@dataclass(frozen=True)
class Finding:
    kind: str  # The name of a `Remark` or a `Note`.
    column: int  # In the recipe.
    source: int
    row: int
    text: str


@dataclass
class Findings:
    """Lists of numbers have one for each source."""

    rows: list[int]
    blank_rows: list[int]
    last_cells: list[str]  # The first cell of the last row.
    firsts: dict[str, Finding] = field(default_factory=dict)  # Of each kind in each column.

    @staticmethod
    def of(sources: Sequence[Source]) -> "Findings":
        return Findings([0] * len(sources), [0] * len(sources), [""] * len(sources))

    def first(self, kind: str, column: int) -> Finding | None:
        return self.firsts.get(f"{kind} {column}")

    def add(self, finding: Finding) -> None:
        self.firsts.setdefault(f"{finding.kind} {finding.column}", finding)

    def extend(self, later: "Findings") -> None:
        """By those of the rows that follow, which were counted from 0."""
        for it in later.firsts.values():
            self.add(Finding(it.kind, it.column, it.source, self.rows[it.source] + it.row, it.text))
        for at, rows in enumerate(later.rows):
            self.rows[at] += rows
            self.blank_rows[at] += later.blank_rows[at]
            self.last_cells[at] = later.last_cells[at] if rows else self.last_cells[at]

    def require_no_fault(self, recipe: Recipe, sources: Sequence[Source]) -> None:
        """Of the kinds that no other row can excuse."""
        if faults := [it for it in self.firsts.values() if it.kind in _FAULTS]:
            fault = min(faults, key=lambda it: (it.source, it.row))
            raise InputError(_about(fault, recipe, sources) + _FAULTS[fault.kind])

    def require_no_doubt(self, recipe: Recipe, sources: Sequence[Source]) -> None:
        for it in self.firsts.values():
            has_commas = it.column != NO_COLUMN and (
                recipe.columns[it.column].decimal_comma or self.first("DECIMAL_COMMA", it.column)
            )
            if it.kind == ("POINT_DOUBT" if has_commas else "COMMA_DOUBT"):
                raise InputError(
                    f"{_about(it, recipe, sources)}, which could have decimals or thousands; "
                    "write the column with a decimal point and no grouping"
                )
            if it.kind == "NOT_BINARY" and (word := self.first("WORD", it.column)):
                words = "yes or no" if word.text.lower() in ("yes", "no") else "true or false"
                raise InputError(f"{_about(it, recipe, sources)}, but in other rows {words}")

    def teach(self, recipe: Recipe) -> None:
        """Records what later files must be read by."""
        for it in self.firsts.values():
            if it.kind == "DECIMAL_COMMA":
                recipe.columns[it.column].decimal_comma = True
            if it.kind == "MIDNIGHT":
                recipe.version = 2

    def warn(self, recipe: Recipe, sources: Sequence[Source], is_trained: bool) -> None:
        """A trained model reads no new field, and its user may count on a score for each line."""
        for message in dict.fromkeys(self._warnings(recipe, sources, is_trained)):
            warn(message)
        for source, count in zip(sources, self.blank_rows, strict=True):
            if count and is_trained:
                warn(f"lines of only empty fields were skipped in {source.title}: {count:,}")

    def _warnings(
        self, recipe: Recipe, sources: Sequence[Source], is_trained: bool
    ) -> Iterable[str]:
        totals = [at for at, cell in enumerate(self.last_cells) if _TOTAL.fullmatch(cell)]
        for it in self.firsts.values():
            title = sources[it.source].title
            if it.kind == "JOINED_ROWS":
                yield (
                    f"in data row {it.row + 1} of {title}, quotes join what look like several rows "
                    "into one; if quotes are plain text there, pass --no-quotes"
                )
            elif it.kind == "PADDED_ROW":
                yield (
                    f"data row {it.row + 1} of {title} has more fields than the first, though "
                    "empty ones; check that it is not shifted, or two rows joined"
                )
            elif it.kind == "LATE_FIELD" and not is_trained:
                yield (
                    f"the field {it.text!r} of {title} is not in the first lines of the data, so "
                    "it is not read; to read it, add it with --names"
                )
            elif it.kind == "BRACKETS":
                yield (
                    f"{_about(it, recipe, sources)}, whose brackets become part of its first and "
                    "last ids; write lists without them, or as Parquet or JSON lines"
                )
            elif it.kind == "NOT_BINARY" and 2 < it.row + 1 == self.rows[it.source]:
                totals.append(it.source)
        for at in totals[:3]:
            yield f"the last row of {sources[at].title} may be a total; if it is, remove it"


def _about(finding: Finding, recipe: Recipe, sources: Sequence[Source]) -> str:
    column, value = (
        recipe.columns[finding.column],
        repr(finding.text) if finding.text else "missing",
    )
    place = f"data row {finding.row + 1} of {sources[finding.source].title}"
    return f"the {column.role} {column.name!r} in {place} is {value}"
