"""Samples: a table's rows once their text has been read, as an Arrow table by namespace.

An id is a key, a bag is a list of keys, and any other column is numbers.
"""

from collections.abc import Iterator, Sequence

import numpy as np
import numpy.typing as npt
import pyarrow as pa

from sparsefluid import features

from .._errors import InputError
from ._columns import locate
from ._numbers import NumberReader, Numbers
from ._recipe import Column, Recipe, Role, Target
from ._sources import Chunk, Source
from ._text import as_text

Integers = npt.NDArray[np.int64]

FEATURES: tuple[Role, ...] = ("id", "bag", "number")
EVERYTHING: tuple[Role, ...] = (*FEATURES, "label", "weight")


def read_samples(
    recipe: Recipe,
    sources: Sequence[Source],
    roles: Sequence[Role] = EVERYTHING,
    may_be_empty: bool = False,
) -> Iterator[tuple[Source, Chunk, pa.Table]]:
    columns = sorted(recipe.with_role(*roles), key=lambda column: column.namespace)
    readers = {c.namespace: NumberReader(c) for c in columns if c.role not in ("id", "bag")}

    def read(column: Column, cells: pa.Array, chunk: Chunk) -> pa.Array:
        if reader := readers.get(column.namespace):
            return pa.array(reader.read(cells, chunk))
        text = as_text(cells, column.name, column.separator)
        if column.separator is None:
            return pa.array(features.id_keys(column.namespace, text))
        keys, offsets = features.bag_keys(column.namespace, text, column.separator)
        return pa.LargeListArray.from_arrays(offsets, keys)

    is_empty = True
    for source, positions in [(source, locate(recipe, source, columns)) for source in sources]:
        for chunk in source.chunks():
            arrays = {
                c.namespace: read(c, chunk.columns[positions[c.namespace]], chunk) for c in columns
            }
            is_empty = False
            yield source, chunk, pa.table(arrays)
    if is_empty and not may_be_empty:
        raise InputError(f"{sources[0].title} has no rows of data")
    for reader in readers.values():
        reader.finish()


def keys_of(samples: pa.Table, column: Column) -> Integers:
    """All those in a column of ids or bags, in order. A missing id has none."""
    cells = samples[column.namespace].combine_chunks()
    keys: Integers = (cells.flatten() if column.role == "bag" else cells).to_numpy()
    return keys.compress(keys != features.MISSING)


def numbers_of(samples: pa.Table, column: Column) -> Numbers:
    return np.asarray(samples[column.namespace].to_numpy())


def labels_of(samples: pa.Table, recipe: Recipe, target: Target) -> Numbers:
    """Two classes become 0 and 1."""
    [column] = recipe.with_role("label")
    labels = numbers_of(samples, column)
    if target.classes is None:
        return labels
    known = (-1, 0, 1) if target.classes in ([0, 1], [-1, 1]) else target.classes
    if (is_unknown := ~np.isin(labels, known)).any():
        raise InputError(
            f"the label {column.name!r} has the classes {target.classes[0]:g} and "
            f"{target.classes[1]:g}, but also {labels[is_unknown][0]:g}"
        )
    return np.asarray(labels == target.classes[1], np.float64)


def weights_of(samples: pa.Table, recipe: Recipe) -> Numbers:
    columns = [c for c in recipe.with_role("weight") if c.namespace in samples.column_names]
    return numbers_of(samples, columns[0]) if columns else np.ones(len(samples))
