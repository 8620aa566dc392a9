"""Builds the programs of a model of labels, around the rankers in `_rankers/`.

Each id has one row. For each model that is averaged, and within that for each label, the row has a
block: a weight, and then a vector.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass, field
from functools import partial
from pathlib import Path
from typing import Any, Literal

import sparsefluid as fluid
from sparsefluid import distributed, layers, optimizer

from .._errors import InputError
from .._reading._recipe import Recipe, Target
from ._ranker import Inputs, sum_of, sum_of_each_row
from ._rankers import RANKERS

PREFIX = "weights."  # Every variable that a saved model has a file for starts with it.
TABLE, BIAS = f"{PREFIX}ids", f"{PREFIX}bias"
_LAYERS = {"mix", "member"}.union(*(ranker.layers for ranker in RANKERS.values()))
VARIABLES = [TABLE, BIAS, *(f"{PREFIX}{layer}.*" for layer in sorted(_LAYERS))]

Optimizer = Literal["adagrad", "rowwise-adagrad", "adam", "ftrl", "sgd"]
Precision = Literal["float32", "tf32", "bfloat16"]
Eviction = Literal["lru", "lfu"]

# Dense layers always use Adam, at this share of the table's rate, so that one search suits both.
_OPTIMIZERS: dict[Optimizer, tuple[Any, float]] = {
    "adagrad": (optimizer.Adagrad, 0.005),
    "rowwise-adagrad": (optimizer.RowwiseAdagrad, 0.005),
    "adam": (optimizer.Adam, 0.25),
    "ftrl": (optimizer.Ftrl, 0.02),
    "sgd": (optimizer.SGD, 0.001),
}
LEAST_ROOT = 1e-10  # Adagrad's epsilon.


@dataclass(frozen=True)
class Member:
    model: str
    width: int  # A model without vectors has 0.


@dataclass(frozen=True)
class Settings:
    model: str  # The name of a ranker, or "average".
    width: int
    hidden: list[int]
    optimizer: Optimizer
    rate: float
    l2: float  # The factor on the squares of each sample's rows.
    initial_squares: float  # Where Adagrad's sums of squared gradients start.
    batch_size: int
    seed: int
    min_count: int | None
    max_keys: int | None
    precision: Precision = "float32"  # Only training's products use it.
    eviction: Eviction = "lru"
    crosses: list[list[str]] = field(default_factory=list)  # Each is a list of namespaces.
    knots: int | None = None
    members: list[Member] = field(default_factory=list)  # Only an average has any.
    negative_rate: float = 1.0
    cooling: bool = False  # Whether the rate falls to zero within each epoch.

    def __post_init__(self) -> None:
        known = [*RANKERS, "average"]
        if self.model not in known or any(it.model not in RANKERS for it in self.members):
            raise ValueError(f'"model" must be one of {", ".join(known)}')

    def members_by_prefix(self) -> dict[str, Member]:
        """Returns the models by the start of their weights' names. Only an average has several."""
        if self.model == "average":
            return {f"member.{at}.": member for at, member in enumerate(self.members)}
        has_vectors = "width" in RANKERS[self.model].settings
        return {"": Member(self.model, self.width if has_vectors else 0)}

    def uses(self, setting: str) -> bool:
        """Returns whether "width", "hidden" or "precision" affects the model."""
        members = self.members_by_prefix().values()
        return any(setting in RANKERS[member.model].settings for member in members)

    def row_width(self, heads: int) -> int:
        return heads * sum(1 + member.width for member in self.members_by_prefix().values())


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
    """The programs of a model of labels, which take what `Encoder.feeds` gives.

    Training also takes `label` in standard units, `share`, each sample's share of the loss, `rate`
    and `l2`. The last two are feeds so that a checkpoint does not fix them.
    """

    startup: fluid.Program
    train: fluid.Program
    test: fluid.Program
    score: fluid.Variable  # For each label, a chance, or a number in the label's units.
    loss: fluid.Variable  # The penalty is left out. An average has its members' mean.


