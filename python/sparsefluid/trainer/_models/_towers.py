"""The model that recommends: the program that trains it, and the one that serves it.

A user's or an item's vector is the row of its id plus those of its features, at unit length. The
score is their cosine over the temperature, plus a factor times log(1 + the item's count).
"""

import functools
from dataclasses import dataclass
from typing import Any, Literal, TypeAlias

import numpy as np
import numpy.typing as npt

import sparsefluid as fluid
from sparsefluid import layers, optimizer
from sparsefluid.core import VarDesc
from sparsefluid.features import MISSING

from .._dataset._entities import Entities
from .._reading._recipe import Recipe
from ._networks import LEAST_ROOT, TABLE, for_all_ranks

Vectors: TypeAlias = npt.NDArray[np.float32]

POSITIVES = 4  # The items drawn for each user of a batch.
_FLOAT32, _FLOAT64 = 5, 6  # As the op `cast` numbers them.


@dataclass(frozen=True)
class TowerSettings:
    model: Literal["towers"]
    width: int
    rate: float
    temperature: float
    batch_size: int  # The number of users.
    negatives: int
    seed: int
    smoothing: float  # How far a trained vector moves toward those of its partners.
    popularity: float  # The factor on the log of an item's count, in its score.


@dataclass(frozen=True)
class Towers:
    startup: fluid.Program
    train: fluid.Program
    test: fluid.Program
    vectors: fluid.Variable  # The vectors of the feed "user", which in `test` may be items.
    loss: fluid.Variable
    has_features: bool

    def feeds(self, name: str, entities: Entities) -> dict[str, Any]:
        lists = {f"{name}.features": entities.features, f"{name}.factors": entities.factors}
        return {name: entities.keys} | (lists if self.has_features else {})


def build(settings: TowerSettings, recipe: Recipe) -> Towers:
    train, startup, has_features = fluid.Program(), fluid.Program(), len(recipe.features) > 2
    train.random_seed = settings.seed
    with fluid.program_guard(train, startup), fluid.unique_name.guard():
        users = _tower("user", settings.width, has_features)
        test = train.clone(for_test=True)
        positives = _tower("positive", settings.width, has_features)
        # With no correction for the sampling, the cosine learns what popularity does not explain.
        losses = layers.sampled_softmax(
            users,
            layers.reshape(positives, [-1, POSITIVES, settings.width]),
            _tower("negative", settings.width, has_features),
            layers.data("positive.numbers", [POSITIVES], dtype="int64"),
            layers.data("negative.numbers", [1], dtype="int64"),
            scale=1 / settings.temperature,
        )
        loss = layers.reduce_sum(losses) * (1 / settings.batch_size)
        for_all_ranks(optimizer.RowwiseAdagrad(fluid.data("rate", [1]), LEAST_ROOT)).minimize(loss)
    return Towers(startup, train, test, users, loss, has_features)


def rows_of(name: str, width: int, lod_level: int = 0) -> fluid.Variable:
    keys = layers.data(name, [1], dtype="int64", lod_level=lod_level)
    return layers.sparse_embedding(keys, width, param_attr=TABLE, padding_idx=MISSING)


