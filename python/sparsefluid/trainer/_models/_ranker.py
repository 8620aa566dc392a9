"""What a file in `_rankers/` defines, and the parts that it builds its model from."""

from collections.abc import Callable
from dataclasses import dataclass

from sparsefluid import ParamAttr, Variable, layers
from sparsefluid.initializer import Constant


@dataclass(frozen=True)
class Inputs:
    """One model's share of the ids' rows. For each label, that is a weight and then a vector."""

    prefix: str  # The names of the model's variables start with it.
    heads: int  # The number of labels.
    width: int  # The length of a vector.
    hidden: list[int]
    rows: Callable[[], Variable]  # Returns [samples, fields, heads * (1 + width)].
    sums: Variable  # The rows summed over the fields, as [samples * heads, 1 + width].
    squares: Variable  # The sums of their squares, in the same shape.

    def weight_sum(self) -> Variable:
        """Returns the sum of the ids' weights, as [samples * heads, 1]."""
        return layers.slice(self.sums, [1], [0], [1])

    def pair_sum(self) -> Variable:
        """Returns the sum of the dot products of all pairs of vectors, as [samples * heads, 1]."""
        # The square of the sum, less the sum of the squares, counts each pair twice.
        pairs = layers.slice(layers.square(self.sums) - self.squares, [1], [1], [1 + self.width])
        return sum_of_each_row(pairs) * 0.5

    def mixed(self, terms: list[Variable]) -> list[Variable]:
        """Turns terms of [samples * heads, 1] into terms of [samples, heads].

        A head starts as a model of its own, and learns how much to take from the others.
        """
        if self.heads == 1:
            return terms
        own = layers.reshape(sum_of(terms), [-1, self.heads])
        return [own, self.dense_from_zero("mix", own, self.heads)]

    def flat_rows(self) -> Variable:
        """Returns each sample's rows side by side."""
        rows = self.rows()
        return layers.reshape(rows, [-1, rows.shape[1] * rows.shape[2]])

    def deep(self, x: Variable) -> Variable:
        """Returns the output of the hidden layers, as [samples, heads]. Their name is "deep"."""
        for i, size in enumerate(self.hidden):
            x = self.dense(f"deep.{i}", x, size, "relu")
        return self.dense("deep.out", x, self.heads, bias=False)

    def dense(
        self, name: str, x: Variable, size: int, act: str | None = None, bias: bool = True
    ) -> Variable:
        weights, biases = f"{self.prefix}{name}.w", f"{self.prefix}{name}.b"
        return layers.fc(x, size, param_attr=weights, bias_attr=biases if bias else False, act=act)

    def dense_from_zero(self, name: str, x: Variable, size: int) -> Variable:
        """Multiplies by a matrix that starts as zeros, so the layer adds nothing at first."""
        weights = ParamAttr(f"{self.prefix}{name}.w", Constant(0))
        return layers.fc(x, size, param_attr=weights, bias_attr=False)


@dataclass(frozen=True)
class Ranker:
    terms: Callable[[Inputs], list[Variable]]  # Each is [samples, heads]. The output is their sum.
    settings: tuple[str, ...] = ()  # Which of "width", "hidden" and "precision" affect it.
    layers: tuple[str, ...] = ()  # The names of its layers, up to the first dot.
    turn_in_auto: int | None = None  # When `--model auto` tries it, if it does.
    rate_factor: float = 1  # `--model auto` tries it at the default model's rate times this.


def sum_of(terms: list[Variable]) -> Variable:
    return layers.sum(terms) if len(terms) > 1 else terms[0]


def sum_of_each_row(x: Variable) -> Variable:
    return layers.reduce_sum(x, 1, keep_dim=True)
