"""Reads libsvm's lines, `label [qid:N] index:value ...`, and libffm's, with `field:index:value`."""

from collections.abc import Collection, Iterator
from functools import partial

import pyarrow as pa
import pyarrow.compute as pc

from ..._errors import InputError
from .._sources import Chunk, FileOptions, Parse, Share, batch_of
from ._text_files import LINES, Block, TextFile

NAMES = ["label", "qid", "features"]

_NUMBER = r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?"
_ITEMS = {"libsvm": ("index:value", r"\d+:"), "libffm": ("field:index:value", r"\d+:\d+:")}
_START = r"^(?:(?P<label>[^ :]+) +)?(?:qid:(?P<qid>\d+) +)?"


def is_in_format(lines: list[str], name: str) -> bool:
    if not any(":" in line for line in lines):
        return False
    return bool(pc.all(_is_right(_tidied(pa.array(lines)), name)).as_py())


class SparseTextFile:
    """The label may be absent, as in a file to predict."""

    def __init__(self, file: TextFile, name: str, options: FileOptions) -> None:
        self._file, self._name, self._start = file, name, file.head(options)[1]

    def parses(self, needed: Collection[int], share: Share) -> Iterator[Parse]:
        for block in self._file.blocks(LINES, self._start, 1, share):
            yield partial(self._parse, block)

    def _parse(self, block: Block) -> Chunk:
        block.require_text()
        lines = _tidied(pa.array(block.text.splitlines(), pa.binary()).cast(pa.string()))
        if (at := pc.index(_is_right(lines, self._name), False).as_py()) >= 0:
            raise InputError(
                f"line {block.first_line + at} is not {self._name}'s `label "
                f"{_ITEMS[self._name][0]} ...`: {lines[at].as_py().strip()[:200]!r}"
            )
        lines = lines.filter(pc.greater(pc.binary_length(lines), 1))
        items = pc.replace_substring_regex(lines, _START, "", max_replacements=1)
        return Chunk(batch_of([*pc.extract_regex(lines, _START).flatten(), items]))


def _tidied(lines: pa.Array) -> pa.Array:
    """Without comments or tabs, and with a space after each word."""
    lines = pc.list_element(pc.split_pattern(lines, "#", max_splits=1), 0)
    lines = pc.ascii_trim_whitespace(pc.replace_substring(lines, "\t", " "))
    return pc.binary_join_element_wise(lines, "", " ")


def _is_right(lines: pa.Array, name: str) -> pa.Array:
    grammar = rf"^ ?({_NUMBER} +)?(qid:\d+ +)?({_ITEMS[name][1]}{_NUMBER} +)*$"
    return pc.match_substring_regex(lines, grammar)
