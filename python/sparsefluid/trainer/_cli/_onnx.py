"""Writes a model as an ONNX graph, from raw ids and numbers to scores. See docs/serving.md."""

import itertools
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import pyarrow as pa
import pyarrow.compute as pc
from google.protobuf.message import EncodeError
from onnx import TensorProto, helper, numpy_helper

import sparsefluid as fluid
from sparsefluid._runtime._data import packed_text, standard_spellings, unpacked_text

from .._dataset._vocabulary import CROSS_JOINT, parts_of_crosses
from .._errors import InputError
from .._models._buckets import buckets_of
from .._models._description import Description
from .._models._networks import PREFIX
from .._models._saved import SavedModel
from .._reading._recipe import Column, Target
from .._reading._samples import keys_of
from .._using._scorer import ProgramScorer
from ._outputs import new_files

_OPSETS, _IR_VERSION = {"": 17, "ai.onnx.ml": 3}, 8
_MISSING, _UNKNOWN = 0, 1  # The table's first rows, which are zeros.
_LARGEST_INSIDE = 1 << 30  # A larger table gets a file of its own, since a graph may have 2 GB.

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


def export(folder: Path, out: Path, overwrite: bool) -> dict[str, Any]:
    """Returns what --json prints."""
    if out.is_dir():
        raise InputError(f"{out} is a folder; name a file, such as {out / 'model.onnx'}")
    description, scorer, ids = SavedModel.read(
        folder, lambda saved: (saved.description, ProgramScorer.of(saved, "cpu"), saved.ids())
    )
    if description.recommends:
        raise InputError("a model that recommends is its vectors; export those, with no --format")
    with new_files(out, out.parent, overwrite) as staging:
        graph = _Graph(description, scorer, list(ids()))
        model = graph.model(staging / f"{out.name}.data")
        try:
            (staging / out.name).write_bytes(model.SerializeToString())
        except (EncodeError, ValueError):
            raise InputError("the text of the ids exceeds the 2 GB that a graph may have") from None
    return {"file": str(out), "inputs": [it.name for it in graph.inputs], "output": graph.output}


def _with_other_spellings(ids: pa.Array) -> pa.Array:
    """Returns the ids, and what else tools may write for them, since ONNX cannot rewrite text."""
    standard = unpacked_text(*standard_spellings(*packed_text(ids)))
    found = [pa.array(_WORDS, pa.large_string()), ids, standard]
    for pattern, rewritten in _OTHER_SPELLINGS:
        matching = standard.filter(pc.match_substring_regex(standard, f"^{pattern}$"))
        found += [pc.replace_substring_regex(matching, f"^{pattern}$", it) for it in rewritten]
    found.append(pc.ascii_upper(standard.filter(pc.match_substring_regex(standard, _UUID))))
    return pa.concat_arrays(found).unique()


