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

# Entries of a run's identity.
DIGEST, KEY_RULE, STREAM = "data.digest", "data.key-rule", "stream"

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


def job_to_resume(workspace: Workspace, overwrite: bool) -> dict[str, Any] | None:
    """Returns the identity of the run that --resume must go on with, if there is one."""
    state = unfinished[1] if (unfinished := workspace.furthest()) else None
    if state is None and not (overwrite or workspace.has_begun()):
        state = state_in(workspace.published)
    return state.job if state else None


def key_rule_of(job: dict[str, Any]) -> int:
    """Releases 0.1 and 0.2 each had one rule, and did not record it."""
    return int(job.get(KEY_RULE, 2 if DIGEST in job else 1))


def saved_job(workspace: Workspace, is_finished: bool = False) -> dict[str, Any] | None:
    """Returns the identity of the folder's unfinished run, or else of its finished one."""
    if not is_finished and (unfinished := workspace.furthest()):
        return unfinished[1].job
    try:
        state = state_in(workspace.published)
    except InputError:
        return None
    return state.job if state else None


def require_no_unfinished_stream(workspace: Workspace) -> None:
    """An update in place would start from the older model, and discard the stream's rows."""
    if (unfinished := workspace.furthest()) and STREAM in unfinished[1].job:
        raise InputError(
            f"{workspace.published.parent} has a stream's checkpoint, with rows that its model "
            "lacks; run that stream's command again first, or choose another --out"
        )


def take_edges(job: dict[str, Any], recipe: Recipe) -> None:
    """A resumed run keeps its buckets, though the release that began it chose them otherwise."""
    saved = {column["namespace"]: column for column in job.get("columns", ())}
    for column in recipe.with_role("number"):
        found = saved.get(column.namespace, {})
        column.edges = found.get("edges", column.edges)
        if len(by_position := found.get("position_edges", [])) == len(column.position_edges):
            column.position_edges = by_position


def _differences(identity: dict[str, Any], data: Dataset, state: RunState) -> list[str]:
    if DIGEST not in state.job:
        sums, crcs = zip(*map(_older_checksums, (data.train, data.valid)), strict=True)
        identity = {"data": list(sums), "data.crc32": list(crcs)} | identity
        del identity[DIGEST]
    # A run of format version 1 did not record these two.
    saved = (
        {name: identity.get(name) for name in ("data.crc32", "init-from")}
        | {KEY_RULE: key_rule_of(state.job)}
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
