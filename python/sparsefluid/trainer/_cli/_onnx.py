"""Writes a model as an ONNX graph, from raw ids and numbers to scores. See docs/serving.md."""

import itertools
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import pyarrow as pa
from google.protobuf.message import EncodeError
from onnx import TensorProto, helper, numpy_helper

import sparsefluid as fluid

from .._errors import InputError
from .._models._description import Description
from .._models._networks import PREFIX
from .._models._saved import SavedModel
from .._reading._recipe import Column
from .._serving._scorer import ProgramScorer
from ._outputs import new_files

_OPSETS, _IR_VERSION = {"": 17, "ai.onnx.ml": 3}, 8
_MISSING, _UNKNOWN = 0, 1  # The table's first rows, which are zeros.
_LARGEST_INSIDE = 1 << 30  # A larger table gets a file of its own, since a graph may have 2 GB.


def export(folder: Path, out: Path, overwrite: bool) -> dict[str, Any]:
    """Returns what --json prints."""
    if out.is_dir():
        raise InputError(f"{out} is a folder; name a file, such as {out / 'model.onnx'}")
    description, scorer, ids = SavedModel.read(
        folder, lambda saved: (saved.description, ProgramScorer.of(saved, "cpu"), saved.ids())
    )
    with new_files(out, out.parent, overwrite) as staging:
        graph = _Graph(description, scorer, list(ids()))
        model = graph.model(staging / f"{out.name}.data")
        try:
            (staging / out.name).write_bytes(model.SerializeToString())
        except (EncodeError, ValueError):
            raise InputError("the text of the ids exceeds the 2 GB that a graph may have") from None
    return {"file": str(out), "inputs": [it.name for it in graph.inputs], "output": graph.output}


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
        self._nodes: list[onnx.NodeProto] = []
        self._constants: list[TensorProto] = []
        self.inputs: list[onnx.ValueInfoProto] = []
        self._names = {"/table"}
        self.output = ""

    def model(self, data_file: Path) -> onnx.ModelProto:
        output, target = (
            self._op("Cast", self._forward(), to=TensorProto.DOUBLE),
            self._description.target,
        )
        if target.classes:
            score = self._op("Sigmoid", output)
        else:
            score = self._op(
                "Add", self._op("Mul", output, self._of(target.deviation)), self._of(target.mean)
            )
        self.output = self._unused("score")
        self._nodes.append(helper.make_node("Reshape", [score, self._of([-1])], [self.output]))
        graph = helper.make_graph(
            self._nodes,
            "sparsefluid",
            self.inputs,
            [helper.make_tensor_value_info(self.output, TensorProto.DOUBLE, ["rows"])],
            [*self._constants, self._table_tensor(data_file)],
        )
        return helper.make_model(
            graph,
            opset_imports=list(itertools.starmap(helper.make_opsetid, _OPSETS.items())),
            ir_version=_IR_VERSION,
            producer_name="sparsefluid",
            producer_version=fluid.__version__,
        )

    def _forward(self) -> str:
        recipe, settings = self._description.recipe, self._description.settings
        parts, within_bags = [], []
        if recipe.singles:
            numbers = [
                self._ids_of(c, ["rows"]) if c.role == "id" else self._buckets_of(c)
                for c in recipe.singles
            ]
            columns = [
                self._op("Reshape", it, self._of([-1, c.width]))
                for it, c in zip(numbers, recipe.singles, strict=True)
            ]
            parts.append(self._op("Gather", "/table", self._op("Concat", *columns, axis=1)))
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
        fields = self._op("Concat", *parts, axis=1)
        sums = self._sum(fields)

        terms = [self._columns(sums, 0, 1), self._weights("bias")]
        if settings.model in ("fm", "deepfm"):
            pairs = self._op(
                "Sub",
                self._square(sums),
                self._op("Sum", self._sum(self._square(fields)), *within_bags),
            )
            terms.append(
                self._op(
                    "Mul",
                    self._sum(self._columns(pairs, 1, self._width), keeps=True),
                    self._single(0.5),
                )
            )
        if settings.model in ("deepfm", "dcn"):
            x = flat = self._op("Flatten", fields)
            for i in range(len(settings.hidden)):
                x = self._op("Relu", self._dense(f"deep.{i}", x))
            terms.append(self._dense("deep.out", x))
        if settings.model == "dcn":
            x = flat
            for i in itertools.takewhile(lambda i: self._has(f"cross.{i}.up.w"), itertools.count()):
                wide = self._dense(f"cross.{i}.up", self._dense(f"cross.{i}.down", x))
                x = self._op("Add", self._op("Mul", flat, wide), x)
            terms.append(self._dense("cross.out", x))
        return self._op("Sum", *terms)

    def _ids_of(self, column: Column, shape: list[str]) -> str:
        """The number of each one's row in the table."""
        own = self._ids and self._ids.filter(pa.compute.field("namespace") == column.namespace)
        texts, keys = (own["id"].to_pylist(), own["key"].to_numpy()) if own else ([], [])
        numbers = dict(zip(texts, self._add_rows(keys).tolist(), strict=True)) | {"": _MISSING}
        for truth in [
            text for text in numbers if len(text) < 6 and text.lower() in ("true", "false")
        ]:
            numbers |= dict.fromkeys((truth.lower(), truth.title(), truth.upper()), numbers[truth])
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
        lists = [(f"[{at}]", edges) for at, edges in enumerate(column.position_edges)] or [
            ("", column.edges)
        ]
        padded, firsts = np.full((len(lists), 1 + max(len(its) for _, its in lists)), np.nan), []
        for row, (position, edges) in zip(padded, lists, strict=True):
            row[: len(edges)] = edges
            keys = fluid.features.bucket_keys(column.namespace + position, [-np.inf, *edges], edges)
            firsts.append(self._add_rows(keys)[0])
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

    def _add_rows(self, keys: Any) -> Any:
        self._rows.append(self._table.lookup(keys))
        self._row_count += len(keys)
        return np.arange(self._row_count - len(keys), self._row_count)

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

    def _columns(self, x: str, begin: int, end: int) -> str:
        return self._op("Slice", x, *(self._of([it]) for it in (begin, end, 1)))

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
