"""Finds a delimited text's separator from its first lines."""

import re
import shlex
from collections import Counter

from ..._errors import InputError
from .._columns import Names, namespaces_in_order
from .._recipe import Recipe, folded
from .._sources import ONE_COLUMN, WHITESPACE, FileOptions
from ._foreign import other_format
from ._headers import Row, is_word, rows_in, sought_name
from ._text_files import HEAD_LINES, TextFile, comment_advice

USUAL_SEPARATORS = "\t,;|"
ITEM_LINES_ADVICE = (
    "if each line is a user and its items, pass --format user-items, or if it is a basket, "
    "--format baskets"
)

_SPELLINGS = {"\t": "tab", " ": WHITESPACE, "\x01": r"$'\001'"}
_SPACED_IDS = re.compile(r"[A-Za-z_]*\d+(\.\d+)?( +[A-Za-z_]*\d+(\.\d+)?)+")


def as_option(sep: str) -> str:
    """Returns what a user types in a shell to name that separator."""
    return f"--sep {_SPELLINGS.get(sep) or shlex.quote(sep)}"


def find_separator(head: bytes, file: TextFile) -> str:
    options, recipe, text = file.options, file.options.trained_on, file.without_comments(head)
    if not text.strip():
        raise InputError("its first lines are all comments")
    if recipe and recipe.sep and _suits(recipe, rows_in(head, file.dialect(recipe.sep))):
        return recipe.sep
    if advice := other_format(text, is_for_training=not recipe):
        raise InputError(advice)
    lines = [line for line in text.decode().splitlines() if line.strip()][:HEAD_LINES]
    as_headers = ([folded(line.strip('" '))] for line in lines)
    if recipe and [column.namespace for column in recipe.features] in as_headers:
        return ONE_COLUMN  # Or else a bag's separator might be found.
    merits = {it: _merit(rows_in(head, file.dialect(it)), it, options) for it in USUAL_SEPARATORS}
    if merits[best := max(merits, key=merits.__getitem__)]:
        return best
    if recipe or file.dialect(",").frame(head, True).open_quote is not None:
        return (recipe and recipe.sep) or ","  # The reader will name an open quote.
    advice = _advice_on([line for line in lines if line[0] != "#"], options)
    raise InputError(f"found no separator in {''.join(lines[:1])[:80]!r}; {advice}")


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
        if sep == "\t" and len({len(cell.split()) for cell in cells}) == 1:
            advice = f"if spaces separate columns too, pass --sep {WHITESPACE}"
        elif options.pair:
            advice = "if they are a user's items, and all that it has, pass --format user-items"
        else:
            advice = f"if they are a list, pass --bags {shlex.quote(f'{names[at]}: ')}"
        raise InputError(
            f"its column {names[at]!r} has cells such as {spaced[0][:80]!r}; {advice}, and if each "
            f"is one id, {as_option(sep)}"
        )


def _suits(recipe: Recipe, rows: list[Row]) -> bool:
    if recipe.layout.has_header and not recipe.layout.names:
        return any(len(row.fields) > 1 and row.has(recipe.features[0].name) for row in rows)
    width = len(rows[-1].fields) if rows else 0
    return width > 1 and bool(namespaces_in_order(recipe, width))


def _merit(rows: list[Row], sep: str, options: FileOptions) -> tuple[float, ...]:
    """Empty if it is no separator of those rows."""
    split, name = [row for row in rows if len(row.fields) > 1], sought_name(options)
    if name:  # A catalog has only one of the pair.
        has_label = any(row.has(it) for row in split for it in {name, *options.pair})
    else:
        at = int(label) if (label := options.label or "").isdecimal() else -1
        has_label = any(0 <= at < len(row) and not is_word(row[at]) for _, row in split[-3:])
    if not split or (2 * len(split) < len(rows) and not (name and has_label)):
        return ()
    [(width, count)] = Counter(len(row.fields) for row in split).most_common(1)
    is_a_bags = any(bag.endswith(f":{sep}") for bag in options.bags)
    return has_label, count / len(rows), sep == "\t", not is_a_bags, width


def _advice_on(lines: list[str], options: FileOptions) -> str:
    """For lines that have none of the usual separators, and do not start with #."""
    if not lines:
        return comment_advice(b"#")
    for mark in ("::", "^", "~", "\x01"):
        if all(mark in line for line in lines[-3:]):
            return f"name it with --sep, as in {as_option(mark)}"
    advice = f"name it with --sep, or if spaces separate its columns, pass --sep {WHITESPACE}"
    return advice if options.label and not options.pair else f"{advice}; {ITEM_LINES_ADVICE}"