def build(
    settings: Settings, recipe: Recipe, targets: Sequence[Target], tiering: Tiering
) -> Network:
    train, startup, heads = fluid.Program(), fluid.Program(), len(targets)
    train.random_seed = settings.seed
    with fluid.program_guard(train, startup), fluid.unique_name.guard():
        outputs, squares = _forward(settings, recipe, heads, tiering)
        bias = layers.create_parameter([heads], "float32", BIAS, is_bias=True)
        outputs = [output + bias for output in outputs]
        wide = layers.cast(_mean(outputs), "float64")
        score = _by_label(_score, targets, wide)
        test = train.clone(for_test=True)
        train.matmul_precision = settings.precision

        # Each member learns by its own loss, as it would alone.
        label, share = layers.data("label", [heads]), layers.data("share", [1])
        losses = [layers.reduce_sum(_by_label(_cost, targets, it, label) * share) for it in outputs]
        objective = sum_of(losses) + layers.reduce_sum(squares * share) * fluid.data("l2", [1])
        loss = _mean(losses)
        sparse, rate = [TABLE, BIAS], fluid.data("rate", [1])
        kind, dense_share = _OPTIMIZERS[settings.optimizer]
        options = (LEAST_ROOT, settings.initial_squares) if "adagrad" in settings.optimizer else ()
        for_all_ranks(kind(rate, *options)).minimize(objective, parameter_list=sparse)
        if len(train.global_block().all_parameters()) > len(sparse):
            optimizer.Adam(rate * dense_share).minimize(objective, no_grad_set=sparse)
    return Network(startup, train, test, score, loss)


def starting_bias(target: Target) -> float:
    chance = min(max(target.mean, 1e-6), 1 - 1e-6)
    return math.log(chance / (1 - chance)) if target.classes else 0


def for_all_ranks(chosen: Any) -> Any:
    return distributed.distributed_optimizer(chosen) if distributed.size() > 1 else chosen


def _score(target: Target, output: fluid.Variable) -> fluid.Variable:
    return layers.sigmoid(output) if target.classes else output * target.deviation + target.mean


def _cost(target: Target, output: fluid.Variable, label: fluid.Variable) -> fluid.Variable:
    cost = layers.sigmoid_cross_entropy_with_logits if target.classes else layers.square_error_cost
    return cost(output, label)


def _by_label(
    make: Callable[..., fluid.Variable], targets: Sequence[Target], *inputs: fluid.Variable
) -> fluid.Variable:
    """Calls `make` with each target and its column of each input."""
    columns = [
        make(target, *(_part(x, 1, head, head + 1) for x in inputs))
        for head, target in enumerate(targets)
    ]
    return layers.concat(columns, axis=1) if len(columns) > 1 else columns[0]


def _forward(
    settings: Settings, recipe: Recipe, heads: int, tiering: Tiering
) -> tuple[list[fluid.Variable], fluid.Variable]:
    """Returns each member's outputs without the bias, and each sample's sum of squared rows."""
    fields, within_bags = _fields(settings, recipe, settings.row_width(heads), tiering)
    sums, squares = layers.sum_and_squares(fields)
    squares = sum_of([squares, *within_bags])
    outputs, end = [], 0
    for prefix, member in settings.members_by_prefix().items():
        begin, end = end, end + heads * (1 + member.width)
        own = [_part(x, 1, begin, end) for x in (sums, squares)]
        if heads > 1:
            own = [layers.reshape(x, [-1, 1 + member.width]) for x in own]
        rows = partial(_part, fields, 2, begin, end)
        inputs = Inputs(PREFIX + prefix, heads, member.width, settings.hidden, rows, *own)
        outputs.append(layers.sum(RANKERS[member.model].terms(inputs)))
    return outputs, sum_of_each_row(squares)


def _fields(
    settings: Settings, recipe: Recipe, width: int, tiering: Tiering
) -> tuple[fluid.Variable, list[fluid.Variable]]:
    """Returns [samples, fields, width], and what each bag with values adds to their squares."""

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
    if count := recipe.key_count + len(settings.crosses):
        rows = layers.reshape(rows_of("keys", count, 0), [-1, count, width])
        if settings.knots:
            following = layers.reshape(rows_of("next_keys", count, 0), [-1, count, width])
            blend = layers.reshape(layers.data("blend", [count]), [-1, count, 1])
            rows = rows + (following - rows) * blend
        parts.append(rows)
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
    return layers.concat(parts, axis=1) if len(parts) > 1 else parts[0], within_bags


def _part(x: fluid.Variable, axis: int, begin: int, end: int) -> fluid.Variable:
    return x if end - begin == x.shape[axis] else layers.slice(x, [axis], [begin], [end])


def _mean(terms: list[fluid.Variable]) -> fluid.Variable:
    return layers.sum(terms) * (1 / len(terms)) if len(terms) > 1 else terms[0]
