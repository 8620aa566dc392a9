"""Builds an ONNX graph and saves it. It knows nothing of programs."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

import numpy as np
import numpy.typing as npt
import onnx
from google.protobuf.message import EncodeError
from onnx import TensorProto, helper, numpy_helper

from .. import _native
from .._types import Array

PRODUCER = "sparsefluid"
END = 2**63 - 1  # As the end of a slice it means "all the rest", and as an index it is an error.

_OPSETS, _IR_VERSION = {"": 18, "ai.onnx.ml": 3}, 8
_LARGEST_INSIDE = 1 << 30  # Larger weights get a file of their own, since a graph may have 2 GB.
_ALIGNMENT = 1 << 16  # A runtime can map a tensor that starts at a multiple of this, on any system.
_GIVE_BOOL = {"Equal", "Greater", "GreaterOrEqual", "IsInf", "IsNaN", "Less", "LessOrEqual"}
_GIVE_INT64 = {"ArgMax", "ArgMin", "LabelEncoder", "Shape", "Size"}


@dataclass(frozen=True, eq=False)
class Value:
    """A tensor of a graph. `+ - * /` add nodes, and give a Python number the tensor's dtype."""

    graph: Graph
    name: str
    dtype: np.dtype[Any]

    def op(self, kind: str, *others: Any, **attributes: Any) -> Value:
        """Adds a node whose first input is this value, and returns its output."""
        return self.graph.op(kind, self, *others, **attributes)

    def __add__(self, other: Any) -> Value:
        return self.op("Add", other)

    def __sub__(self, other: Any) -> Value:
        return self.op("Sub", other)

    def __mul__(self, other: Any) -> Value:
        return self.op("Mul", other)

    def __truediv__(self, other: Any) -> Value:
        return self.op("Div", other)

    def cast(self, dtype: npt.DTypeLike) -> Value:
        if self.dtype == dtype:
            return self
        return self.graph.node("Cast", [self], [np.dtype(dtype)], to=_code_of(dtype))[0]

    def sizes(self, start: int = 0, end: int = END) -> Value:
        """Returns that part of the shape, as a vector."""
        return self.op("Shape", start=start, end=end)

    def reshape(self, *sizes: int | Value) -> Value:
        """Each size is a number, or a vector of sizes. A 0 means 0, and one -1 takes the rest."""
        return self.op("Reshape", self.graph.vector(*sizes), allowzero=1)

    def unsqueeze(self, *axes: int) -> Value:
        return self.op("Unsqueeze", axes) if axes else self

    def slice(self, start: int | Value, end: int | Value = END, axis: int = 0) -> Value:
        return self.op("Slice", self.graph.vector(start), self.graph.vector(end), [axis])

    def sum(self, *axes: int, keepdims: bool = False) -> Value:
        """Sums over the axes, or over all if none is given."""
        return self.op("ReduceSum", axes or None, keepdims=int(keepdims))

    def replaced(self, condition: Value, number: Any) -> Value:
        """Returns this value, with `number` wherever the condition holds."""
        return self.graph.op("Where", condition, number, self)


