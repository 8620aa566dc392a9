"""Names the formats that are not delimited text, so that a message can say what to do instead."""

import re

from ..._errors import InputError
from ._sparse_text import is_in_format

NESTED_START = re.compile(rb'\s*\{\s*"[^"]*"\s*:\s*[\[{]')
ABOUT_A_MAPPING = (
    "it is a JSON mapping, such as {user: {item: rating}}, and not records; write an object for "
    'each row, such as {"user": "ann", "item": "tea", "rating": 5}, on a line each or in an array'
)
ABOUT_PYTHONS_DICTS = "it seems to be Python's dicts, which cannot be read; use json.dumps for each"

_BY_SUFFIX = {
    ".7z": "a 7-Zip archive",
    ".rar": "a RAR archive",
    ".avro": "Avro",
    ".orc": "ORC",
    **dict.fromkeys((".npy", ".npz"), "a file of NumPy's or SciPy's"),
    **dict.fromkeys((".pkl", ".pickle"), "a pickle"),
    **dict.fromkeys((".h5", ".hdf5"), "HDF5"),
    **dict.fromkeys((".sqlite", ".sqlite3", ".duckdb"), "a database"),
    **dict.fromkeys((".rds", ".rda", ".rdata"), "a file of R's"),
    **dict.fromkeys((".tfrecord", ".tfrecords"), "TFRecord"),
    ".mat": "a file of MATLAB's",
}
_MATRIX_MARKET = re.compile(rb"\s*%%?MatrixMarket", re.IGNORECASE)
_ARFF = re.compile(rb"(?:[ \t]*(?:%[^\n]*)?\r?\n)*[ \t]*@relation\s", re.IGNORECASE)
_VOWPAL_WABBIT = re.compile(r"[-+]?[\d.]+( [^\s|,;]+){0,3} '?\w*\|(\w\S* | \S+ +[^\s|])")
_NAMED_SLOTS = re.compile(r"[a-z_]+:\S+( +\w+:\S+)+")
_SLOT_TEXT = (
    "it seems to be Paddle's slot text, which cannot be read; give a table with a column for each "
    "slot, and name those with several ids in --bags"
)
_LEAST_FEATURE_SIGN = 10_000


def require_known_suffix(suffix: str) -> None:
    if name := _BY_SUFFIX.get(suffix):
        raise InputError(f"it is {name}, which cannot be read; save its table as Parquet or CSV")


def require_no_signature(head: bytes) -> None:
    """No option helps with these, since parts of their preambles would be taken for rows."""
    if _MATRIX_MARKET.match(head):
        raise InputError(
            "it is Matrix Market, which cannot be read; load it with scipy.io.mmread, and save its "
            "row, col and data as a table"
        )
    if _ARFF.match(head):
        raise InputError(
            "it is ARFF, which cannot be read; save the lines below @data as a CSV file, under a "
            "header with the attributes' names"
        )


def other_format(head: bytes, is_for_training: bool, has_separator: bool = False) -> str | None:
    """Returns what to tell one who gave this as delimited text, if it is not."""
    lines = [line.strip() for line in head.decode().split("\n", 20)[:20]]
    lines = [line for line in lines if line and line[0] != "#"] or [""]
    if is_for_training and NESTED_START.match(head) and (len(lines) == 1 or lines[0][-1] != "}"):
        return ABOUT_A_MAPPING
    if all(line.startswith('{"') and line.endswith("}") for line in lines):
        return "it seems to be JSON lines; pass --format jsonl"
    if re.match(r'\[\s*\{\s*"', "".join(lines[:3])):
        return "it seems to be a JSON array; pass --format jsonl"
    if all(line.startswith("{'") and line.endswith("}") for line in lines):
        return ABOUT_PYTHONS_DICTS
    if all(map(_VOWPAL_WABBIT.match, lines)):
        return "it seems to be Vowpal Wabbit's text, which cannot be read; give a table or libsvm"
    for name in ("libffm", "libsvm"):
        if any(" " in line or "\t" in line for line in lines) and is_in_format(lines, name):
            if name == "libsvm" and _are_numbered_slots(lines, is_for_training):
                return _SLOT_TEXT
            return f"it seems to be {name}; pass --format {name}"
    if not has_separator and all(_NAMED_SLOTS.fullmatch(x) or _has_counted_slots(x) for x in lines):
        return _SLOT_TEXT
    return None


def _are_numbered_slots(lines: list[str], is_for_training: bool) -> bool:
    """Tells `slot:id` from libsvm's `index:value`, which has a label and no index twice."""
    if is_for_training and all(":" in line.split()[0] for line in lines):
        return True
    pairs = [re.findall(r"(?<!\S)(\d+):(\S+)", line) for line in lines]
    if any(len(dict(own)) < len(own) for own in pairs):
        return True
    values = [value for own in pairs for _, value in own]
    large = [value.isdecimal() and float(value) >= _LEAST_FEATURE_SIGN for value in values]
    return 2 * sum(large) > len(values)


def _has_counted_slots(line: str) -> bool:
    """Each slot is a count, and then so many values."""
    words, at = line.split(" "), 0
    while at < len(words) and re.fullmatch(r"[1-9]\d{0,5}", words[at]):
        at += 1 + int(words[at])
    return at == len(words) > 3 and not re.search(r"[^-+\d. e]", line)
