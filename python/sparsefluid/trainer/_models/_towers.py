"""The model that recommends, as a program.

A user's or an item's vector is the row of its id plus those of its features, at unit length.
"""

from dataclasses import dataclass
from typing import Any, Literal, TypeAlias

import numpy as np
import numpy.typing as npt

import sparsefluid as fluid
from sparsefluid import distributed, layers, optimizer

from .._dataset._entities import Entities
from .._reading._recipe import Recipe
from ._networks import TABLE

Vectors: TypeAlias = npt.NDArray[np.float32]

POSITIVES = 4  # For each user of a batch.
_LEAST_ROOT = 1e-10


@dataclass(frozen=True)
class TowerSettings:
    model: Literal["towers"]
    width: int
    rate: float
    temperature: float
    batch_size: int  # In users.
    negatives: int
    seed: int
    smoothing: float  # How far a trained vector moves toward those of its partners.
    popularity: float  # The factor on the log of an item's count, in its score.


@dataclass(frozen=True)
class Towers:
    startup: fluid.Program
    train: fluid.Program
    test: fluid.Program
    vectors: fluid.Variable  # Of what is fed as "user", which in `test` may be items too.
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
        chosen: Any = optimizer.RowwiseAdagrad(fluid.data("rate", [1]), _LEAST_ROOT)
        if distributed.size() > 1:
            chosen = distributed.distributed_optimizer(chosen)
        chosen.minimize(loss)
    return Towers(startup, train, test, users, loss, has_features)


def rows_of(name: str, width: int, lod_level: int = 0) -> fluid.Variable:
    keys = layers.data(name, [1], dtype="int64", lod_level=lod_level)
    return layers.sparse_embedding(
        keys, width, param_attr=TABLE, padding_idx=fluid.features.MISSING
    )


def unit(vectors: Vectors) -> Vectors:
    """Zeros stay zeros."""
    lengths = np.sqrt(np.einsum("ij,ij->i", vectors, vectors))[:, None]
    return np.asarray(vectors / np.maximum(lengths, np.float32(1e-20)))


def _tower(name: str, width: int, has_features: bool) -> fluid.Variable:
    rows = rows_of(name, width)
    if has_features:
        factors = layers.data(f"{name}.factors", [1], lod_level=1)
        rows += layers.sequence_pool(rows_of(f"{name}.features", width, 1) * factors, "sum")
    return layers.l2_normalize(rows, 1)
