"""The trainer's reader, for a program of the user's own."""

import re
from collections.abc import Iterator, Mapping, Sequence
from os import PathLike
from typing import Any

import numpy as np

from sparsefluid import features
from sparsefluid._runtime._data import rank_and_size
from sparsefluid.io import local_path

from .._errors import InputError
from .._reading._columns import Columns, Roles
from .._reading._inputs import open_inputs, without_later_columns
from .._reading._new_recipes import make_recipe
from .._reading._recipe import EVERYTHING, NEWEST_KEY_RULE, UNSTATED_KEY_RULE, Format, Recipe
from .._reading._samples import Samples, bag_names, offsets_and_items, taken
from .._reading._sources import FileOptions
from .._threads import prefetched
from ._dataset import Dataset
from ._loading import Loader
from ._ranks import part_of
from ._rows import Rows


def batches(
    files: Any,
    *,
    label: str | int | None = None,
    ids: Columns = (),
    numeric: Columns = (),
    bags: Mapping[str | int, str] | None = None,
    weight: str | int | None = None,
    ignore: Columns = (),
    sep: str | None = None,
    encoding: str = "utf-8",
    header: bool | None = None,
    quotes: bool | None = None,
    batch_size: int = 1024,
    epochs: int = 1,
    shuffle: bool = True,
    seed: int = 0,
    missing: float = 0.0,
    format: Format | None = None,
    names: str | Sequence[str] | None = None,
    backslash_escapes: bool | None = None,
    cache: str | PathLike[str] | None = None,
    key_rule: int | None = None,
    comment: str | None = None,
    sheet: str | None = None,
) -> Iterator[dict[str, Any]]:
    """Reads the files or the table now, as `train` does, and then yields feeds by column name.

    A column of ids or of `bags`, which maps columns to separators, is a `(keys, offsets)` pair.
    Any other is float32 [rows, 1], or wider for lists: a `missing` number has that value, and
    labels of -1 and 1 become 0 and 1. The values of libsvm's and libffm's `features` are the pair
    `features.values`. Only the last batch of an epoch may be short.

    `key_rule` is 3 for a new table, and for a stored one the rule that made it. Without it, an id
    whose key differs between the rules raises.

    In a job, each rank gets its part of every batch, which may have no rows, so give all ranks the
    same files. Inside `distributed.training_apart()`, a rank gets every row.
    """
    if batch_size < 1 or epochs < 0:
        raise InputError("batch_size must be at least 1, and epochs at least 0")
    if key_rule is not None and key_rule not in range(1, NEWEST_KEY_RULE + 1):
        raise InputError(f"key_rule must be from 1 to {NEWEST_KEY_RULE}")
    key_rule, place = key_rule or UNSTATED_KEY_RULE, rank_and_size()
    roles = Roles.among(locals(), [] if label is None else [label])
    sources = open_inputs(files, "the table", key_rule, roles.guiding(FileOptions.among(locals())))
    roles = without_later_columns(sources, roles)
    named = "".join([*roles.ids, *roles.numeric, *roles.ignore, *map(str, bags or ())])
    if (
        label is None
        and header is None
        and not names
        and sources[0].layout.format == "csv"
        and re.fullmatch(r"[-,\d\s]+", named)
    ):
        raise InputError("with no label and columns by number, pass header=True or header=False")
    recipe = make_recipe(sources[0], roles, key_rule)
    columns = recipe.with_role(*EVERYTHING)
    if len({column.name for column in columns}) < len(columns):
        raise InputError("feeds go by name, so ignore all but one of the columns that share one")
    loader = Loader(recipe, cache=None if cache is None else local_path(cache), is_collective=False)
    data = Dataset(Rows(loader.load(sources), recipe))
    arrays = ["ids", "numbers", *bag_names(recipe), "label", "weight"]

    def feeds(epoch: int) -> Iterator[dict[str, Any]]:
        random = np.random.default_rng([seed, epoch]) if shuffle else None
        for window, batches in data.train.windows(arrays, batch_size, random):
            window["numbers"] = np.nan_to_num(window["numbers"], nan=missing)
            if recipe.labels and data.classes(0) == [-1, 1]:
                window["label"] = window["label"] > 0
            yield from (_by_name(taken(window, part_of(rows, *place)), recipe) for rows in batches)

    return prefetched((feed for epoch in range(epochs) for feed in feeds(epoch)), depth=8)


def _by_name(samples: Samples, recipe: Recipe) -> dict[str, Any]:
    feed: dict[str, Any] = {}
    for column, keys in zip(recipe.in_order("id"), samples["ids"].T, strict=True):
        is_present = keys != features.MISSING  # A missing id is an empty bag.
        feed[column.name] = keys[is_present], np.cumsum(np.r_[0, is_present])
    at = 0
    for column in recipe.in_order("number"):
        feed[column.name] = samples["numbers"][:, at : at + column.width].astype(np.float32)
        at += column.width
    for i, column in enumerate(recipe.bags):
        for suffix in ["", ".values"][: 1 + column.has_values]:
            feed[column.name + suffix] = offsets_and_items(samples[f"bag.{i}{suffix}"])[::-1]
    for column in recipe.with_role("label", "weight"):
        feed[column.name] = samples[column.role][:, None].astype(np.float32)
    return feed
