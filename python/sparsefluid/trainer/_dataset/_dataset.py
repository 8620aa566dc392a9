"""The rows that a job trains on and those that it holds out, and what their labels are like."""

import functools
import zlib
from dataclasses import dataclass, field

import numpy as np
import numpy.typing as npt

from .._errors import InputError
from .._reading._recipe import Recipe, Target
from .._reading._samples import weights_of
from ._rows import Mask, Rows
from ._splits import seeded_tenth
from ._store import Piece, Store

_LEAST_ROWS_TO_HOLD_OUT = 50


@dataclass
class Summary:
    digest: int = 0  # Of all that the rows hold, in their order.
    classes: set[float] = field(default_factory=set)  # The label's values, or the lowest three.
    weight: float = 0.0
    mean: float = 0.0
    squares: float = 0.0  # Of the labels' distances from the mean.


def summary_of(rows: Rows) -> Summary:
    """By block rather than by piece, so that rounding does not depend on the files' form."""
    found = Summary()
    for block in rows.blocks(["digest", "label", "weight"]):
        found.digest = zlib.crc32(block["digest"], found.digest)
        if (labels := block.get("label")) is None:
            continue
        found.classes = set(np.unique(np.append(labels, list(found.classes)))[:3].tolist())
        if (weight := float((weights := weights_of(block)).sum())) > 0:
            mean = float(np.sum(weights * labels)) / weight
            step, share = mean - found.mean, weight / (found.weight + weight)
            found.squares += float(np.sum(weights * (labels - mean) ** 2))
            found.squares += step**2 * found.weight * share
            found.mean += step * share
            found.weight += weight
    return found


class Dataset:
    def __init__(self, train: Rows, valid: Rows | None = None) -> None:
        self.train, self.valid = train, valid or Rows(Store(), train.recipe)
        self._of_train, self._of_valid = summary_of(self.train), summary_of(self.valid)
        if train.count > 0 and train.recipe.with_role("label") and self._of_train.weight == 0:
            [weight] = train.recipe.with_role("weight")
            raise InputError(f"the weight {weight.name!r} is 0 in every row")

    @staticmethod
    def with_a_tenth_out(store: Store, recipe: Recipe, seed: int) -> "Dataset":
        """Or with none, if the rows are few, or one class is so rare that a part would lack it."""

        @functools.cache
        def packed(first_row: int, count: int) -> npt.NDArray[np.uint8]:
            return np.packbits(seeded_tenth(seed, first_row, count))

        def is_out(piece: Piece, first_row: int) -> Mask:
            return np.unpackbits(packed(first_row, piece.rows), count=piece.rows).view(bool)

        if sum(piece.rows for piece in store.pieces) >= _LEAST_ROWS_TO_HOLD_OUT:
            data = Dataset(
                Rows(store, recipe, lambda *at: ~is_out(*at)), Rows(store, recipe, is_out)
            )
            if len(data.classes) != 2 or data._of_train.classes == data._of_valid.classes:
                return data
        return Dataset(Rows(store, recipe))

    @staticmethod
    def with_later_rows_out(store: Store, recipe: Recipe) -> "Dataset":
        def is_out(piece: Piece, _: int) -> Mask:
            return np.asarray(store.read(piece, ["is_after"])["is_after"])

        train, valid = Rows(store, recipe, lambda *at: ~is_out(*at)), Rows(store, recipe, is_out)
        if 0 in (train.count, valid.count):
            raise InputError(f"--valid-after holds out {'no' if train.count else 'every'} row")
        return Dataset(train, valid)

    @property
    def classes(self) -> list[float]:
        return sorted(self._of_train.classes | self._of_valid.classes)[:3]

    @property
    def mean_weight(self) -> float:
        return self._of_train.weight / self.train.count

    def fingerprint(self) -> list[list[int]]:
        return [
            [self.train.count, self._of_train.digest],
            [self.valid.count, self._of_valid.digest],
        ]

    def some_labels(self) -> str:
        return ", ".join(f"{value:g}" for value in self.classes)

    def target(self, is_classification: bool | None) -> Target:
        name, classes, train = (
            self.train.recipe.with_role("label")[0].name,
            self.classes,
            self._of_train,
        )
        if len(train.classes) == 1:
            [only], rows = train.classes, "row" if len(classes) == 1 else "row to train on"
            raise InputError(f"the label {name!r} is {only:g} in every {rows}: it has one class")
        if is_classification and len(classes) > 2:
            raise InputError(
                f"the label {name!r} has more than two classes, such as {self.some_labels()}"
            )
        if is_classification is None:
            is_classification = classes in ([0, 1], [-1, 1])
        if is_classification:
            return Target(classes, (train.mean - classes[0]) / (classes[1] - classes[0]), 1.0)
        return Target(None, train.mean, (train.squares / train.weight) ** 0.5 or 1.0)
