"""Finds from a text file's first lines its separator and header, or that it has another format."""

import re
import shlex
from collections import Counter
from collections.abc import Iterable
from typing import NamedTuple

from ..._errors import InputError
from .._columns import Names, namespaces_in_order, shortened
from .._recipe import Recipe, folded
from .._sources import ONE_COLUMN, WHITESPACE, FileOptions
from ._foreign import other_format
from ._headers import by_its_rows, is_word
from ._syntax import Syntax, advice_on_comments
from ._text_files import HEAD_LINES

_SEPARATORS = ("\t", ",", ";", "|")
_SPACED_IDS = re.compile(r"[A-Za-z_]*\d+(\.\d+)?( +[A-Za-z_]*\d+(\.\d+)?)+")
ITEM_LINES_ADVICE = (
    "if each line is a user and its items, pass --format user-items, or if it is a basket, "
    "--format baskets"
)


class Row(NamedTuple):
    line: int  # From 0.
    fields: list[str]


def rows_in(head: bytes, syntax: Syntax) -> list[Row]:
    """The first ones that are not blank."""
    text = syntax.tidied(head)
    empty = len(text) - len(text.lstrip(b"\r\n"))  # Any number of comments may come first.
    rows = (
        Row(record.line, [field.strip() for field in record.fields])
        for record in syntax.dialect.records(text, empty + HEAD_LINES)
    )
    return [row for row in rows if any(row.fields)]


def find_separator(head: bytes, syntax: Syntax, options: FileOptions) -> str:
    def rows(sep: str) -> list[Row]:
        return rows_in(head, syntax.with_sep(sep))

    recipe, head = options.trained_on, syntax.without_comments(head)
    if not head.strip():
        raise InputError("its first lines are all comments")
    if recipe and recipe.sep and _suits(recipe, rows(recipe.sep)):
        return recipe.sep
    if advice := other_format(head, is_for_training=not recipe):
        raise InputError(advice)
    example = next(line for line in head.decode().splitlines() if line.strip())
    first_lines = ([folded(line.strip('" '))] for line in head.decode().splitlines()[:HEAD_LINES])
    if recipe and [column.namespace for column in recipe.features] in first_lines:
        return ONE_COLUMN  # Or else a bag's separator might be found.
    merits = {sep: _merit(rows(sep), sep, options) for sep in _SEPARATORS}
    if merits[best := max(merits, key=merits.__getitem__)]:
        return best
    if recipe or syntax.with_sep(",").dialect.frame(head, True).open_quote is not None:
        return (recipe and recipe.sep) or ","  # The reader will name an open quote.
    advice = _advice_on_separators(rows(WHITESPACE), options)
    raise InputError(f"found no separator in {example[:80]!r}; {advice}")


def _advice_on_separators(spaced: list[Row], options: FileOptions) -> str:
    lines = [" ".join(row.fields) for row in spaced if not row.fields[0].startswith("#")]
    for mark in ("::", "^", "~", "\x01"):
        if lines and all(mark in line for line in lines[-3:]):
            spelt = r"$'\001'" if mark == "\x01" else mark if mark == "::" else f"'{mark}'"
            return f"name it with --sep, as in --sep {spelt}"
    widths = {len(row.fields) for row in spaced[len(spaced) > 2 :] if row.fields[0][:1] != "#"}
    if spaced and not lines:
        return advice_on_comments(b"#")
    if max(widths, default=1) == 1:
        return "name it with --sep"
    advice = [f"if spaces separate its columns, pass --sep {WHITESPACE}"]
    if options.label and not options.pair:
        return advice[0]
    return "; ".join(
        advice * (len(widths) == 1) + [ITEM_LINES_ADVICE] * (max(widths) > 2 or len(widths) > 1)
    )


def require_one_separator(
    data: list[Row], names: list[str], sep: str, options: FileOptions
) -> None:
    """Raises if the separator that was found leaves several fields in what is to be one id."""
    columns = Names(names)
    suspects = set(map(columns.find, options.pair))
    if sep == "\t" and not options.pair and (options.label or "").isdecimal():
        suspects = set(map(columns.find, [options.label or "", *options.ids]))
        if options.learns_from_all:
            suspects |= set(range(len(names))) - set(map(columns.find, options.named))
    suspects -= {columns.find(bag.partition(":")[0]) for bag in options.bags}
    for at in sorted(at for at in suspects if at is not None):
        cells = [row.fields[at] for row in data if at < len(row.fields)]
        spaced = [cell for cell in cells if _SPACED_IDS.fullmatch(cell)]
        if 2 * len(spaced) <= len(cells):
            continue
        is_even = len({len(cell.split()) for cell in cells}) == 1
        if sep == "\t" and is_even:
            advice = f"if spaces separate columns too, pass --sep {WHITESPACE}"
        elif options.pair:
            advice = (
                "if they are a user's items, and there is no other column, pass --format user-items"
            )
        else:
            advice = f"if they are a list, pass --bags {shlex.quote(f'{names[at]}: ')}"
        raise InputError(
            f"its column {names[at]!r} has cells such as {spaced[0][:80]!r}; {advice}, and if each "
            f"is one id, --sep {'tab' if sep == chr(9) else shlex.quote(sep)}"
        )


