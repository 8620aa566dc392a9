"""Reads a job's files once, into stores, and learns from them what the recipe still lacks."""

from collections.abc import Callable, Sequence

import numpy as np
import pyarrow as pa

from .._errors import InputError
from .._reading._columns import locate
from .._reading._numbers import Numbers
from .._reading._recipe import Recipe, Target
from .._reading._samples import numbers_of, read_samples, weights_of
from .._reading._sources import Source
from ._splits import Split, no_rows
from ._store import Store
from ._vocabulary import Vocabulary

_NUMBERS_FOR_EDGES = 1 << 22
_MOST_BUCKETS = 64


class Dataset:
    def __init__(self, recipe: Recipe) -> None:
        self.train, self.valid = Store(self._measure_labels), Store()
        self.train_classes: set[float] = set()  # The label's values, or the lowest three.
        self.valid_classes: set[float] = set()
        self.weight = self._mean = self._squares = 0.0  # Over the rows that train.
        self._recipe = recipe

    @property
    def classes(self) -> list[float]:
        return sorted(self.train_classes | self.valid_classes)[:3]

    def fingerprint(self) -> dict[str, list[list[int]]]:
        stores = self.train, self.valid
        return {
            "data": [[store.rows, store.checksum] for store in stores],
            "data.crc32": [[store.rows, store.crc32] for store in stores],
        }

    def some_labels(self) -> str:
        return ", ".join(f"{value:g}" for value in self.classes)

    def splits_the_classes(self) -> bool:
        """Whether one of two classes is so rare that training or validation has none of it."""
        return len(self.classes) == 2 and self.train_classes != self.valid_classes

    def target(self, is_classification: bool | None) -> Target:
        name, classes = self._recipe.with_role("label")[0].name, self.classes
        if len(self.train_classes) == 1:
            [only], rows = self.train_classes, "row" if len(classes) == 1 else "row to train on"
            raise InputError(f"the label {name!r} is {only:g} in every {rows}: it has one class")
        if is_classification and len(classes) > 2:
            raise InputError(
                f"the label {name!r} has more than two classes, such as {self.some_labels()}"
            )
        if is_classification is None:
            is_classification = classes in ([0, 1], [-1, 1])
        if is_classification:
            return Target(classes, (self._mean - classes[0]) / (classes[1] - classes[0]), 1.0)
        return Target(None, self._mean, (self._squares / self.weight) ** 0.5 or 1.0)

    def _measure_labels(self, block: pa.Table) -> None:
        """By block rather than by chunk, so that rounding does not depend on the files' form."""
        for column in self._recipe.with_role("label"):
            labels, weights = numbers_of(block, column), weights_of(block, self._recipe)
            if (weight := float(weights.sum())) > 0:
                mean = float(np.sum(weights * labels)) / weight
                step, share = mean - self._mean, weight / (self.weight + weight)
                self._squares += float(np.sum(weights * (labels - mean) ** 2))
                self._squares += step**2 * self.weight * share
                self._mean += step * share
                self.weight += weight


def read_dataset(
    recipe: Recipe,
    sources: Sequence[Source],
    split: Split = no_rows,
    vocabulary: Vocabulary | None = None,
    on_rows: Callable[[int], object] = lambda rows: None,
) -> Dataset:
    data, texts = Dataset(recipe), recipe.with_role("id", "bag")
    for source, chunk, samples in read_samples(recipe, sources):
        if (is_held_out := split(source, chunk)).any():
            data.valid.append(samples.take(np.flatnonzero(is_held_out)))
            data.train.append(samples.take(np.flatnonzero(~is_held_out)))
        else:
            data.train.append(samples)
        for label in recipe.with_role("label"):
            labels = numbers_of(samples, label)
            data.train_classes = _lowest_three(data.train_classes, labels[~is_held_out])
            data.valid_classes = _lowest_three(data.valid_classes, labels[is_held_out])
        if vocabulary:
            for column, at in zip(texts, locate(recipe, source, texts).values(), strict=True):
                vocabulary.add(column, chunk.columns[at], samples)
        on_rows(len(chunk))
    data.train.finish()
    data.valid.finish()
    if data.train.rows > 0 and recipe.with_role("label") and data.weight == 0:
        raise InputError(f"the weight {recipe.with_role('weight')[0].name!r} is 0 in every row")
    return data


def choose_edges(recipe: Recipe, train: Store) -> None:
    """Gives each column of numbers buckets that are about equally full, more with more rows."""
    if not (columns := recipe.with_role("number")):
        return
    share = _NUMBERS_FOR_EDGES / (train.rows * len(columns))
    drawn = [[numbers_of(block, c).copy() for c in columns] for block in train.blocks(share)]
    buckets = int(np.clip(round(train.rows ** (1 / 3) / 2), 4, _MOST_BUCKETS))
    for column, parts in zip(columns, zip(*drawn, strict=True), strict=True):
        numbers = np.concatenate(parts)
        numbers = np.sort(numbers[~np.isnan(numbers)])
        column.edges = []
        # Each bucket takes its share of what is left, so a very common value costs only one.
        for left in range(buckets, 1, -1):
            if len(numbers) > 0:
                last = numbers[max(0, len(numbers) // left - 1)]
                numbers = numbers[np.searchsorted(numbers, last, "right") :]
                column.edges += numbers[:1].tolist()


def _lowest_three(known: set[float], labels: Numbers) -> set[float]:
    return set(np.unique(np.append(labels, list(known)))[:3].tolist())
