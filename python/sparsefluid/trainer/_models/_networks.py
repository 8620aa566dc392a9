"""The models, as programs. Each id has one row: its weight, and then its vector."""

import math
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, Literal

import sparsefluid as fluid
from sparsefluid import distributed, layers, optimizer
from sparsefluid.initializer import Constant

from .._errors import InputError
from .._reading._recipe import Recipe, Target

PREFIX = "weights."  # Of every variable that a saved model has a file for.
TABLE = f"{PREFIX}ids"
VARIABLES = [f"{PREFIX}{pattern}" for pattern in ("ids", "bias", "deep.*", "cross.*")]

# Dense layers always use Adam. Its rate follows the table's, so that one search suits both.
_DENSE_SHARES = {
    "adagrad": 0.005,
    "rowwise-adagrad": 0.005,
    "adam": 0.25,
    "ftrl": 0.02,
    "sgd": 0.001,
}
_LEAST_ROOT = 1e-10
_CROSS_LAYERS, _CROSS_RANK = 2, 32


@dataclass(frozen=True)
class Settings:
    model: Literal["lr", "fm", "deepfm", "dcn"]
    width: int
    hidden: list[int]
    optimizer: Literal["adagrad", "rowwise-adagrad", "adam", "ftrl", "sgd"]
    rate: float
    l2: float  # The factor on the squares of each sample's rows.
    initial_squares: float  # Where Adagrad's sums of squared gradients start.
    batch_size: int
    seed: int
    min_count: int | None
    max_keys: int | None
    precision: Literal["float32", "tf32", "bfloat16"] = "float32"  # Of products in training.
    eviction: Literal["lru", "lfu"] = "lru"


@dataclass(frozen=True)
class Tiering:
    """Where the table's rows may be. It changes no result, so a model does not record it."""

    memory_limit: str | None = None
    spill_dir: Path | None = None

    def try_out(self) -> None:
        """Makes a small table with them, so that a mistake shows before the files are read."""
        if self.memory_limit is not None:
            fluid.Executor(fluid.CPUPlace()).run(self.small_table(), scope=fluid.Scope())

    def small_table(self) -> fluid.Program:
        with (
            fluid.program_guard(fluid.Program(), startup := fluid.Program()),
            fluid.unique_name.guard(),
        ):
            keys = layers.data("keys", [1], dtype="int64")
            try:
                layers.sparse_embedding(keys, 1, **asdict(self))
            except ValueError as error:
                raise InputError(str(error)) from None
        return startup


@dataclass(frozen=True)
class Network:
    """It is fed what `Encoder.feeds` gives.

    To train, also `label` in standard units, `share`, each sample's share of the loss, `rate` and
    `l2`. Those two are feeds so that a checkpoint does not fix them.
    """

    startup: fluid.Program
    train: fluid.Program
    test: fluid.Program
    score: fluid.Variable  # A chance, or a number in the label's units.
    loss: fluid.Variable  # Without the penalty.


def build(settings: Settings, recipe: Recipe, target: Target, tiering: Tiering) -> Network:
    train, startup = fluid.Program(), fluid.Program()
    train.random_seed = settings.seed
    with fluid.program_guard(train, startup), fluid.unique_name.guard():
        output, squares = _forward(settings, recipe, target, tiering)
        wide = layers.cast(output, "float64")
        score = layers.sigmoid(wide) if target.classes else wide * target.deviation + target.mean
        test = train.clone(for_test=True)
        train.matmul_precision = settings.precision

        label, share = layers.data("label", [1]), layers.data("share", [1])
        cost = (
            layers.sigmoid_cross_entropy_with_logits if target.classes else layers.square_error_cost
        )
        loss = layers.reduce_sum(cost(output, label) * share)
        objective = loss + layers.reduce_sum(squares * share) * fluid.data("l2", [1])
        sparse, rate = [TABLE, f"{PREFIX}bias"], fluid.data("rate", [1])
        chosen = _optimizer(settings, rate)
        if distributed.size() > 1:
            chosen = distributed.distributed_optimizer(chosen)
        chosen.minimize(objective, parameter_list=sparse)
        if len(train.global_block().all_parameters()) > len(sparse):
            dense_rate = rate * _DENSE_SHARES[settings.optimizer]
            optimizer.Adam(dense_rate).minimize(objective, no_grad_set=sparse)
    return Network(startup, train, test, score, loss)


