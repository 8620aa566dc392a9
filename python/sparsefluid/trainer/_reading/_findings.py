"""What was noticed while files were read. One cell may settle what another means."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from sparsefluid._runtime._data import Remark, fault_of

from .._errors import InputError, warn
from ._recipe import Recipe
from ._sources import Source
from ._totals import LEAST_ROWS_TO_JUDGE_BY_VALUES, Tally

_FAULTS = {it.name: f", which {fault_of(it)}" for it in Remark if fault_of(it)}
_FAULTS |= {"MISSING": "", "NEGATIVE": ", but cannot be negative"}  # A label or a weight has these.
_DOUBTS = {kind: _FAULTS.pop(kind) for kind in ("COMMA_DOUBT", "POINT_DOUBT")}


@dataclass(frozen=True)
class Finding:
    kind: str  # The name of a `Remark`.
    column: int  # In the recipe.
    source: int
    row: int
    text: str


@dataclass
class Findings:
    """Each list has an entry for each source."""

    rows: list[int]
    blank_rows: list[int]
    tallies: list[Tally]
    firsts: dict[str, Finding] = field(default_factory=dict)  # Of each kind in each column.

    @staticmethod
    def of(sources: Sequence[Source]) -> "Findings":
        return Findings([0] * len(sources), [0] * len(sources), [Tally()] * len(sources))

    @staticmethod
    def from_json(saved: dict[str, Any]) -> "Findings":
        tallies = [Tally(**it) for it in saved["tallies"]]
        firsts = {name: Finding(**it) for name, it in saved["firsts"].items()}
        return Findings(saved["rows"], saved["blank_rows"], tallies, firsts)

    def first(self, kind: str, column: int) -> Finding | None:
        return self.firsts.get(f"{kind} {column}")

    def add(self, finding: Finding) -> None:
        self.firsts.setdefault(f"{finding.kind} {finding.column}", finding)

    def extend(self, later: "Findings") -> None:
        """By those of the rows that follow, which were counted from 0."""
        for it in later.firsts.values():
            self.add(replace(it, row=self.rows[it.source] + it.row))
        for at, rows in enumerate(later.rows):
            self.rows[at] += rows
            self.blank_rows[at] += later.blank_rows[at]
            self.tallies[at] = self.tallies[at].followed_by(later.tallies[at])

    def require_no_fault(self, recipe: Recipe, sources: Sequence[Source]) -> None:
        """Of the kinds that no other row can excuse."""
        if faults := [it for it in self.firsts.values() if it.kind in _FAULTS]:
            fault = min(faults, key=lambda it: (it.source, it.row))
            raise InputError(_about(fault, recipe, sources) + _FAULTS[fault.kind])

    def require_no_doubt(self, recipe: Recipe, sources: Sequence[Source]) -> None:
        for it in self.firsts.values():
            has_commas = recipe.columns[it.column].decimal_comma or self.first(
                "DECIMAL_COMMA", it.column
            )
            if it.kind == ("POINT_DOUBT" if has_commas else "COMMA_DOUBT"):
                raise InputError(_about(it, recipe, sources) + _DOUBTS[it.kind])
            if it.kind == "NOT_BINARY" and (word := self.first("WORD", it.column)):
                words = "yes or no" if word.text.lower() in ("yes", "no") else "true or false"
                raise InputError(f"{_about(it, recipe, sources)}, but in other rows {words}")

    def teach(self, recipe: Recipe) -> None:
        """Records what later files must be read by."""
        for it in self.firsts.values():
            if it.kind == "DECIMAL_COMMA":
                recipe.columns[it.column].decimal_comma = True

    def require_no_total(self, sources: Sequence[Source], is_complete: bool = True) -> None:
        totals = [(at, tally.total_row(is_complete)) for at, tally in enumerate(self.tallies)]
        # A last row with the mean of labels that are 0 or 1 would make the task a regression.
        totals += [
            (it.source, it.row)
            for it in self.firsts.values()
            if is_complete and it.kind == "NOT_BINARY"
            if LEAST_ROWS_TO_JUDGE_BY_VALUES < it.row + 1 == self.rows[it.source] == sum(self.rows)
        ]
        for at, row in totals:
            if row is not None:
                raise InputError(
                    f"{sources[at].place(row)} seems to be a total of the other "
                    "rows; remove it and any subtotals, or if it is data, move it among the others"
                )

    def warn(self, recipe: Recipe, sources: Sequence[Source], is_trained: bool) -> None:
        """The user of a trained model may expect a score for each line."""
        for it in self.firsts.values():
            if it.kind == "BRACKETS":
                warn(
                    f"{_about(it, recipe, sources)}, and key rule {recipe.key_rule} takes its "
                    "brackets as part of its first and last ids; a new model reads it as a list"
                )
        for source, count in zip(sources, self.blank_rows, strict=True):
            if count and is_trained:
                warn(f"lines of only empty fields were skipped in {source.title}: {count:,}")


def _about(finding: Finding, recipe: Recipe, sources: Sequence[Source]) -> str:
    column, value = (
        recipe.columns[finding.column],
        repr(finding.text) if finding.text else "missing",
    )
    place = sources[finding.source].place(finding.row)
    return f"the {column.role} {column.name!r} in {place} is {value}"
