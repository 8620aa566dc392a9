"""Finds a delimited text's first row below any title, and tells whether it is a header."""

import math
import re
from collections.abc import Iterable, Sequence
from itertools import chain, dropwhile
from typing import NamedTuple

from sparsefluid._runtime._data import Dialect, Record, parse_number

from ..._errors import InputError
from .._columns import namespaces_in_order, shortened
from .._recipe import Recipe, folded
from .._sources import FileOptions
from ._text_files import HEAD_LINES

_NOUNS = (
    "user|item|customer|product|movie|song|track|artist|book|article|order|basket|session|visitor|"
    "source|target|src|dst"
)
_COMMON_NAME = re.compile(rf"(# ?)?(({_NOUNS})s?([ _.-]?(ids?|idx|name))?|[a-z]+[ _.-]id|[ui]?id)")
_NUMBERED_ITEM = re.compile(r"(item|product)[ _]?0*(\d+)")


class Row(NamedTuple):
    record: Record
    fields: list[str]  # Without the white space around them.

    @property
    def filled(self) -> list[str]:
        return list(filter(None, self.fields))

    def has(self, name: str) -> bool:
        return folded(name) in map(folded, self.fields)

    def is_mostly(self, names: list[str]) -> bool:
        known = set(map(folded, names))
        return 2 * sum(folded(cell) in known for cell in self.filled) > len(self.filled)


def rows_in(head: bytes, dialect: Dialect, most: int = HEAD_LINES) -> list[Row]:
    """Returns the first rows that are not blank."""
    rows = (Row(it, list(map(str.strip, it.fields))) for it in dialect.records(head, most))
    return [row for row in rows if any(row.fields)]


def is_word(cell: str) -> bool:
    """Whether it is neither a number, a truth value nor missing."""
    return cell.lower() not in ("yes", "no") and math.isinf(parse_number(cell))


def sought_name(options: FileOptions) -> str | None:
    """Returns a name that the header must have, unless columns go by number."""
    recipe = options.trained_on
    name = folded(recipe.features[0].name if recipe else options.label or "")
    return None if not name or name.isdecimal() else name


def first_row(rows: list[Row], options: FileOptions) -> Row | None:
    """Returns the first with a name that is sought, or else with several filled fields."""
    recipe, filled = options.trained_on, [row for row in rows if len(row.filled) > 1]
    named: list[Row] = []
    if (name := sought_name(options)) and options.header is not False:
        # A catalog has no user.
        named = [row for it in (name, *options.pair[-1:]) for row in filled if row.has(it)]
        named += [row for row in rows if recipe and len(recipe.features) == 1 and row.has(name)]
    return next(chain(named, filled, rows if recipe else ()), None)  # A model may have one column.


def require_only_titles(above: list[Row], header: Row, options: FileOptions) -> None:
    """A header ends up among the rows when a file is sorted, or is joined to one without it."""
    recipe, names = options.trained_on, list(map(folded, header.fields))
    label = folded((recipe.labels or recipe.features)[0].name if recipe else options.label or "")
    alike = [row for row in above if len(row.fields) == len(names) and len(row.filled) > 1]
    if label in names:
        alike = [r for r in alike if (cell := r.fields[names.index(label)]) and not is_word(cell)]
    elif len(alike) == 1 and len(names) == 2:
        return  # As likely a title with a comma.
    if alike:
        raise InputError(
            f"line {alike[0].record.line + 1} seems to be a row, but the header is in line "
            f"{header.record.line + 1}; move the header to the top"
        )


def header_and_names(rows: list[Row], options: FileOptions) -> tuple[bool, list[str] | None]:
    """Returns whether the first row is a header, and the given or remembered names that apply."""
    if not (names := options.names or options.remembered.names):
        return _is_header(rows, options) if options.header is None else options.header, None
    features = set(map(folded, options.named)) - set(map(folded, names))
    if any(map(rows[0].has, options.pair)) and features & set(map(folded, rows[0].fields)):
        return True, None  # The file is a catalog, and the names are the log's.
    if options.header is not None:
        return options.header, names
    return rows[0].is_mostly(names) or (not options.names and options.remembered.has_header), names


def _is_header(rows: list[Row], options: FileOptions) -> bool:
    """A label given by name needs a header. One given by number must be a label from the start."""
    first, label = rows[0].fields, options.label or ""
    if recipe := options.trained_on:
        if recipe.has_names or _has_words_for_numbers(first, recipe):
            return True
        if options.knows is None or len(rows) == 1 or options.knows(first):
            return False
        return _is_above_ids(rows, ())
    if len(filled := rows[0].filled) > 2 and filled == list(map(str, range(len(filled)))):
        raise InputError(
            "the first row could be data or column numbers; pass --header or --no-header"
        )
    if not label.isdecimal() or int(label) >= len(first):
        return not label.isdecimal()
    if not options.pair:
        return is_word(first[int(label)])
    # Unlike a label, a user may be any word, so a column of numbers tells better.
    if not all(map(str.isdecimal, options.named)):
        return True
    numbers = [first[at] for at in map(int, options.numbers) if at < len(first) and first[at]]
    return all(map(is_word, numbers)) if numbers else _is_above_ids(rows, map(int, options.pair))


def names_a_list(cells: Sequence[str], below: Iterable[str]) -> bool:
    """Whether a line is such as `user_id items`, or `Item 1,Item 2` above other kinds of id."""
    names = list(map(folded, cells))
    numbered = list(dropwhile(_COMMON_NAME.fullmatch, names))
    if not numbered:
        return any(re.search("user|item|product|id$", name) for name in names)
    numbers = [(it := _NUMBERED_ITEM.fullmatch(name)) and int(it[2]) for name in numbered]
    is_in_order = numbers == list(range(1, len(numbers) + 1))
    return is_in_order and not any(_NUMBERED_ITEM.fullmatch(folded(cell)) for cell in below)


def _has_words_for_numbers(first: list[str], recipe: Recipe) -> bool:
    numbers = {column.namespace for column in recipe.with_role("label", "number", "weight")}
    spaces = namespaces_in_order(recipe, len(first))
    cells = [cell for cell, space in zip(first, spaces, strict=False) if space in numbers]
    return bool(cells) and all(map(is_word, cells))


def _is_above_ids(rows: list[Row], ids: Iterable[int]) -> bool:
    """Judges by those columns, or else by all: a rating or a time can tell too."""
    first = rows[0].fields
    later = [row.fields for row in rows if len(row.fields) >= len(first) and row.fields != first]
    for columns in (ids, range(len(first))):
        own = {at: first[at] for at in columns if at < len(first) and first[at]}
        if own and all(_COMMON_NAME.fullmatch(folded(cell)) for cell in own.values()):
            return True
        verdicts = {_is_a_name(own[at], [row[at] for row in later if row[at]]) for at in own}
        if len(verdicts - {None}) == 1:
            return True in verdicts
    raise InputError(
        f"its first row, {shortened(first, 5)}, could be data or a header; pass --header or "
        "--no-header"
    )


def _is_a_name(cell: str, below: list[str]) -> bool | None:
    if cell in below:
        return False
    has_digits = [bool(re.search(r"\d", it)) for it in below]
    if not is_word(cell):
        return None if below and not any(has_digits) else False
    if len(below) > 1 and not any(map(is_word, below)):
        return True
    if not below or not all(has_digits):
        return None
    if re.search(r"\d", cell):
        return False
    # A hash may have no digit by chance, but then it is as long as the others.
    return None if any(len(it) == len(cell) > 5 for it in below) else True
