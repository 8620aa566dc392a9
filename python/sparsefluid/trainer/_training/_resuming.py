"""Decides where a run with --resume goes on from."""

from pathlib import Path
from typing import Any

from .._errors import InputError
from ._folder import Workspace, state_in
from ._progress import RunState

# What a run had that was saved before these could be chosen.
_LATER_SETTINGS = {"precision": "float32", "eviction": "lru"}


def resume_point(
    workspace: Workspace, identity: dict[str, Any], epochs: int | None, overwrite: bool
) -> tuple[Path, RunState] | None:
    """A folder of checkpoints and the newest one's state, or None to start afresh."""
    if unfinished := workspace.furthest():
        _require_same(workspace, identity, unfinished[1])
        return unfinished
    if overwrite or workspace.has_begun():
        # The model that is there is one to replace, unless this very run died after publishing it.
        try:
            state = state_in(workspace.published)
        except InputError:
            return None
        if (
            state is None
            or _LATER_SETTINGS | state.job != identity
            or (overwrite and state.epochs != epochs)
        ):
            return None
    elif state := state_in(workspace.published):
        _require_same(workspace, identity, state)
    else:
        return None
    workspace.reopen()
    return workspace.best, state


def _require_same(workspace: Workspace, identity: dict[str, Any], state: RunState) -> None:
    # A run of format version 1 did not record these two.
    saved = (
        {name: identity[name] for name in ("data.crc32", "init-from")} | _LATER_SETTINGS | state.job
    )
    differing = [name.partition(".")[0] for name in identity if identity[name] != saved.get(name)]
    if differing:
        folder, listed = workspace.published.parent, ", ".join(dict.fromkeys(differing))
        raise InputError(f"cannot resume: the run in {folder} differs in {listed}")
