"""The least that ONNX Runtime can do for the trainer's `fm`: two inputs, and one lookup of text."""

import json
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnxruntime
import pyarrow.parquet as pq

import sparsefluid as fluid

_GRAPH = """
<ir_version: 8, opset_import: ["" : 17, "ai.onnx.ml" : 3]>
fm (string[N, I] ids, double[N, K, 1] numbers) => (float[N] score) {
    of_ids = ai.onnx.ml.LabelEncoder<default_int64 = 0>(ids)
    is_reached = GreaterOrEqual(numbers, edges)
    reached = Cast<to = 7>(is_reached)
    buckets = ReduceSum<keepdims = 0>(reached, two)
    of_numbers = Add(buckets, firsts)
    of_all = Concat<axis = 1>(of_ids, of_numbers)
    rows = Gather(table, of_all)
    sums = ReduceSum<keepdims = 0>(rows, one)
    squares = ReduceSumSquare<keepdims = 0, axes = [1]>(rows)
    square = Mul(sums, sums)
    pairs = Sub(square, squares)
    terms = Concat<axis = 1>(sums, pairs)
    output = MatMul(terms, factors)
    logit = Add(output, bias)
    score = Sigmoid(logit)
}
"""


def session_of(model: Path | bytes) -> Any:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    return onnxruntime.InferenceSession(model, options)


def minimal_graph(folder: Path, numeric: list[str]) -> bytes:
    """An id is given as COLUMN:ID, and a missing number as NaN."""
    scope = fluid.Scope()
    fluid.io.load_inference_model(folder, fluid.Executor(fluid.CPUPlace()), scope=scope)
    table, ids = scope.var("weights.ids").get_selected_rows(), pq.read_table(folder / "ids.parquet")
    columns = {it["name"]: it for it in json.loads((folder / "recipe.json").read_text())["columns"]}
    edges, firsts = np.full((len(numeric), 65), np.nan), []
    keys = [np.array([fluid.features.MISSING]), ids["key"].to_numpy()]
    for row, name in zip(edges, numeric, strict=True):
        bounds = [-np.inf, *columns[name]["edges"]]
        row[: len(bounds)] = bounds
        firsts.append(sum(map(len, keys)))
        keys.append(fluid.features.bucket_keys(name, [np.nan, *bounds], bounds[1:]))
    rows = table.lookup(np.concatenate(keys))
    width = rows.shape[1]
    constants = {
        **{"table": rows, "edges": edges, "firsts": np.array(firsts), "one": [1], "two": [2]},
        "factors": np.r_[1, np.zeros(width), np.full(width - 1, 0.5)].astype(np.float32),
        "bias": np.array(scope.var("weights.bias").get_tensor()),
    }
    model = onnx.parser.parse_model(_GRAPH)
    model.graph.initializer.extend(
        onnx.numpy_helper.from_array(np.asarray(values), name) for name, values in constants.items()
    )
    texts = list(
        map(":".join, zip(ids["namespace"].to_pylist(), ids["id"].to_pylist(), strict=True))
    )
    for name, values in {"keys_strings": texts, "values_int64s": range(1, len(texts) + 1)}.items():
        model.graph.node[0].attribute.append(onnx.helper.make_attribute(name, values))
    return bytes(model.SerializeToString())
