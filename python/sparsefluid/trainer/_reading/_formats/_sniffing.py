"""Finds from a text file's first lines its separator and header, or that it has another format."""

import math
import re
from collections import Counter
from collections.abc import Callable
from typing import NamedTuple

from sparsefluid._runtime._data import Dialect, parse_number

from ..._errors import InputError
from .._columns import namespaces_in_order
from .._recipe import Recipe, folded
from .._sources import ONE_COLUMN, FileOptions
from ._sparse_text import is_in_format
from ._text_files import HEAD_LINES

_SEPARATORS = ("\t", ",", ";", "|")
_VOWPAL_WABBIT = re.compile(r"[-+]?[\d.]+( [^\s|,;]+){0,3} '?\w*\|(\w\S* | \S+ +[^\s|])")
_NAMED_SLOTS = re.compile(r"[a-z_]+:\S+( +\w+:\S+)+")


class Row(NamedTuple):
    offset: int
    line: int  # From 0.
    fields: list[str]


def rows_in(head: bytes, dialect: Dialect) -> list[Row]:
    """The first ones that are not blank."""
    rows = (
        Row(record.offset, record.line, [field.strip() for field in record.fields])
        for record in dialect.records(head, HEAD_LINES)
    )
    return [row for row in rows if any(row.fields)]


def other_format(head: bytes, has_separator: bool = False) -> str | None:
    """What to tell one who gave this as delimited text, if it is not."""
    lines = [line.strip() for line in head.decode().split("\n", 20)[:20]]
    lines = [line for line in lines if line and line[0] != "#"] or [""]
    if all(line.startswith('{"') and line.endswith("}") for line in lines):
        return "it seems to be JSON lines; pass --format jsonl"
    if all(map(_VOWPAL_WABBIT.match, lines)):
        return "it seems to be Vowpal Wabbit's text, which cannot be read; give a table or libsvm"
    for name in ("libffm", "libsvm"):
        if any(" " in line or "\t" in line for line in lines) and is_in_format(lines, name):
            return f"it seems to be {name}; pass --format {name}"
    if not has_separator and all(_NAMED_SLOTS.fullmatch(x) or _has_counted_slots(x) for x in lines):
        return "it seems to be Paddle's slot text, which cannot be read; give a table with bags"
    return None


def find_separator(head: bytes, dialect: Callable[[str], Dialect], options: FileOptions) -> str:
    recipe = options.trained_on
    if recipe and recipe.sep and _suits(recipe, rows_in(head, dialect(recipe.sep))):
        return recipe.sep
    if advice := other_format(head):
        raise InputError(advice)
    example = next(line for line in head.decode().splitlines() if line.strip())
    first_lines = ([folded(line.strip('" '))] for line in head.decode().splitlines()[:HEAD_LINES])
    if recipe and [column.namespace for column in recipe.features] in first_lines:
        return ONE_COLUMN  # Or else a bag's separator might be found.
    merits = {sep: _merit(rows_in(head, dialect(sep)), sep, options) for sep in _SEPARATORS}
    if merits[best := max(merits, key=merits.__getitem__)]:
        return best
    if recipe or dialect(",").frame(head, True).open_quote is not None:
        return (recipe and recipe.sep) or ","  # The reader will name an open quote.
    raise InputError(f"found no separator in {example[:80]!r}; name it with --sep, as in --sep ::")


def first_row(rows: list[Row], sep: str, options: FileOptions) -> Row:
    """Below any title: that with a name that we look for, or else with several filled fields."""
    filled = [row for row in rows if sum(map(bool, row.fields)) > 1]
    if (name := _sought(options)) and options.header is not False:
        named = [row for row in filled if name in map(folded, row.fields)]
        if not named and options.trained_on and len(options.trained_on.features) == 1:
            named = [row for row in rows if name in map(folded, row.fields)]
        filled = named or filled
    if options.trained_on:
        filled += rows  # Its files may have one column.
    if not filled:
        raise InputError(f"none of the first lines has a label and an id separated by {sep!r}")
    return filled[0]


