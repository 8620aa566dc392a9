"""Reads libsvm's lines, `label [qid:N] index:value ...`, and libffm's, with `field:index:value`."""

import pyarrow as pa
import pyarrow.compute as pc

from ..._errors import InputError
from .._sources import Chunk, Source, batch_of
from ._text_files import TextFile

_NUMBER = r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?"
_ITEMS = {"libsvm": ("index:value", r"\d+:"), "libffm": ("field:index:value", r"\d+:\d+:")}
_START = r"^(?:(?P<label>[^ :]+) +)?(?:qid:(?P<qid>\d+) +)?"


def is_in_format(lines: list[str], name: str) -> bool:
    if not any(":" in line for line in lines):
        return False
    return bool(pc.all(_is_right(_tidied(pa.array(lines)), name)).as_py())


def open_sparse_text(file: TextFile) -> Source:
    """The label may be absent, as in a file to predict."""
    name = file.layout.format

    def parse(text: bytes, first_line: int) -> Chunk:
        lines = _tidied(pa.array(text.splitlines(), pa.binary()).cast(pa.string()))
        if (at := pc.index(_is_right(lines, name), False).as_py()) >= 0:
            raise InputError(
                f"line {first_line + at} is not {name}'s `label {_ITEMS[name][0]} ...`: "
                f"{lines[at].as_py().strip()[:200]!r}"
            )
        lines = lines.filter(pc.greater(pc.binary_length(lines), 1))
        items = pc.replace_substring_regex(lines, _START, "", max_replacements=1)
        return Chunk(batch_of([*pc.extract_regex(lines, _START).flatten(), items]))

    file.head()  # Refuses what is empty or is no text.
    return file.source(["label", "qid", "features"], parse)


def _tidied(lines: pa.Array) -> pa.Array:
    """Without comments or tabs, and with a space after each word."""
    lines = pc.list_element(pc.split_pattern(lines, "#", max_splits=1), 0)
    lines = pc.ascii_trim_whitespace(pc.replace_substring(lines, "\t", " "))
    return pc.binary_join_element_wise(lines, "", " ")


def _is_right(lines: pa.Array, name: str) -> pa.Array:
    grammar = rf"^ ?({_NUMBER} +)?(qid:\d+ +)?({_ITEMS[name][1]}{_NUMBER} +)*$"
    return pc.match_substring_regex(lines, grammar)
