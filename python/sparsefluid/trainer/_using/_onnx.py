"""Exports a model to ONNX: its own program, behind a front end that does what its recipe says.

ONNX cannot hash, so the front end feeds the program row numbers in place of keys, and the table is
written in that order. See docs/onnx.md.
"""

import itertools
from pathlib import Path
from typing import Any

import numpy as np
import numpy.typing as npt
import pyarrow as pa
import pyarrow.compute as pc

import sparsefluid as fluid
from sparsefluid._runtime._data import packed_text, standard_spellings, unpacked_text
from sparsefluid.onnx._graph import Graph, Value
from sparsefluid.onnx._ragged import PaddedLevel, Ragged
from sparsefluid.onnx._tables import NumberedTable, streamed_rows
from sparsefluid.onnx._translation import Translation

from .._dataset._vocabulary import CROSS_JOINT, parts_of_crosses
from .._errors import InputError
from .._models._description import Description
from .._models._networks import TABLE
from .._models._saved import SavedModel
from .._reading._recipe import Column
from .._reading._samples import Integers, keys_of
from ._buckets import Blend, buckets_of

_MISSING, _UNKNOWN, _ZERO_ROWS = 0, 1, 2  # The table starts with a row of zeros for each of these.

# A spelling is kept only if the model's own rule gives it a known key, or the missing one.
_WORDS = ["", r"\N", "NULL", "null", "NaN", "nan", "NaT", "<NA>", "N/A", "n/a", "#N/A"]
_WORDS += ["true", "True", "TRUE", "false", "False", "FALSE"]
_DATE, _CLOCK = r"(\d{4}-\d\d-\d\d)", r"(\d\d:\d\d:\d\d)"
_UUID = r"^[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}$"
_TIMES = [(joint, zeros) for joint in " T" for zeros in ("", ".000", ".000000", ".000000000")]
_OTHER_SPELLINGS = [
    (r"(-?\d{1,16})", [r"\1.0"]),
    (r"(-?\d+\.\d)", [r"\10"]),
    (_DATE, [rf"\1{joint}00:00:00{zeros}" for joint, zeros in _TIMES]),
    (f"{_DATE} {_CLOCK}", [rf"\1{joint}\2{zeros}" for joint, zeros in _TIMES]),
    (
        f"{_DATE} {_CLOCK}Z",
        [rf"\1{joint}\2{zeros}{zone}" for joint, zeros in _TIMES for zone in ("Z", "+00:00")],
    ),
]


class OnnxModel:
    """A model of labels as a graph, from raw ids and numbers to scores."""

    def __init__(self, saved: SavedModel) -> None:
        if saved.description.recommends:
            raise InputError(
                "a model that recommends is its vectors; export those, with no --format"
            )
        self._graph, scope = Graph(), fluid.Scope()
        program, _, [target] = fluid.io.load_inference_model(
            saved.snapshot, fluid.Executor(fluid.CPUPlace()), scope=scope
        )
        front = _FrontEnd(self._graph, saved.description, list(saved.ids()()))
        feeds, table = front.feeds(), scope.var(TABLE).get_selected_rows()
        rows = streamed_rows(self._graph, TABLE, front.keys(), table.lookup, _ZERO_ROWS)
        translation = Translation(self._graph, program, scope)
        [score] = translation.run({**feeds, TABLE: NumberedTable(rows)}, [target.name]).values()
        assert isinstance(score, Value)
        labels = [count] if (count := len(saved.description.targets)) > 1 else []
        score = score.cast(np.float64).reshape(-1, *labels)
        self.output = self._graph.output("score", score, ["rows", *labels])
        self.inputs = [given.name for given in self._graph.inputs]

    def save(self, path: Path) -> None:
        self._graph.save(path)