def require_only_titles(above: list[Row], header: Row, options: FileOptions) -> None:
    """A header ends up among the rows when a file is sorted, or is joined to one without it."""
    recipe, names = options.trained_on, list(map(folded, header.fields))
    label = folded((recipe.labels or recipe.features)[0].name if recipe else options.label or "")
    alike = [r for r in above if len(r.fields) == len(names) and sum(map(bool, r.fields)) > 1]
    if label in names:
        alike = [r for r in alike if (cell := r.fields[names.index(label)]) and not _is_word(cell)]
    elif len(alike) == 1 and len(names) == 2:
        return  # As likely a title with a comma.
    if alike:
        raise InputError(
            f"line {alike[0].line + 1} seems to be a row, but the header is in line "
            f"{header.line + 1}; move the header to the top"
        )


def is_header(first: list[str], names: list[str] | None, options: FileOptions) -> bool:
    """A label given by name needs a header. One given by number must be a label from the start."""
    if options.header is not None:
        return options.header
    if names:
        return are_names(first, names) or (not options.names and options.remembered.has_header)
    if recipe := options.trained_on:
        return recipe.has_names or _has_words_for_numbers(first, recipe)
    numbered, label = [name for name in first if name], options.label or ""
    if len(numbered) > 2 and numbered == [str(i) for i in range(len(numbered))]:
        raise InputError(
            "the first row could be data or column numbers; pass --header or --no-header"
        )
    if not label.isdecimal() or int(label) >= len(first):
        return not label.isdecimal()
    return _is_word(first[int(label)])


def are_names(fields: list[str], names: list[str]) -> bool:
    """Whether most are."""
    known = set(map(folded, names))
    is_known = [folded(field) in known for field in fields if field]
    return 2 * sum(is_known) > len(is_known)


def _sought(options: FileOptions) -> str | None:
    recipe = options.trained_on
    name = folded(recipe.features[0].name if recipe else options.label or "")
    return None if not name or name.isdecimal() else name


def _suits(recipe: Recipe, rows: list[Row]) -> bool:
    if recipe.layout.has_header and not recipe.layout.names:
        name = folded(recipe.features[0].name)
        return any(len(row.fields) > 1 and name in map(folded, row.fields) for row in rows)
    width = len(rows[-1].fields) if rows else 0
    return width > 1 and bool(namespaces_in_order(recipe, width))


def _merit(rows: list[Row], sep: str, options: FileOptions) -> tuple[float, ...]:
    """Empty if it is no separator of those rows."""
    split = [row.fields for row in rows if len(row.fields) > 1]
    if name := _sought(options):
        has_label = is_named = any(name in map(folded, fields) for fields in split)
    else:
        at = int(label) if (label := options.label or "").isdecimal() else -1
        has_label = any(0 <= at < len(x) and not _is_word(x[at]) for x in split[-3:])
        is_named = False
    if not split or (2 * len(split) < len(rows) and not is_named):
        return ()
    [(width, count)] = Counter(map(len, split)).most_common(1)
    is_a_bags = any(bag.endswith(f":{sep}") for bag in options.bags)
    return has_label, count / len(rows), sep == "\t", not is_a_bags, width


def _is_word(cell: str) -> bool:
    return cell.lower() not in ("yes", "no") and math.isinf(parse_number(cell))


def _has_words_for_numbers(first: list[str], recipe: Recipe) -> bool:
    numbers = {column.namespace for column in recipe.with_role("label", "number", "weight")}
    spaces = namespaces_in_order(recipe, len(first))
    cells = [cell for cell, space in zip(first, spaces, strict=False) if space in numbers]
    return bool(cells) and all(map(_is_word, cells))


def _has_counted_slots(line: str) -> bool:
    """Each slot is a count, and then so many values."""
    words, at = line.split(" "), 0
    while at < len(words) and re.fullmatch(r"[1-9]\d{0,5}", words[at]):
        at += 1 + int(words[at])
    return at == len(words) > 3 and not re.search(r"[^-+\d. e]", line)
