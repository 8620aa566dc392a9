"""Tells a header from a row of ids, where no label or number says which it is."""

import math
import re
from collections.abc import Iterable, Sequence
from itertools import dropwhile

from sparsefluid._runtime._data import parse_number

from .._recipe import folded

_NOUNS = (
    "user|item|customer|product|movie|song|track|artist|book|article|order|basket|session|visitor|"
    "source|target|src|dst"
)
_COMMON_NAME = re.compile(rf"(# ?)?(({_NOUNS})s?([ _.-]?(ids?|idx|name))?|[a-z]+[ _.-]id|[ui]?id)")
_NUMBERED_ITEM = re.compile(r"(item|product)[ _]?0*(\d+)")


def is_word(cell: str) -> bool:
    """Whether it is neither a number, a truth value nor missing."""
    return cell.lower() not in ("yes", "no") and math.isinf(parse_number(cell))


def names_a_list(cells: Sequence[str], below: Iterable[str]) -> bool:
    """Whether a line is such as `user_id items`, or `Item 1,Item 2` above other kinds of id."""
    names = list(map(folded, cells))
    numbered = list(dropwhile(_COMMON_NAME.fullmatch, names))
    if not numbered:
        return any(re.search("user|item|product|id$", name) for name in names)
    numbers = [(it := _NUMBERED_ITEM.fullmatch(name)) and int(it[2]) for name in numbered]
    is_in_order = numbers == list(range(1, len(numbers) + 1))
    return is_in_order and not any(_NUMBERED_ITEM.fullmatch(folded(cell)) for cell in below)


def by_its_rows(rows: Sequence[list[str]], columns: Iterable[int]) -> bool | None:
    """Whether the first of the rows is a header, by those columns of ids. None if none tells."""
    first, later = rows[0], [row for row in rows[1:] if len(row) >= len(rows[0]) and row != rows[0]]
    own = {at: first[at] for at in columns if at < len(first) and first[at]}
    if own and all(_COMMON_NAME.fullmatch(folded(cell)) for cell in own.values()):
        return True
    verdicts = {_is_a_name(cell, [row[at] for row in later if row[at]]) for at, cell in own.items()}
    verdicts.discard(None)
    return verdicts.pop() if len(verdicts) == 1 else None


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
