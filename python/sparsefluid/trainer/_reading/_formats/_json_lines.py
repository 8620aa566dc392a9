"""Reads JSON records. Each value is kept as its text, so that no id passes through a float."""

import json
import math
import re
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pyarrow as pa

from sparsefluid._runtime._data import JsonRows, unpacked_text

from ..._errors import InputError, warn
from .._columns import folded_names_in, misspelt, shortened
from .._recipe import Recipe, folded
from .._sources import Chunk, FileOptions, Source, batch_of
from .._text import is_list
from ._containers import Content
from ._foreign import ABOUT_A_MAPPING, ABOUT_PYTHONS_DICTS, NESTED_START
from ._text_files import TextFile, comment_advice, contains, require_text

_LARGEST_ARRAY = 256 << 20  # Python's objects take about ten times the bytes of their text.
_BARE_CR = re.compile(rb"\r(?!\n)")
_STRING = re.compile(rb'("[^"\\\n]*(?:\\.[^"\\\n]*)*"?)')


def open_json(file: TextFile) -> Source:
    """Its columns are the fields of its first lines, and those that are expected of it."""
    options, layout = file.options, file.layout

    def start_of(lines: int) -> bytes:
        return _tidied(file.start(lines)[0], file).lstrip()

    is_nested = NESTED_START.match(start := start_of(lines=0))
    if is_nested and not start_of(lines=1).partition(b"\n")[0].rstrip().endswith(b"}"):
        raise InputError(ABOUT_A_MAPPING)
    if start.startswith(b"["):
        head = _lines_of_array(file)
        content = Content.in_memory(file.title, head)
        file = TextFile(content, "jsonl", replace(options, encoding="utf-8"))
    else:
        head = _tidied(file.head(), file)
    fields = _parsed(head).other_names
    if is_nested and _is_a_mapping(head, fields, options):
        raise InputError(ABOUT_A_MAPPING)
    own = set(map(folded, fields))
    others = {folded(name): name for name in (*options.expected, *(options.names or ()))}
    if not (names := fields + [name for key, name in others.items() if key not in own]):
        raise InputError("its first lines have no fields")
    if options.trained_on:
        _check_fields(fields, file.title, options.trained_on, options)

    def parse(text: bytes, first_line: int) -> Chunk:
        text = _tidied(text, file)
        rows = _parsed(text, names, first_line)
        if options.learns_from_all:
            _require_no_late_field(rows.other_names, names, text, first_line)
        return Chunk(batch_of([_column(rows, at) for at in range(len(names))]))

    return replace(file.source(names, parse), layout=layout)


def _tidied(text: bytes, file: TextFile) -> bytes:
    """Empties the comments, and ends each line with an LF, as the parser requires."""
    return file.without_comments(_BARE_CR.sub(b"\n", text) if b"\r" in text else text)


def _require_no_late_field(
    others: list[str], names: list[str], text: bytes, first_line: int
) -> None:
    # A null in place of an object, whose fields are columns, hides nothing.
    if late := [it for it in others if not any(name.startswith(f"{it}.") for name in names)]:
        lines = enumerate(text.split(b"\n"), first_line)
        line = next(number for number, it in lines if late[0] in _parsed(it).other_names)
        raise InputError(
            f"line {line} has the field {late[0]!r}, which the first lines lack; to read "
            f"{shortened(late, 10)}, list them in --names, and to leave them out, in --ignore too"
        )


