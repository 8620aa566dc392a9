"""The models of labels, as programs.

Each id has one row. For each model that is averaged, and within that for each label, the row has a
block: a weight, and then a vector.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any, Literal

import sparsefluid as fluid
from sparsefluid import distributed, layers, optimizer
from sparsefluid.initializer import Constant

from .._errors import InputError
from .._reading._recipe import Recipe, Target

PREFIX = "weights."  # Of every variable that a saved model has a file for.
TABLE, BIAS = f"{PREFIX}ids", f"{PREFIX}bias"
VARIABLES = [
    f"{PREFIX}{pattern}" for pattern in ("ids", "bias", "deep.*", "cross.*", "mix.*", "member.*")
]
Kind = Literal["lr", "fm", "deepfm", "dcn"]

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
class Member:
    model: Kind
    width: int  # 0 for lr.


@dataclass(frozen=True)
class Settings:
    model: Literal[Kind, "average"]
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
    crosses: list[list[str]] = field(default_factory=list)  # Of namespaces.
    knots: int | None = None
    members: list[Member] = field(default_factory=list)  # Of an average.
    negative_rate: float = 1.0
    cooling: bool = False  # Whether the rate falls to zero within each epoch.

    def members_by_prefix(self) -> dict[str, Member]:
        """By the start of their weights' names. Any model but an average is its own only one."""
        if self.model == "average":
            return {f"member.{at}.": member for at, member in enumerate(self.members)}
        return {"": Member(self.model, 0 if self.model == "lr" else self.width)}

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
    """It is fed what `Encoder.feeds` gives.

    To train, also `label` in standard units, `share`, each sample's share of the loss, `rate` and
    `l2`. Those two are feeds so that a checkpoint does not fix them.
    """

    startup: fluid.Program
    train: fluid.Program
    test: fluid.Program
    score: fluid.Variable  # For each label, a chance, or a number in the label's units.
    loss: fluid.Variable  # Without the penalty. That of an average is its members' mean.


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
        objective = _sum(losses) + layers.reduce_sum(squares * share) * fluid.data("l2", [1])
        loss = _mean(losses)
        sparse, rate = [TABLE, BIAS], fluid.data("rate", [1])
        chosen = _optimizer(settings, rate)
        if distributed.size() > 1:
            chosen = distributed.distributed_optimizer(chosen)
        chosen.minimize(objective, parameter_list=sparse)
        if len(train.global_block().all_parameters()) > len(sparse):
            dense_rate = rate * _DENSE_SHARES[settings.optimizer]
            optimizer.Adam(dense_rate).minimize(objective, no_grad_set=sparse)
    return Network(startup, train, test, score, loss)


def starting_bias(target: Target) -> float:
    chance = min(max(target.mean, 1e-6), 1 - 1e-6)
    return math.log(chance / (1 - chance)) if target.classes else 0


def _optimizer(settings: Settings, rate: fluid.Variable) -> Any:
    adagrads = {"adagrad": optimizer.Adagrad, "rowwise-adagrad": optimizer.RowwiseAdagrad}
    if settings.optimizer in adagrads:
        return adagrads[settings.optimizer](rate, _LEAST_ROOT, settings.initial_squares)
    others: dict[str, Any] = {"adam": optimizer.Adam, "ftrl": optimizer.Ftrl, "sgd": optimizer.SGD}
    return others[settings.optimizer](rate)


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
    """Each member's outputs without the bias, and the sum of the squares of each sample's rows."""
    fields, within_bags = _fields(settings, recipe, settings.row_width(heads), tiering)
    sums, squares = layers.sum_and_squares(fields)
    squares = _sum([squares, *within_bags])
    outputs, end = [], 0
    for prefix, member in settings.members_by_prefix().items():
        begin, end = end, end + heads * (1 + member.width)
        own = (_part(x, 1, begin, end) for x in (sums, squares))
        terms = _factorized(prefix, member, heads, *own)
        if member.model in ("deepfm", "dcn"):
            flat = layers.reshape(
                _part(fields, 2, begin, end), [-1, fields.shape[1] * (end - begin)]
            )
            hidden = _hidden_layers(prefix, flat, settings.hidden)
            terms.append(_dense(f"{prefix}deep.out", hidden, heads, bias=False))
        if member.model == "dcn":
            crossed = _cross_layers(prefix, flat)
            terms.append(_dense(f"{prefix}cross.out", crossed, heads, bias=False))
        outputs.append(layers.sum(terms))
    return outputs, _sum_of_each_row(squares)


def _fields(
    settings: Settings, recipe: Recipe, width: int, tiering: Tiering
) -> tuple[fluid.Variable, list[fluid.Variable]]:
    """[samples, fields, width], and what each bag with values adds to the sum of their squares."""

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


def _factorized(
    prefix: str, member: Member, heads: int, sums: fluid.Variable, squares: fluid.Variable
) -> list[fluid.Variable]:
    """The terms that come of the weights and of the pairs of vectors."""
    block = 1 + member.width
    if heads > 1:
        sums, squares = (layers.reshape(x, [-1, block]) for x in (sums, squares))
    terms = [layers.slice(sums, [1], [0], [1])]
    if member.model in ("fm", "deepfm"):
        # The sum over all pairs is half of: the square of the sum, less the sum of the squares.
        pairs = layers.slice(layers.square(sums) - squares, [1], [1], [block])
        terms.append(_sum_of_each_row(pairs) * 0.5)
    if heads == 1:
        return terms
    # A head starts as a model of its own, and learns how much to take from the others.
    own, mix = layers.reshape(_sum(terms), [-1, heads]), f"{PREFIX}{prefix}mix.w"
    return [own, layers.fc(own, heads, 1, fluid.ParamAttr(mix, Constant(0)), bias_attr=False)]


def _hidden_layers(prefix: str, x: fluid.Variable, sizes: list[int]) -> fluid.Variable:
    for i, size in enumerate(sizes):
        x = _dense(f"{prefix}deep.{i}", x, size, "relu")
    return x


def _cross_layers(prefix: str, first: fluid.Variable) -> fluid.Variable:
    """Those of DCN V2, with matrices of low rank."""
    x = first
    for i in range(_CROSS_LAYERS):
        narrow = _dense(f"{prefix}cross.{i}.down", x, _CROSS_RANK, bias=False)
        x = first * _dense(f"{prefix}cross.{i}.up", narrow, first.shape[1]) + x
    return x


def _dense(
    name: str, x: fluid.Variable, size: int, act: str | None = None, bias: bool = True
) -> fluid.Variable:
    weights, biases = f"{PREFIX}{name}.w", f"{PREFIX}{name}.b"
    return layers.fc(x, size, param_attr=weights, bias_attr=biases if bias else False, act=act)


def _part(x: fluid.Variable, axis: int, begin: int, end: int) -> fluid.Variable:
    return x if end - begin == x.shape[axis] else layers.slice(x, [axis], [begin], [end])


def _sum(terms: list[fluid.Variable]) -> fluid.Variable:
    return layers.sum(terms) if len(terms) > 1 else terms[0]


def _mean(terms: list[fluid.Variable]) -> fluid.Variable:
    return layers.sum(terms) * (1 / len(terms)) if len(terms) > 1 else terms[0]


def _sum_of_each_row(x: fluid.Variable) -> fluid.Variable:
    return layers.reduce_sum(x, 1, keep_dim=True)
