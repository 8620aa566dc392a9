"""Lays samples out as the models' feeds, so that any of their rows can be taken quickly."""

from typing import Any

import numpy as np
import pyarrow as pa

from sparsefluid import features

from .._reading._recipe import Recipe
from .._reading._samples import Integers

_CELLS_IN_CACHE = 1 << 17


def feed_names(recipe: Recipe) -> list[str]:
    return ["keys"] * bool(recipe.singles) + [f"bag.{i}" for i in range(len(recipe.bags))]


class Feeds:
    """`keys` has a row for each sample, with a key for each id and number. A bag is ragged."""

    def __init__(self, recipe: Recipe, samples: pa.Table) -> None:
        singles, done = recipe.singles, 0
        keys = np.empty((len(samples), len(singles)), np.int64)
        for part in samples.to_batches(max(64, _CELLS_IN_CACHE // samples.num_columns)):
            for column, out in zip(singles, keys[done : done + len(part)].T, strict=True):
                cells = part[column.namespace].to_numpy()
                is_number = column.role == "number"
                out[:] = (
                    features.bucket_keys(column.namespace, cells, column.edges)
                    if is_number
                    else cells
                )
            done += len(part)
        bags = [samples[column.namespace].combine_chunks() for column in recipe.bags]
        self._values = dict(zip(feed_names(recipe), [keys] * bool(singles) + bags, strict=True))

    def of(self, rows: Integers) -> dict[str, Any]:
        return {
            name: values.take(rows, axis=0) if name == "keys" else values.take(rows)
            for name, values in self._values.items()
        }