def _optimizer(settings: Settings, rate: fluid.Variable) -> Any:
    adagrads = {"adagrad": optimizer.Adagrad, "rowwise-adagrad": optimizer.RowwiseAdagrad}
    if settings.optimizer in adagrads:
        return adagrads[settings.optimizer](rate, _LEAST_ROOT, settings.initial_squares)
    others: dict[str, Any] = {"adam": optimizer.Adam, "ftrl": optimizer.Ftrl, "sgd": optimizer.SGD}
    return others[settings.optimizer](rate)


def _forward(
    settings: Settings, recipe: Recipe, target: Target, tiering: Tiering
) -> tuple[fluid.Variable, fluid.Variable]:
    """Each sample's output, and the sum of the squares of its rows."""
    width = 1 if settings.model == "lr" else 1 + settings.width

    def rows_of(name: str, count: int, lod_level: int) -> fluid.Variable:
        return layers.sparse_embedding(
            layers.data(name, [count], dtype="int64", lod_level=lod_level),
            width,
            param_attr=TABLE,
            padding_idx=fluid.features.MISSING,
            min_count=settings.min_count,
            max_keys=settings.max_keys,
            eviction=settings.eviction,
            memory_limit=tiering.memory_limit,
            spill_dir=tiering.spill_dir,
        )

    parts, within_bags = [], []
    if count := recipe.key_count:
        parts.append(layers.reshape(rows_of("keys", count, 0), [-1, count, width]))
    for i, bag in enumerate(recipe.bags):
        rows = rows_of(f"bag.{i}", 1, 1)
        if bag.has_values:
            # Each of its ids counts as a field of its own, so their pairs count too.
            rows = rows * (layers.data(f"bag.{i}.values", [1], lod_level=1) * (1 / bag.unit))
            pooled = layers.sequence_pool(rows, "sum")
            within_bags.append(
                layers.sequence_pool(layers.square(rows), "sum") - layers.square(pooled)
            )
        else:
            pooled = layers.sequence_pool(rows, "sqrt")
        parts.append(layers.reshape(pooled, [-1, 1, width]))
    fields = layers.concat(parts, axis=1) if len(parts) > 1 else parts[0]
    sums, squares = layers.sum_and_squares(fields)
    squares = layers.sum([squares, *within_bags]) if within_bags else squares

    terms = [layers.slice(sums, [1], [0], [1])]
    if settings.model in ("fm", "deepfm"):
        # The sum over all pairs is half of: the square of the sum, less the sum of the squares.
        pairs = layers.slice(layers.square(sums) - squares, [1], [1], [width])
        terms.append(_sum_of_each_row(pairs) * 0.5)
    if settings.model in ("deepfm", "dcn"):
        flat = layers.reshape(fields, [-1, (recipe.key_count + len(recipe.bags)) * width])
        terms.append(_dense("deep.out", _hidden_layers(flat, settings.hidden), 1, bias=False))
    if settings.model == "dcn":
        terms.append(_dense("cross.out", _cross_layers(flat), 1, bias=False))

    chance = min(max(target.mean, 1e-6), 1 - 1e-6)
    start = Constant(math.log(chance / (1 - chance)) if target.classes else 0)
    bias = layers.create_parameter([1], "float32", f"{PREFIX}bias", None, True, start)
    return layers.sum(terms) + bias, _sum_of_each_row(squares)


def _hidden_layers(x: fluid.Variable, sizes: list[int]) -> fluid.Variable:
    for i, size in enumerate(sizes):
        x = _dense(f"deep.{i}", x, size, "relu")
    return x


def _cross_layers(first: fluid.Variable) -> fluid.Variable:
    """Those of DCN V2, with matrices of low rank."""
    x = first
    for i in range(_CROSS_LAYERS):
        narrow = _dense(f"cross.{i}.down", x, _CROSS_RANK, bias=False)
        x = first * _dense(f"cross.{i}.up", narrow, first.shape[1]) + x
    return x


def _dense(
    name: str, x: fluid.Variable, size: int, act: str | None = None, bias: bool = True
) -> fluid.Variable:
    weights, biases = f"{PREFIX}{name}.w", f"{PREFIX}{name}.b"
    return layers.fc(x, size, param_attr=weights, bias_attr=biases if bias else False, act=act)


def _sum_of_each_row(x: fluid.Variable) -> fluid.Variable:
    return layers.reduce_sum(x, 1, keep_dim=True)