def first_row(rows: list[Row], sep: str, options: FileOptions) -> Row:
    """Below any title: that with a name that we look for, or else with several filled fields."""
    filled = [row for row in rows if sum(map(bool, row.fields)) > 1]
    if (name := _sought(options)) and options.header is not False:
        named = [row for row in filled if name in map(folded, row.fields)]
        if not named and options.pair:  # A catalog has no user.
            named = [row for row in filled if folded(options.pair[-1]) in map(folded, row.fields)]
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
        alike = [r for r in alike if (cell := r.fields[names.index(label)]) and not is_word(cell)]
    elif len(alike) == 1 and len(names) == 2:
        return  # As likely a title with a comma.
    if alike:
        raise InputError(
            f"line {alike[0].line + 1} seems to be a row, but the header is in line "
            f"{header.line + 1}; move the header to the top"
        )


def is_header(rows: list[list[str]], names: list[str] | None, options: FileOptions) -> bool:
    """A label given by name needs a header. One given by number must be a label from the start."""
    first = rows[0]
    if options.header is not None:
        return options.header
    if names:
        return are_names(first, names) or (not options.names and options.remembered.has_header)
    if recipe := options.trained_on:
        if recipe.has_names or _has_words_for_numbers(first, recipe):
            return True
        if options.knows is None or len(rows) == 1 or options.knows(first):
            return False
        return _has_a_header_above_ids(rows, range(len(first)))
    numbered, label = [name for name in first if name], options.label or ""
    if len(numbered) > 2 and numbered == [str(i) for i in range(len(numbered))]:
        raise InputError(
            "the first row could be data or column numbers; pass --header or --no-header"
        )
    if not label.isdecimal() or int(label) >= len(first):
        return not label.isdecimal()
    return _has_a_header_above_pairs(rows, options) if options.pair else is_word(first[int(label)])


def _has_a_header_above_pairs(rows: list[list[str]], options: FileOptions) -> bool:
    """For a user and an item that are given by number. Unlike a label, an id may be any word."""
    first = rows[0]
    if not all(map(str.isdecimal, options.named)):
        return True
    numbers = [first[at] for at in map(int, options.numbers) if at < len(first) and first[at]]
    if numbers:
        return all(map(is_word, numbers))
    return _has_a_header_above_ids(rows, map(int, options.pair))


def _has_a_header_above_ids(rows: list[list[str]], ids: Iterable[int]) -> bool:
    """Raises if it cannot be told. A rating or a time beside the ids' columns can tell too."""
    for columns in (ids, range(len(first := rows[0]))):
        if (verdict := by_its_rows(rows, columns)) is not None:
            return verdict
    raise InputError(
        f"its first row, {shortened(first, 5)}, could be data or a header; pass --header or "
        "--no-header"
    )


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
        sought = {name, *map(folded, options.pair)}  # A catalog has only one of the pair.
        has_label = is_named = any(sought & set(map(folded, fields)) for fields in split)
    else:
        at = int(label) if (label := options.label or "").isdecimal() else -1
        has_label = any(0 <= at < len(x) and not is_word(x[at]) for x in split[-3:])
        is_named = False
    if not split or (2 * len(split) < len(rows) and not is_named):
        return ()
    [(width, count)] = Counter(map(len, split)).most_common(1)
    is_a_bags = any(bag.endswith(f":{sep}") for bag in options.bags)
    return has_label, count / len(rows), sep == "\t", not is_a_bags, width


def _has_words_for_numbers(first: list[str], recipe: Recipe) -> bool:
    numbers = {column.namespace for column in recipe.with_role("label", "number", "weight")}
    spaces = namespaces_in_order(recipe, len(first))
    cells = [cell for cell, space in zip(first, spaces, strict=False) if space in numbers]
    return bool(cells) and all(map(is_word, cells))
