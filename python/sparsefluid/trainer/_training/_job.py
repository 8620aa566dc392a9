"""Runs a training job: it claims the folders, and hands the work to the job for its task."""

import contextlib
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from sparsefluid import distributed
from sparsefluid.distributed import on_rank_zero

from .._dataset._ranks import is_rank_zero, scratch_parent
from ._display import open_display
from ._folder import Workspace
from ._label_job import LabelJob
from ._request import Request
from ._resuming import require_no_unfinished_stream
from ._retrieval._job import RetrievalJob
from ._updating._live import LiveFolder
from ._updating._stream_job import StreamJob


def run(request: Request) -> dict[str, Any]:
    """Returns what --json prints."""
    live = LiveFolder(request, request.publish) if request.publish else None
    with (
        _workspace(request) as workspace,
        open_display(request.log_dir if is_rank_zero() else None) as display,
    ):
        if request.sources[0].is_stream:
            report = StreamJob(request, workspace, display, live).run()
        else:
            if request.replaces_its_start:
                on_rank_zero(lambda: require_no_unfinished_stream(workspace))
            job = RetrievalJob if request.is_retrieval else LabelJob
            report = job(request, workspace, display, live).run()
    return report | ({"version": live.version} if live else {})


@contextlib.contextmanager
def _workspace(request: Request) -> Iterator[Workspace]:
    with contextlib.ExitStack() as stack:

        def make_scratch() -> Path:
            scratch = tempfile.TemporaryDirectory(prefix="sparsefluid-", dir=parent)
            return Path(stack.enter_context(scratch))

        out, parent = request.out, scratch_parent()
        workspace = Workspace(out or on_rank_zero(make_scratch), is_lasting=out is not None)
        if out and is_rank_zero():
            may_go_on = request.options.resume or request.sources[0].is_stream
            stack.enter_context(workspace.claimed(may_go_on, request.options.overwrite))
        distributed.barrier()
        yield workspace