class _Weights(NamedTuple):
    dtype: np.dtype[Any]
    shape: Sequence[int]
    chunks: Iterable[Array]

    @property
    def byte_count(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize


class Graph:
    """Nodes and their weights. Only those that an output depends on are saved."""

    def __init__(self) -> None:
        self.inputs: list[onnx.ValueInfoProto] = []
        self.outputs: list[onnx.ValueInfoProto] = []
        self._nodes: list[onnx.NodeProto] = []
        self._constants: dict[tuple[str, tuple[int, ...], bytes], TensorProto] = {}
        self._weights: dict[str, _Weights] = {}
        self._names: set[str] = set()

    def input(self, name: str, dtype: npt.DTypeLike, shape: Sequence[int | str | None]) -> Value:
        """A name that is taken gets `#1`, or a higher number, added."""
        value = Value(self, self._unused(name or "#"), np.dtype(dtype))
        self.inputs.append(helper.make_tensor_value_info(value.name, _code_of(dtype), shape))
        return value

    def output(self, name: str, value: Value, shape: Sequence[int | str | None]) -> str:
        """Returns the output's name, which is made unique as an input's is."""
        name = self._unused(name)
        self._nodes.append(helper.make_node("Identity", [value.name], [name]))
        self.outputs.append(helper.make_tensor_value_info(name, _code_of(value.dtype), shape))
        return name

    def constant(self, values: Any, dtype: npt.DTypeLike | None = None) -> Value:
        """Returns a small tensor, which always stays in the graph's own file."""
        array = np.asarray(values, dtype)
        if (key := (array.dtype.str, array.shape, array.tobytes())) not in self._constants:
            name = self._unused(f"/constant {len(self._constants)}")
            self._constants[key] = numpy_helper.from_array(array, name)
        return Value(self, self._constants[key].name, array.dtype)

    def weights(self, name: str, array: Array) -> Value:
        """Returns a tensor that may be large."""
        return self.streamed_weights(name, array.dtype, array.shape, [array])

    def streamed_weights(
        self, name: str, dtype: np.dtype[Any], shape: Sequence[int], chunks: Iterable[Array]
    ) -> Value:
        """Returns a tensor that `save` reads from `chunks`, so it need not fit in memory."""
        name = self._unused(f"/{name}")
        self._weights[name] = _Weights(dtype, shape, chunks)
        return Value(self, name, dtype)

    def vector(self, *parts: int | Value) -> Value:
        """Joins integers and int64 vectors into one vector."""
        if not any(isinstance(part, Value) for part in parts):
            return self.constant(parts, np.int64)
        return self.concat([p if isinstance(p, Value) else self.vector(p) for p in parts], 0)

    def full(self, sizes: Sequence[int | Value], number: Any, dtype: npt.DTypeLike) -> Value:
        return self.constant(number, dtype).op("Expand", self.vector(*sizes))

    def concat(self, parts: Sequence[Value], axis: int) -> Value:
        return self.op("Concat", *parts, axis=axis) if len(parts) > 1 else parts[0]

    def op(self, kind: str, *inputs: Any, **attributes: Any) -> Value:
        """Adds a node that has one output.

        An input may also be None, an array, a list of int64, or a number, which takes the dtype of
        the first value that is no condition.
        """
        operands = inputs[1:] if kind == "Where" else inputs
        dtype = next(operand.dtype for operand in operands if isinstance(operand, Value))
        values = [self._as_value(given, dtype) for given in inputs]
        if kind in _GIVE_BOOL | _GIVE_INT64:
            dtype = np.dtype(bool if kind in _GIVE_BOOL else np.int64)
        return self.node(kind, values, [dtype], **attributes)[0]

    def node(
        self,
        kind: str,
        inputs: Sequence[Value | None],
        dtypes: Sequence[np.dtype[Any]],
        **attributes: Any,
    ) -> list[Value]:
        """Adds a node that has an output for each of the dtypes."""
        outputs = [Value(self, self._unused(f"/{kind} {len(self._nodes)}"), it) for it in dtypes]
        names = [value.name if value else "" for value in inputs]
        self._nodes.append(helper.make_node(kind, names, [it.name for it in outputs], **attributes))
        return outputs

    def scan(
        self,
        step: Callable[[list[Value], list[Value]], tuple[Sequence[Value], Sequence[Value]]],
        states: Sequence[Value],
        sequences: Sequence[Value],
        ranks: Sequence[int],
    ) -> list[Value]:
        """Adds a loop over the first axis of the sequences, and returns its outputs, stacked.

        `step` takes the states and an entry of each sequence, and returns new states and outputs.
        It may read any earlier value, but those that it makes exist only in the loop.
        `ranks` has one for each of its results, since ONNX Runtime cannot always infer them.
        """
        outer, self._nodes = self._nodes, []
        given = [Value(self, self._unused("/step"), it.dtype) for it in (*states, *sequences)]
        new_states, outputs = step(given[: len(states)], given[len(states) :])
        results = [value.op("Identity") for value in (*new_states, *outputs)]
        inner, self._nodes = self._nodes, outer
        takes = [helper.make_tensor_value_info(it.name, _code_of(it.dtype), None) for it in given]
        gives = [
            helper.make_tensor_value_info(it.name, _code_of(it.dtype), [None] * rank)
            for it, rank in zip(results, ranks, strict=True)
        ]
        # ONNX Runtime fails on a loop of no steps, so that gets one of zeros, which is cut off.
        count = sequences[0].sizes(0, 1)
        pads = self.vector(0, count.op("Equal", 0).cast(np.int64))
        stacked = self.node(
            "Scan",
            [*states, *(sequence.op("Pad", pads, None, [0]) for sequence in sequences)],
            [value.dtype for value in results],
            body=helper.make_graph(inner, "step", takes, gives),
            num_scan_inputs=len(sequences),
        )
        return [output.slice(0, count) for output in stacked[len(states) :]]

    def save(self, path: Path) -> None:
        """Writes that file, and for large weights another, with `.data` added to its name."""
        nodes, needed = self._needed()
        constants = [tensor for tensor in self._constants.values() if tensor.name in needed]
        domains = sorted({"", *(node.domain for node in nodes)})
        try:
            model = helper.make_model(
                helper.make_graph(nodes, PRODUCER, self.inputs, self.outputs, constants),
                opset_imports=[helper.make_opsetid(name, _OPSETS[name]) for name in domains],
                ir_version=_IR_VERSION,
                producer_name=PRODUCER,
                producer_version=_native.version,
            )
            weights = {name: it for name, it in self._weights.items() if name in needed}
            _add_weights(model.graph, weights, path.with_name(f"{path.name}.data"))
            path.write_bytes(model.SerializeToString())
        except EncodeError:
            raise _native.Error(
                "the graph, with the text of its ids, exceeds ONNX's 2 GB"
            ) from None

    def _needed(self) -> tuple[list[onnx.NodeProto], set[str]]:
        """Returns the nodes that the outputs depend on, and the names that those read."""
        nodes, needed = [], {output.name for output in self.outputs}
        for node in reversed(self._nodes):
            if needed.intersection(node.output):
                nodes.append(node)
                needed.update(_names_read_by(node))
        return nodes[::-1], needed

    def _as_value(self, given: Any, dtype: np.dtype[Any]) -> Value | None:
        if given is None or isinstance(given, Value):
            return given
        if isinstance(given, list | tuple):
            return self.vector(*given)
        return self.constant(given, None if isinstance(given, np.ndarray | np.generic) else dtype)

    def _unused(self, name: str) -> str:
        names = itertools.chain([name], (f"{name}#{number}" for number in itertools.count(1)))
        self._names.add(found := next(it for it in names if it not in self._names))
        return found


def _names_read_by(node: onnx.NodeProto) -> Iterator[str]:
    """Includes those that the body of a loop reads."""
    yield from node.input
    for attribute in node.attribute:
        for inner in attribute.g.node:
            yield from _names_read_by(inner)


def _code_of(dtype: npt.DTypeLike) -> int:
    return int(helper.np_dtype_to_tensor_dtype(np.dtype(dtype)))


def _add_weights(graph: onnx.GraphProto, weights: dict[str, _Weights], data_file: Path) -> None:
    tensors = [
        (graph.initializer.add(name=name, dims=it.shape, data_type=_code_of(it.dtype)), it)
        for name, it in weights.items()
    ]
    if sum(it.byte_count for it in weights.values()) <= _LARGEST_INSIDE:
        for tensor, it in tensors:
            tensor.raw_data = b"".join(chunk.tobytes() for chunk in it.chunks)
        return
    with data_file.open("wb") as file:
        for tensor, it in tensors:
            if it.byte_count:
                _write_outside(tensor, it, file, data_file.name)


def _write_outside(tensor: TensorProto, weights: _Weights, file: BinaryIO, location: str) -> None:
    file.write(bytes(-file.tell() % _ALIGNMENT))
    tensor.data_location = TensorProto.EXTERNAL
    entries = {"location": location, "offset": file.tell(), "length": weights.byte_count}
    for key, value in entries.items():
        tensor.external_data.add(key=key, value=str(value))
    for chunk in weights.chunks:
        file.write(np.ascontiguousarray(chunk).data)
