"""Decides where a run with --resume goes on from."""

import zlib
from pathlib import Path
from typing import Any

import numpy as np

from .._dataset._dataset import Dataset
from .._dataset._rows import Rows
from .._errors import InputError
from .._reading._recipe import EVERYTHING, Recipe
from .._reading._samples import bag_names, offsets_and_items
from ._folder import Workspace, state_in
from ._progress import RunState

DIGEST = "data.digest"

# What a run had that was saved before these could be chosen.
_LATER_SETTINGS: dict[str, Any] = {"precision": "float32", "eviction": "lru", "all-rows": False}
_LATER_SETTINGS |= {"crosses": [], "knots": None, "members": [], "negative_rate": 1.0}
_LATER_SETTINGS |= {"cooling": False}


def resume_point(
    workspace: Workspace,
    identity: dict[str, Any],
    data: Dataset,
    epochs: int | None,
    overwrite: bool,
) -> tuple[Path, RunState] | None:
    """A folder of checkpoints and the newest one's state, or None to start afresh."""

    def require_same(state: RunState) -> None:
        if differing := _differences(identity, data, state):
            folder, listed = workspace.published.parent, ", ".join(differing)
            raise InputError(f"cannot resume: the run in {folder} differs in {listed}")

    if unfinished := workspace.furthest():
        require_same(unfinished[1])
        return unfinished
    if overwrite or workspace.has_begun():
        # The model that is there is one to replace, unless this very run died after publishing it.
        try:
            state = state_in(workspace.published)
        except InputError:
            return None
        if (
            state is None
            or _differences(identity, data, state)
            or (overwrite and state.epochs != epochs)
        ):
            return None
    elif state := state_in(workspace.published):
        require_same(state)
    else:
        return None
    workspace.reopen()
    return workspace.best, state


def older_run(workspace: Workspace, overwrite: bool) -> dict[str, Any] | None:
    """The identity of the run that must be resumed, if release 0.1 began it.

    Such a run goes on with that release's keys, edges, starting rate and order of rows.
    """
    state = unfinished[1] if (unfinished := workspace.furthest()) else None
    if state is None and not (overwrite or workspace.has_begun()):
        state = state_in(workspace.published)
    return state.job if state and DIGEST not in state.job else None


def take_edges(older: dict[str, Any], recipe: Recipe) -> None:
    edges = {column["namespace"]: column["edges"] for column in older.get("columns", ())}
    for column in recipe.with_role("number"):
        column.edges = edges.get(column.namespace, column.edges)


def _differences(identity: dict[str, Any], data: Dataset, state: RunState) -> list[str]:
    if DIGEST not in state.job:
        sums, crcs = zip(*map(_older_checksums, (data.train, data.valid)), strict=True)
        identity = {"data": list(sums), "data.crc32": list(crcs)} | identity
        del identity[DIGEST]
    # A run of format version 1 did not record these two.
    saved = (
        {name: identity.get(name) for name in ("data.crc32", "init-from")}
        | _LATER_SETTINGS
        | state.job
    )
    differing = (name.partition(".")[0] for name in identity if identity[name] != saved.get(name))
    return list(dict.fromkeys(differing))


def _older_checksums(rows: Rows) -> tuple[list[int], list[int]]:
    """Of each block's columns in turn: one of their sums, and one of their values."""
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
