"""The trainer's reader, for a program of the user's own."""

import re
from collections.abc import Iterator, Mapping, Sequence
from itertools import starmap
from typing import Any, TypeAlias

import numpy as np
import pyarrow as pa

from sparsefluid import features

from .._errors import InputError
from .._prefetch import prefetched
from .._reading._columns import Roles, make_recipe
from .._reading._delimited import TextOptions
from .._reading._recipe import Column
from .._reading._samples import EVERYTHING, numbers_of
from .._reading._sources import Files, open_files
from ._dataset import read_dataset
from ._ranks import own_parts

_Columns: TypeAlias = str | int | Sequence[str | int]


def batches(
    files: Files,
    *,
    label: str | int | None = None,
    ids: _Columns = (),
    numeric: _Columns = (),
    bags: Mapping[str | int, str] | None = None,
    weight: str | int | None = None,
    ignore: _Columns = (),
    sep: str | None = None,
    encoding: str = "utf-8",
    header: bool | None = None,
    quotes: bool = True,
    batch_size: int = 1024,
    epochs: int = 1,
    shuffle: bool = True,
    seed: int = 0,
    missing: float = 0.0,
) -> Iterator[dict[str, Any]]:
    """Reads the files now, as `sparsefluid train` does, and then yields feeds by column name.

    A column of ids or of `bags`, which maps columns to separators, is a `(keys, offsets)` pair.
    Any other is float32 [rows, 1]: a `missing` number has that value, and labels of -1 and 1 become
    0 and 1. Only the last batch of an epoch may be short.

    After `distributed.init()`, each rank gets its part of every batch, which may have no rows.
    """
    if batch_size < 1 or epochs < 0:
        raise InputError("batch_size must be at least 1, and epochs at least 0")
    roles = Roles(
        None if label is None else str(label),
        _texts(ids),
        _texts(numeric),
        [f"{column}:{separator}" for column, separator in (bags or {}).items()],
        None if weight is None else str(weight),
        _texts(ignore),
    )
    sources = open_files(files, TextOptions(sep, encoding, header, quotes, roles.label, roles.bags))
    named = "".join([*roles.ids, *roles.numeric, *roles.ignore, *map(str, bags or ())])
    if label is None and header is None and sources[0].sep and re.fullmatch(r"[-,\d\s]+", named):
        raise InputError("with no label and columns by number, pass header=True or header=False")
    recipe = make_recipe(sources[0], roles)
    columns = recipe.with_role(*EVERYTHING)
    if len({column.name for column in columns}) < len(columns):
        raise InputError("feeds go by name, so ignore all but one of the columns that share one")
    data = read_dataset(recipe, sources)

    def feeds(epoch: int) -> Iterator[dict[str, Any]]:
        random = np.random.default_rng([seed, epoch]) if shuffle else None
        for window, batches in starmap(own_parts, data.train.windows(batch_size, random)):
            lists = {c.name: _as_lists(window, c) for c in recipe.with_role("id", "bag")}
            numbers = {}
            for column in recipe.with_role("number", "label", "weight"):
                values = np.nan_to_num(numbers_of(window, column), nan=missing)
                is_signs = column.role == "label" and data.classes == [-1, 1]
                numbers[column.name] = (values > 0 if is_signs else values).astype(np.float32)
            for rows in batches:
                feed: dict[str, Any] = {name: v[rows, None] for name, v in numbers.items()}
                for name, column_of_lists in lists.items():
                    taken = column_of_lists.take(rows)
                    feed[name] = taken.flatten().to_numpy(), taken.offsets.to_numpy()
                yield feed

    return prefetched((feed for epoch in range(epochs) for feed in feeds(epoch)), depth=8)


def _texts(columns: _Columns) -> list[str]:
    return [str(columns)] if isinstance(columns, str | int) else list(map(str, columns))


def _as_lists(samples: pa.Table, column: Column) -> pa.LargeListArray:
    """A missing id is an empty bag."""
    cells = samples[column.namespace].combine_chunks()
    if column.role == "bag":
        return cells
    is_present = cells.to_numpy() != features.MISSING
    return pa.LargeListArray.from_arrays(np.cumsum(np.r_[0, is_present]), cells.filter(is_present))