class _FrontEnd:
    """Adds an input for each feature, and makes the feeds that the `Encoder` would."""

    def __init__(self, graph: Graph, description: Description, ids: list[pa.RecordBatch]) -> None:
        self._graph, self._recipe, self._settings = graph, description.recipe, description.ranking
        self._ids = pa.Table.from_batches(ids) if ids else None
        self._keys = [np.empty(0, np.int64)]
        self._crossed_rows: dict[str, dict[int, int]] = {}  # By namespace, and then by key.

    def keys(self) -> Integers:
        """Returns the key of each row that the feeds can name, after the rows of zeros."""
        return np.concatenate(self._keys)

    def feeds(self) -> dict[str, Value | Ragged]:
        feeds: dict[str, Value | Ragged] = dict(self._singles() if self._recipe.singles else {})
        for at, bag in enumerate(self._recipe.bags):
            shape = ["rows", f"{bag.namespace} length"]
            rows = self._rows_of_ids(bag, self._graph.input(bag.name, object, shape))
            level = PaddedLevel(rows.op("Greater", _MISSING))
            feeds[f"bag.{at}"] = Ragged(level.unpadded(rows), (level,))
            if bag.has_values:
                values = self._graph.input(f"{bag.name}.values", np.float32, shape)
                feeds[f"bag.{at}.values"] = Ragged(level.unpadded(values), (level,))
        return feeds

    def _singles(self) -> dict[str, Value]:
        """Returns the feeds that have a column for each id, number and cross."""
        inputs = {column.namespace: self._input_of(column) for column in self._recipe.singles}
        numbers, ids = self._recipe.in_order("number"), self._recipe.in_order("id")
        parts, blends = [], list[Blend]()
        if numbers:
            joined = self._graph.concat([inputs[column.namespace] for column in numbers], 1)
            buckets, blends = self._rows_of_numbers(numbers, joined)
            parts.append(buckets)
        parts += [self._rows_of_ids(column, inputs[column.namespace]) for column in ids]
        rows = self._graph.concat(parts, 1)
        namespaces = [column.namespace for column in numbers + ids for _ in range(column.width)]
        if (order := sorted(range(len(namespaces)), key=namespaces.__getitem__)) != sorted(order):
            rows = rows.op("Gather", order, axis=1)
        crosses = [self._rows_of_cross(cross, rows) for cross in self._settings.crosses]
        keys = self._graph.concat([rows, *crosses], 1)
        return {"keys": keys} | (self._knots(keys, blends) if self._settings.knots else {})

    def _input_of(self, column: Column) -> Value:
        """Adds the column's input, and returns it as a matrix."""
        if column.position_edges:
            return self._graph.input(column.name, np.float64, ["rows", column.width])
        dtype = object if column.role == "id" else np.float64
        return self._graph.input(column.name, dtype, ["rows"]).unsqueeze(1)

    def _rows_of_numbers(self, columns: list[Column], numbers: Value) -> tuple[Value, list[Blend]]:
        """Gives every bucket a row, and returns the numbers' rows and the buckets' blends."""
        all_edges, firsts, all_blends = [], [], []
        for column in columns:
            for edges, _, keys, blends in buckets_of(column, self._settings.knots):
                rows = self._add_rows(np.array([key for key, _, _ in blends]))
                self._note(column, keys, rows)
                all_edges.append([*edges, np.nan])
                firsts.append(rows[0])
                all_blends += blends
        padded = np.array(list(itertools.zip_longest(*all_edges, fillvalue=np.nan))).T
        # A number's row is as far beyond its first bucket's as there are edges that it reaches.
        reached = numbers.unsqueeze(2).op("GreaterOrEqual", padded).cast(np.float32).sum(2)
        found = reached.cast(np.int64) + np.array(firsts)
        return found.replaced(numbers.op("IsNaN"), _MISSING), all_blends

    def _knots(self, keys: Value, blends: list[Blend]) -> dict[str, Value]:
        """Requires that the buckets' rows are the first, since no later row has a next one."""
        row_of = {key: row for row, (key, _, _) in enumerate(blends, _ZERO_ROWS)}
        buckets = keys.op("Min", _ZERO_ROWS + len(blends))

        def feed_of(by_bucket: npt.NDArray[Any]) -> Value:
            """Every row that is no bucket's gets 0, which as a row number is the missing one."""
            return self._graph.constant(np.pad(by_bucket, (_ZERO_ROWS, 1))).op("Gather", buckets)

        return {
            "next_keys": feed_of(np.array([row_of.get(key, _MISSING) for _, key, _ in blends])),
            "blend": feed_of(np.array([share for _, _, share in blends], np.float32)),
        }

    def _rows_of_ids(self, column: Column, given: Value) -> Value:
        texts, keys = self._known_ids(column.namespace)
        self._note(column, keys, rows := self._add_rows(keys))
        by_key = dict(zip(keys.tolist(), rows.tolist(), strict=True))
        by_key[fluid.features.MISSING] = _MISSING
        spellings = _with_other_spellings(texts)
        their_keys = keys_of(spellings, column, self._recipe).tolist()
        pairs = zip(spellings.to_pylist(), their_keys, strict=True)
        by_text = {text: by_key[key] for text, key in pairs if key in by_key}
        return _mapped(given, _UNKNOWN, list(by_text.values()), keys_strings=list(by_text))

    def _rows_of_cross(self, cross: list[str], singles: Value) -> Value:
        """Numbers the known beginnings of the cross a part at a time, so a code fits 64 bits."""
        ids, keys = self._known_ids(CROSS_JOINT.join(cross))
        known = [
            np.array([self._crossed_rows[name].get(key, -1) for key in part.tolist()], np.int64)
            for name, part in zip(cross, parts_of_crosses(ids, len(cross)), strict=True)
        ]
        if np.min(known, initial=0) < 0:
            raise InputError(
                "a cross has outlived an id of its own columns, as --max-keys allows, and ONNX "
                "would need that id's text"
            )
        parts = [singles.slice(at, at + 1, axis=1) for at in map(self._recipe.field_of, cross)]
        code, codes = parts[0], known[0]
        for at in range(1, len(cross)):
            distinct, codes = np.unique(codes << 32 | known[at], return_inverse=True)
            values = np.arange(len(distinct))
            if is_last := at + 1 == len(cross):
                values[codes] = self._add_rows(keys)
            code = _mapped(
                code * (1 << 32) + parts[at],
                _UNKNOWN if is_last else -2,
                [_UNKNOWN, *values.tolist()],
                keys_int64s=[-1, *distinct.tolist()],  # A list of attributes cannot be empty.
            )
        return code

    def _known_ids(self, namespace: str) -> tuple[pa.Array, Integers]:
        """Returns the text and the key of each id that the model has in that namespace."""
        own = self._ids and self._ids.filter(pc.field("namespace") == namespace)
        if not own:
            return pa.nulls(0, pa.large_string()), np.empty(0, np.int64)
        return own["id"].combine_chunks(), own["key"].to_numpy()

    def _add_rows(self, keys: Integers) -> Integers:
        """Gives each key the table's next row, and returns the numbers of those rows."""
        first = _ZERO_ROWS + sum(map(len, self._keys))
        self._keys.append(keys)
        return np.arange(first, first + len(keys))

    def _note(self, column: Column, keys: Integers, rows: Integers) -> None:
        """Keeps the rows of a crossed column's keys, since a cross's id is made of those keys."""
        if any(column.namespace in cross for cross in self._settings.crosses):
            self._crossed_rows[column.namespace] = dict(zip(keys.tolist(), rows, strict=True))


def _mapped(given: Value, default: int, values: list[int], **keys: Any) -> Value:
    return given.op(
        "LabelEncoder", domain="ai.onnx.ml", default_int64=default, values_int64s=values, **keys
    )


def _with_other_spellings(ids: pa.Array) -> pa.Array:
    """Returns the ids, and what else tools may write for them, since ONNX cannot rewrite text."""
    standard = unpacked_text(*standard_spellings(*packed_text(ids)))
    found = [pa.array(_WORDS, pa.large_string()), ids, standard]
    for pattern, rewritten in _OTHER_SPELLINGS:
        matching = standard.filter(pc.match_substring_regex(standard, f"^{pattern}$"))
        found += [pc.replace_substring_regex(matching, f"^{pattern}$", it) for it in rewritten]
    found.append(pc.ascii_upper(standard.filter(pc.match_substring_regex(standard, _UUID))))
    return pa.concat_arrays(found).unique()