def _check_fields(fields: list[str], title: str, recipe: Recipe, options: FileOptions) -> None:
    """JSON often leaves out a missing value, but a new field beside the gap may be that one."""
    own = set(map(folded, [*fields, *(options.names or ())]))
    features = [column for column in recipe.features if column.side not in ("user", "item")]
    absent = [column for column in features if folded(column.name) not in own]
    known = {column.namespace for column in recipe.columns}
    others = [name for name in fields if folded(name) not in known]
    needed = [column.name for column in absent if not column.side]
    pair = misspelt([column.name for column in absent], others)
    others = [name for name in others if folded(name) not in folded_names_in(options.kept)]
    if pair or (needed and others):
        lacking, found = ([pair[0]], [pair[1]]) if pair else (needed, others)
        raise InputError(
            f"its first lines lack the model's {shortened(lacking)}, but have {shortened(found)}; "
            "rename those, or list what is missing on purpose in --names"
        )
    if needed:
        warn(f"the first lines of {title} lack {needed}, so those are missing there")


def _is_a_mapping(head: bytes, names: list[str], options: FileOptions) -> bool:
    """Whether its keys are ids: none is a column that is sought, and no two lines share one."""
    first_line, _, rest = head.strip().partition(b"\n")
    if options.label in names and not rest:  # As in {column: [value, ...]}.
        return is_list(_column(_parsed(first_line, [options.label]), 0).type)
    sought = {folded(name) for name in (*options.expected, *options.named, options.label or "")}
    if any(folded(name) in sought and not name.isdecimal() for name in names):
        return False
    return set(_parsed(first_line).other_names).isdisjoint(_parsed(rest).other_names)


def _lines_of_array(file: TextFile) -> bytes:
    """Returns the array's records as JSON lines, whose numbers are their digits in quotes."""
    text, is_all = file.start(math.inf, _LARGEST_ARRAY)
    if not is_all:
        raise InputError(
            f"it is a JSON array beyond the limit of {_LARGEST_ARRAY >> 20} MiB; write a record on "
            "each line, as jq -c '.[]' does"
        )
    require_text(text, 1)
    try:
        records = json.loads(file.without_comments(text), parse_int=str, parse_float=str)
    except json.JSONDecodeError as error:
        advice = comment_advice(text.split(b"\n")[error.lineno - 1])
        raise _bad_line(error.lineno, f"is not JSON, at column {error.colno}", advice) from None
    except RecursionError:
        raise InputError("its arrays or objects nest too deeply") from None
    if not records:
        raise InputError("its array is empty")
    for at, record in enumerate(records):
        if not isinstance(record, dict):
            raise InputError(f"entry {at + 1} of its array is not a JSON object")
    return b"\n".join(map(str.encode, map(json.JSONEncoder(ensure_ascii=False).encode, records)))


def _parsed(text: bytes, names: Sequence[str] = (), first_line: int = 1) -> JsonRows:
    rows = JsonRows(_without_pythons_constants(text), names)
    if rows.error:
        line = text.split(b"\n", rows.error_line + 1)[rows.error_line]
        advice = ABOUT_PYTHONS_DICTS if line.startswith(b"{'") else comment_advice(line)
        advice = "write one whole object on each line" if line.strip() in (b"{", b"[") else advice
        raise _bad_line(first_line + rows.error_line, rows.error, advice)
    return rows


def _bad_line(number: int, fault: str, advice: str) -> InputError:
    return InputError(f"line {number} {fault}{f'; {advice}' * bool(advice)}")


def _without_pythons_constants(text: bytes) -> bytes:
    """Python writes NaN for a missing number, and Infinity, though JSON has neither."""
    if not (contains(text, b"NaN") or contains(text, b"Infinity")):
        return text
    parts = _STRING.split(text)
    bare = b'"'.join(parts[::2]).replace(b"NaN", b"null").split(b'"')
    if b"Infinity" in text:
        bare = [re.sub(rb"(-?)Infinity", rb'"\1inf"', part) for part in bare]
    parts[::2] = bare
    return b"".join(parts)


def _column(rows: JsonRows, at: int) -> pa.Array:
    has_arrays, row_offsets, text_offsets, text = rows.take_column(at)
    texts = unpacked_text(text_offsets if has_arrays else np.take(text_offsets, row_offsets), text)
    return pa.LargeListArray.from_arrays(row_offsets, texts) if has_arrays else texts
