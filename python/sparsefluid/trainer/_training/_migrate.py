"""What it takes to resume a run that an older release began."""

import zlib
from dataclasses import replace
from typing import Any

import numpy as np

from .._dataset._dataset import Dataset
from .._dataset._rows import Rows
from .._models._networks import Settings
from .._reading._recipe import EVERYTHING, Recipe
from .._reading._samples import bag_names, offsets_and_items
from ._progress import DIGEST, KEY_RULE

# A run that was saved before these could be chosen had these values.
_LATER_SETTINGS: dict[str, Any] = {"precision": "float32", "eviction": "lru", "all-rows": False}
_LATER_SETTINGS |= {"crosses": [], "knots": None, "members": [], "negative_rate": 1.0}
_LATER_SETTINGS |= {"cooling": False}


def key_rule_of(job: dict[str, Any]) -> int:
    """Releases 0.1 and 0.2 each had one rule, and did not record it."""
    return int(job.get(KEY_RULE, 2 if DIGEST in job else 1))


def as_it_began(job: dict[str, Any], train: Rows, start: Settings, is_rate_free: bool) -> Settings:
    """Gives a run of release 0.1 its old order of rows, and returns its starting settings."""
    if not job or DIGEST in job:
        return start
    train.spreads_windows = False
    return replace(start, rate=job.get("rate", start.rate)) if is_rate_free else start


def take_edges(job: dict[str, Any], recipe: Recipe) -> None:
    """A resumed run keeps its buckets, though the release that began it chose them otherwise."""
    saved = {column["namespace"]: column for column in job.get("columns", ())}
    for column in recipe.with_role("number"):
        found = saved.get(column.namespace, {})
        column.edges = found.get("edges", column.edges)
        if len(by_position := found.get("position_edges", [])) == len(column.position_edges):
            column.position_edges = by_position


def comparable(
    identity: dict[str, Any], data: Dataset, job: dict[str, Any]
) -> tuple[dict[str, Any], dict[str, Any]]:
    """Returns this run's identity and the saved `job`, in terms that both releases have."""
    if DIGEST not in job:
        sums, crcs = zip(*map(_older_checksums, (data.train, data.valid)), strict=True)
        identity = {"data": list(sums), "data.crc32": list(crcs)} | identity
        del identity[DIGEST]
    unrecorded = {name: identity.get(name) for name in ("data.crc32", "init-from")}
    return identity, unrecorded | {KEY_RULE: key_rule_of(job)} | _LATER_SETTINGS | job


def _older_checksums(rows: Rows) -> tuple[list[int], list[int]]:
    """Returns release 0.1's two checksums: that of the columns' sums, and that of their values."""
    recipe, of_sums, of_values = rows.recipe, 0, 0
    for block in rows.blocks(["ids", "numbers", *bag_names(recipe), "label", "weight"]):
        ids, numbers, bags = iter(block["ids"].T), iter(block["numbers"].T), iter(bag_names(recipe))
        for column in recipe.in_order(*EVERYTHING):
            if column.role == "bag":
                offsets, values = offsets_and_items(block[next(bags)])
                of_values = zlib.crc32(np.diff(offsets).data, of_values)
            elif column.role in ("id", "number"):
                values = next(ids if column.role == "id" else numbers).copy()
            else:
                values = block[column.role]
            of_values = zlib.crc32(values.data, of_values)
            of_sums = zlib.crc32(values.view(np.uint64).sum().tobytes(), of_sums)
    return [rows.count, of_sums], [rows.count, of_values]
