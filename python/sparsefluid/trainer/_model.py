"""The factorization machine: a weight for each id, and a vector whose dot products score pairs."""

from dataclasses import dataclass

import sparsefluid as fluid
from sparsefluid import layers
from sparsefluid.initializer import Constant


@dataclass(frozen=True)
class Settings:
    width: int = 16
    learning_rate: float = 0.1
    l2: float = 0.1  # The factor on the squares of each sample's rows.
    batch_size: int = 1024
    seed: int = 0

    @staticmethod
    def for_task(is_binary: bool) -> "Settings":
        """The log loss has gentler gradients than the squared error, so it gets less penalty."""
        return Settings(learning_rate=0.03, l2=0.02) if is_binary else Settings()


@dataclass(frozen=True)
class Model:
    """Its programs are fed `keys`, a bag for each sample, and for training `label`."""

    startup: fluid.Program
    train: fluid.Program
    test: fluid.Program
    score: fluid.Variable
    loss: fluid.Variable  # Without the penalty.
    table: str  # One that has a row for every key.


def factorization_machine(settings: Settings, is_binary: bool, initial_bias: float) -> Model:
    train, startup = fluid.Program(), fluid.Program()
    train.random_seed = settings.seed
    with fluid.program_guard(train, startup), fluid.unique_name.guard():
        keys = layers.data("keys", [1], dtype="int64", lod_level=1)
        label = layers.data("label", [1])
        weights = layers.sparse_embedding(
            keys, 1, param_attr=fluid.ParamAttr("weights", Constant())
        )
        vectors = layers.sparse_embedding(keys, settings.width, param_attr="vectors")
        bias = layers.create_parameter([1], "float32", "bias", None, True, Constant(initial_bias))

        # The sum over all pairs is half of: the square of the sum, less the sum of the squares.
        squares = _sum_per_sample(_squared_norms(vectors))
        pairs = layers.elementwise_sub(_squared_norms(_sum_per_sample(vectors)), squares)
        terms = layers.sum([_sum_per_sample(weights), layers.scale(pairs, 0.5)])
        score = layers.elementwise_add(terms, bias)
        test = train.clone(for_test=True)

        cost = layers.sigmoid_cross_entropy_with_logits if is_binary else layers.square_error_cost
        loss = layers.mean(cost(score, label))
        penalty = layers.mean(layers.sum([squares, _sum_per_sample(_squared_norms(weights))]))
        objective = layers.sum([loss, layers.scale(penalty, settings.l2)])
        fluid.optimizer.Adagrad(settings.learning_rate).minimize(objective)
    return Model(startup, train, test, score, loss, "weights")


def _sum_per_sample(rows: fluid.Variable) -> fluid.Variable:
    return layers.sequence_pool(rows, "sum")


def _squared_norms(rows: fluid.Variable) -> fluid.Variable:
    return layers.reduce_sum(layers.elementwise_mul(rows, rows), dim=1, keep_dim=True)