@functools.lru_cache(maxsize=16)
def serving(settings: TowerSettings, has_features: bool) -> fluid.Program:
    """Returns the program for a table of final vectors. A run computes only what it fetches.

    It takes the keys `user` and `item`, perhaps with their `.features` and `.factors`, and
    `item.counts`. It gives `user.vectors` and `item.vectors`, whose inner product is `score`. Both
    `recommend` and `similar` have the `.scores` and `.items` of the best `candidates` that are not
    `excluded`. Their caller sets `k`.
    """
    block = (program := fluid.Program()).global_block()
    block.create_var(
        TABLE, [0, settings.width], type=VarDesc.VarType.SELECTED_ROWS, persistable=True
    )
    user, item = (_final_tower(program, side, has_features) for side in ("user", "item"))

    # Each side gets a last number, so that the whole score is one inner product.
    temperature = block.create_var("temperature")
    block.append_op(
        "fill_constant", {}, {"Out": temperature}, {"shape": [1], "value": settings.temperature}
    )
    ones = _op("scale", _op("reduce_sum", user, dim=[1], keep_dim=True), scale=0.0, bias=1.0)
    queries = _joined(_op("elementwise_div", user, Y=temperature), ones, "user.vectors")
    counts = _op("cast", block.create_var("item.counts", [-1, 1], "int64"), out_dtype=_FLOAT64)
    logs = _op("cast", _op("log", _op("scale", counts, bias=1.0)), out_dtype=_FLOAT32)
    vectors = _joined(item, _op("scale", logs, scale=settings.popularity), "item.vectors")
    terms = _op("cast", _op("elementwise_mul", queries, Y=vectors), out_dtype=_FLOAT64)
    _op("reduce_sum", terms, "score", dim=[1])

    candidates = block.create_var("candidates", [-1, settings.width + 1])
    excluded = block.create_var("excluded", [-1, 1], "int64", lod_level=1)
    among = {"W": candidates, "Exclude": excluded}
    outputs = {"Scores": "recommend.scores", "Found": "recommend.items"}
    block.append_op("search_top_k", {"Query": queries} | among, outputs)

    # A last number of 0 leaves the cosine. An item of which nothing is known is like no other.
    is_known = _op("sign", _squared_length(item))
    neighbour_queries = _joined(item, _op("scale", is_known, scale=0.0), "similar.queries")
    outputs = {"Scores": "similar.cosines", "Found": "similar.items"}
    block.append_op("search_top_k", {"Query": neighbour_queries} | among, outputs)
    is_blank = _op("scale", is_known, scale=-1.0, bias=1.0)
    _op("masked_fill", block.var("similar.cosines"), "similar.scores", Mask=is_blank, value=-np.inf)
    return program


def run_alone(program: fluid.Program, feed: dict[str, Any], fetch: fluid.Variable | str) -> Vectors:
    """Runs the part of a program that needs only the feeds, on the CPU."""
    executor = fluid.Executor(fluid.CPUPlace())
    return np.asarray(executor.run(program, feed, [fetch], scope=fluid.Scope())[0])


def unit(vectors: Vectors) -> Vectors:
    """Scales each row to length 1. Zeros stay zeros."""
    lengths = np.sqrt(np.einsum("ij,ij->i", vectors, vectors))[:, None]
    return np.asarray(vectors / np.maximum(lengths, np.float32(1e-20)))


def _tower(name: str, width: int, has_features: bool) -> fluid.Variable:
    rows = rows_of(name, width)
    if has_features:
        rows += _sum_of_features(name, rows_of(f"{name}.features", width, 1))
    return layers.l2_normalize(rows, 1)


def _final_tower(program: fluid.Program, name: str, has_features: bool) -> fluid.Variable:
    """An id that was trained on keeps its vector. Any other has only its features."""
    block = program.global_block()

    def look_up(feed: str, lod_level: int = 0) -> fluid.Variable:
        keys = block.create_var(feed, [-1, 1], "int64", lod_level)
        inputs, rows = {"W": TABLE, "Ids": keys}, f"{feed}.rows"
        attrs = {"is_test": True, "padding_idx": MISSING, "literal_padding": True}
        block.append_op("lookup_sparse_table", inputs, {"Out": rows}, attrs)
        return block.var(rows)

    rows = look_up(name)
    if not has_features:
        return rows
    described = _op("norm", _sum_of_features(name, look_up(f"{name}.features", 1)), epsilon=0.0)
    return _op("elementwise_add", rows, Y=_op("masked_fill", described, Mask=_squared_length(rows)))


def _sum_of_features(name: str, rows: fluid.Variable) -> fluid.Variable:
    factors = rows.block.create_var(f"{name}.factors", [-1, 1], lod_level=1, stop_gradient=True)
    return _op("sequence_pool", rows, f"{name}.sums", Weights=factors, pooltype="SUM")


def _squared_length(vectors: fluid.Variable) -> fluid.Variable:
    return _op("reduce_sum", _op("square", vectors), dim=[1], keep_dim=True)


def _joined(vectors: fluid.Variable, last: fluid.Variable, name: str) -> fluid.Variable:
    vectors.block.append_op("concat", {"X": [vectors, last]}, {"Out": name}, {"axis": 1})
    return vectors.block.var(name)


def _op(type: str, x: fluid.Variable, name: str | None = None, **others: Any) -> fluid.Variable:
    """Appends to the program of `x`. Layers use the default one, which is not for threads."""
    out = x.block.create_var(name or f"{type}.{len(x.block.ops)}")
    x.block.append_op(type, {"X": x, **others}, {"Out": out})
    return out