class _Graph:
    """It follows _models/_networks.py. Values go by name."""

    def __init__(
        self, description: Description, scorer: ProgramScorer, ids: list[pa.RecordBatch]
    ) -> None:
        self._description, self._scope, self._table = description, scorer.scope, scorer.table
        self._ids = pa.Table.from_batches(ids) if ids else None
        self._width = self._table.lookup([]).shape[1]
        self._rows = [np.zeros((2, self._width), np.float32)]
        self._row_count = 2
        self._numbering: dict[str, dict[int, int]] = {}  # Of the crossed columns: rows by key.
        self._nodes: list[onnx.NodeProto] = []
        self._constants: list[TensorProto] = []
        self.inputs: list[onnx.ValueInfoProto] = []
        self._names = {"/table"}
        self.output = ""

    def model(self, data_file: Path) -> onnx.ModelProto:
        targets, output = self._description.targets, self._forward()
        wide = self._op("Cast", output, to=TensorProto.DOUBLE)
        scores = [self._score(it, self._columns(wide, at, at + 1)) for at, it in enumerate(targets)]
        self.output, more = self._unused("score"), [len(targets)] * (len(targets) > 1)
        joined = self._op("Concat", *scores, axis=1)
        self._nodes.append(
            helper.make_node("Reshape", [joined, self._of([-1, *more])], [self.output])
        )
        graph = helper.make_graph(
            self._nodes,
            "sparsefluid",
            self.inputs,
            [helper.make_tensor_value_info(self.output, TensorProto.DOUBLE, ["rows", *more])],
            [*self._constants, self._table_tensor(data_file)],
        )
        return helper.make_model(
            graph,
            opset_imports=list(itertools.starmap(helper.make_opsetid, _OPSETS.items())),
            ir_version=_IR_VERSION,
            producer_name="sparsefluid",
            producer_version=fluid.__version__,
        )

    def _score(self, target: Target, output: str) -> str:
        if target.classes:
            return self._op("Sigmoid", output)
        scaled = self._op("Mul", output, self._of(float(target.deviation)))
        return self._op("Add", scaled, self._of(float(target.mean)))

    def _forward(self) -> str:
        settings, heads = self._description.ranking, len(self._description.targets)
        fields, within_bags = self._fields()
        sums = self._sum(fields)
        squares = self._op("Sum", self._sum(self._square(fields)), *within_bags)
        pairs = self._op("Mul", self._op("Sub", self._square(sums), squares), self._single(0.5))
        terms, end = [], 0
        for prefix, member in (members := settings.members_by_prefix()).items():
            begin, end = end, end + heads * (1 + member.width)
            by_head = []
            for first in range(begin, end, 1 + member.width):
                own = [self._columns(sums, first, first + 1)]
                if member.model in ("fm", "deepfm"):
                    its_pairs = self._columns(pairs, first + 1, first + 1 + member.width)
                    own.append(self._sum(its_pairs, keeps=True))
                by_head.append(self._op("Sum", *own))
            terms.append(self._op("Concat", *by_head, axis=1))
            if heads > 1:
                terms.append(self._dense(f"{prefix}mix", terms[-1]))
            if member.model in ("deepfm", "dcn"):
                flat = self._op("Flatten", self._columns(fields, begin, end, axis=2))
                terms.append(self._deep(prefix, flat))
            if member.model == "dcn":
                terms.append(self._cross(prefix, flat))
        mean = self._op("Mul", self._op("Sum", *terms), self._single(1 / len(members)))
        return self._op("Add", mean, self._weights("bias"))

    def _deep(self, prefix: str, x: str) -> str:
        for i in range(len(self._description.ranking.hidden)):
            x = self._op("Relu", self._dense(f"{prefix}deep.{i}", x))
        return self._dense(f"{prefix}deep.out", x)

    def _cross(self, prefix: str, flat: str) -> str:
        x, names = flat, (f"{prefix}cross.{i}" for i in itertools.count())
        for name in itertools.takewhile(lambda name: self._has(f"{name}.up.w"), names):
            wide = self._dense(f"{name}.up", self._dense(f"{name}.down", x))
            x = self._op("Add", self._op("Mul", flat, wide), x)
        return self._dense(f"{prefix}cross.out", x)

    def _fields(self) -> tuple[str, list[str]]:
        recipe, parts, within_bags = self._description.recipe, [], []
        if recipe.singles:
            numbers = {
                c.namespace: self._op(
                    "Reshape",
                    self._ids_of(c, ["rows"]) if c.role == "id" else self._buckets_of(c),
                    self._of([-1, c.width]),
                )
                for c in recipe.singles
            }
            crosses = [self._crossed(it, numbers) for it in self._description.ranking.crosses]
            all_numbers = self._op("Concat", *numbers.values(), *crosses, axis=1)
            parts.append(self._op("Gather", "/table", all_numbers))
        for bag in recipe.bags:
            numbers_in_bag = self._ids_of(bag, ["rows", f"{bag.namespace} length"])
            rows = self._op("Gather", "/table", numbers_in_bag)
            if bag.has_values:
                values = self._input(
                    f"{bag.name}.values", TensorProto.FLOAT, ["rows", f"{bag.namespace} length"]
                )
                factors = self._op(
                    "Mul", self._op("Unsqueeze", values, self._of([2])), self._single(1 / bag.unit)
                )
                rows = self._op("Mul", rows, factors)
                pooled = self._sum(rows)
                within_bags.append(
                    self._op("Sub", self._sum(self._square(rows)), self._square(pooled))
                )
            else:
                is_present = self._op("Greater", numbers_in_bag, self._of(_MISSING))
                count = self._sum(self._op("Cast", is_present, to=TensorProto.FLOAT), keeps=True)
                pooled = self._op(
                    "Div",
                    self._sum(rows),
                    self._op("Sqrt", self._op("Max", count, self._single(1))),
                )
            parts.append(self._op("Unsqueeze", pooled, self._of([1])))
        return self._op("Concat", *parts, axis=1), within_bags

    def _crossed(self, cross: list[str], numbers: dict[str, str]) -> str:
        """ONNX cannot hash, so this numbers the known beginnings of a cross, a part at a time."""
        ids, keys = self._own_ids(CROSS_JOINT.join(cross))
        known = [
            np.array([self._numbering[namespace].get(key, -1) for key in its.tolist()], np.int64)
            for namespace, its in zip(cross, parts_of_crosses(ids, len(cross)), strict=True)
        ]
        if np.min(known, initial=0) < 0:
            raise InputError(
                "a cross has outlived an id of its own columns, as --max-keys allows, and ONNX "
                "would need that id's text"
            )
        code, codes, rows = numbers[cross[0]], known[0], self._add_rows(self._table.lookup(keys))
        for at in range(1, len(cross)):
            distinct, codes = np.unique(codes << 32 | known[at], return_inverse=True)
            values = np.arange(len(distinct))
            if is_last := at + 1 == len(cross):
                values[codes] = rows
            code = self._op(
                "LabelEncoder",
                self._op("Add", self._op("Mul", code, self._of(1 << 32)), numbers[cross[at]]),
                domain="ai.onnx.ml",
                keys_int64s=[-1, *distinct.tolist()],  # A list of attributes cannot be empty.
                values_int64s=[_UNKNOWN, *values.tolist()],
                default_int64=_UNKNOWN if is_last else -2,
            )
        return code

    def _own_ids(self, namespace: str) -> tuple[pa.Array, Any]:
        """Their text and their keys."""
        own = self._ids and self._ids.filter(pa.compute.field("namespace") == namespace)
        if not own:
            return pa.nulls(0, pa.large_string()), np.empty(0, np.int64)
        return own["id"].combine_chunks(), own["key"].to_numpy()

    def _ids_of(self, column: Column, shape: list[str]) -> str:
        """The number of each one's row in the table."""
        texts, keys = self._own_ids(column.namespace)
        rows = self._add_rows(self._table.lookup(keys), column, keys).tolist()
        by_key = dict(zip(keys.tolist(), rows, strict=True)) | {fluid.features.MISSING: _MISSING}
        spellings = _with_other_spellings(texts)
        their_keys = keys_of(spellings, column, self._description.recipe).tolist()
        numbers = {
            text: by_key[key]
            for text, key in zip(spellings.to_pylist(), their_keys, strict=True)
            if key in by_key
        }
        return self._op(
            "LabelEncoder",
            self._input(column.name, TensorProto.STRING, shape),
            domain="ai.onnx.ml",
            keys_strings=list(numbers),
            values_int64s=list(numbers.values()),
            default_int64=_UNKNOWN,
        )

    def _buckets_of(self, column: Column) -> str:
        """A number's row is as far beyond its first bucket's as there are edges that it reaches."""
        lists = list(buckets_of(column, self._table, self._description.ranking.knots))
        padded, firsts = np.full((len(lists), 1 + max(len(it.edges) for it in lists)), np.nan), []
        for row, its in zip(padded, lists, strict=True):
            row[: len(its.edges)] = its.edges
            firsts.append(self._add_rows(its.rows, column, its.keys)[0])
        shape = ["rows", *[column.width] * bool(column.position_edges)]
        given = self._input(column.name, TensorProto.DOUBLE, shape)
        numbers = self._op("Reshape", given, self._of([-1, column.width, 1]))
        reached = self._op(
            "Cast", self._op("GreaterOrEqual", numbers, self._of(padded)), to=TensorProto.INT64
        )
        rows = self._op(
            "Add", self._op("ReduceSum", reached, self._of([2])), self._of(np.c_[firsts])
        )
        return self._op("Where", self._op("Equal", numbers, numbers), rows, self._of(_MISSING))

    def _add_rows(self, rows: Any, column: Column | None = None, keys: Any = ()) -> Any:
        self._rows.append(rows)
        self._row_count += len(rows)
        numbers = np.arange(self._row_count - len(rows), self._row_count)
        if column and any(column.namespace in it for it in self._description.ranking.crosses):
            self._numbering[column.namespace] = dict(zip(keys.tolist(), numbers, strict=True))
        return numbers

    def _table_tensor(self, data_file: Path) -> TensorProto:
        rows = np.concatenate(self._rows)
        if rows.nbytes <= _LARGEST_INSIDE:
            return numpy_helper.from_array(rows, "/table")
        rows.tofile(data_file)
        tensor = TensorProto(
            name="/table",
            dims=rows.shape,
            data_type=TensorProto.FLOAT,
            data_location=TensorProto.EXTERNAL,
        )
        tensor.external_data.add(key="location", value=data_file.name)
        return tensor

    def _dense(self, name: str, x: str) -> str:
        product = self._op("MatMul", x, self._weights(f"{name}.w"))
        return (
            self._op("Add", product, self._weights(f"{name}.b"))
            if self._has(f"{name}.b")
            else product
        )

    def _has(self, name: str) -> bool:
        return self._scope.find_var(PREFIX + name) is not None

    def _weights(self, name: str) -> str:
        return self._of(np.array(self._scope.var(PREFIX + name).get_tensor()))

    def _sum(self, x: str, keeps: bool = False) -> str:
        return self._op("ReduceSum", x, self._of([1]), keepdims=int(keeps))

    def _square(self, x: str) -> str:
        return self._op("Mul", x, x)

    def _columns(self, x: str, begin: int, end: int, axis: int = 1) -> str:
        return self._op("Slice", x, *(self._of([it]) for it in (begin, end, axis)))

    def _single(self, number: float) -> str:
        return self._of(np.float32(number))

    def _of(self, values: Any) -> str:
        name = self._unused(f"/constant {len(self._constants)}")
        self._constants.append(numpy_helper.from_array(np.asarray(values), name))
        return name

    def _op(self, kind: str, *inputs: str, **attributes: Any) -> str:
        name = self._unused(f"/{kind} {len(self._nodes)}")
        self._nodes.append(helper.make_node(kind, inputs, [name], **attributes))
        return name

    def _input(self, name: str, kind: int, shape: list[Any]) -> str:
        self.inputs.append(helper.make_tensor_value_info(self._unused(name or "#"), kind, shape))
        return str(self.inputs[-1].name)

    def _unused(self, name: str) -> str:
        names = itertools.chain([name], (f"{name}#{number}" for number in itertools.count(1)))
        self._names.add(found := next(it for it in names if it not in self._names))
        return found
