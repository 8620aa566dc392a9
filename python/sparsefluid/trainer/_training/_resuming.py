"""Decides where a run with --resume goes on from."""

from pathlib import Path
from typing import Any

from .._dataset._dataset import Dataset
from .._errors import InputError
from ._folder import Workspace, state_in
from ._migrate import comparable
from ._progress import STREAM, RunState


def resume_point(
    workspace: Workspace,
    identity: dict[str, Any],
    data: Dataset,
    epochs: int | None,
    overwrite: bool,
) -> tuple[Path, RunState] | None:
    """Returns a folder of checkpoints and the newest one's state, or None to start afresh."""

    def require_same(state: RunState) -> None:
        if differing := _differences(identity, data, state):
            folder, listed = workspace.published.parent, ", ".join(differing)
            raise InputError(f"cannot resume: the run in {folder} differs in {listed}")

    if unfinished := workspace.furthest():
        require_same(unfinished[1])
        return unfinished
    # The model that is there is one to replace, unless this very run died after publishing it.
    may_be_replaced = overwrite or workspace.has_begun()
    if (state := finished_state(workspace, may_be_replaced)) is None:
        return None
    if not may_be_replaced:
        require_same(state)
    elif _differences(identity, data, state) or (overwrite and state.epochs != epochs):
        return None
    workspace.reopen()
    return workspace.best, state


def finished_state(workspace: Workspace, may_be_damaged: bool) -> RunState | None:
    """Returns the state of the folder's finished run. One that may be damaged, and is, is None."""
    try:
        return state_in(workspace.published)
    except InputError:
        if may_be_damaged:
            return None
        raise


def job_to_resume(workspace: Workspace, overwrite: bool) -> dict[str, Any] | None:
    """Returns the identity of the run that --resume must go on with, if there is one."""
    state = unfinished[1] if (unfinished := workspace.furthest()) else None
    if state is None and not (overwrite or workspace.has_begun()):
        state = state_in(workspace.published)
    return state.job if state else None


def saved_job(workspace: Workspace, is_finished: bool = False) -> dict[str, Any] | None:
    """Returns the identity of the folder's unfinished run, or else of its finished one."""
    if not is_finished and (unfinished := workspace.furthest()):
        return unfinished[1].job
    state = finished_state(workspace, may_be_damaged=True)
    return state.job if state else None


def require_no_unfinished_stream(workspace: Workspace) -> None:
    """An update in place would start from the older model, and discard the stream's rows."""
    if (unfinished := workspace.furthest()) and STREAM in unfinished[1].job:
        raise InputError(
            f"{workspace.published.parent} has a stream's checkpoint, with rows that its model "
            "lacks; run that stream's command again first, or choose another --out"
        )


def _differences(identity: dict[str, Any], data: Dataset, state: RunState) -> list[str]:
    identity, saved = comparable(identity, data, state.job)
    differing = (name.partition(".")[0] for name in identity if identity[name] != saved.get(name))
    return list(dict.fromkeys(differing))
