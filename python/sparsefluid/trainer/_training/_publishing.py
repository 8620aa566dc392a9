"""The end of a run: its model is checked, and replaces the one in its folder."""

import contextlib
import json
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor

import pyarrow as pa

from sparsefluid.distributed import on_rank_zero

from .._dataset._dataset import Dataset
from .._dataset._ranks import is_rank_zero
from .._dataset._vocabulary import save_ids
from .._models._description import Description
from .._models._saved import HISTORY, IDS, RECIPE
from ._folder import Workspace
from ._learner import Diverged, Learner
from ._progress import Progress


def require_finite(
    learner: Learner, data: Dataset, workspace: Workspace, is_measured: bool
) -> None:
    """No loss has shown what the last step did, and finite gradients can overflow a weight."""
    try:
        if workspace.is_lasting and not on_rank_zero(workspace.is_best_finite):
            raise Diverged("the weights diverged to NaN or infinity; try a lower --rate")
        if not is_measured:
            learner.measure(data.train.sample(0).blocks())
    except Diverged:
        on_rank_zero(workspace.discard_run)  # Resuming it would end the same way.
        raise


def publish(
    learner: Learner,
    description: Description,
    progress: Progress,
    ids: Iterable[Iterable[pa.RecordBatch]],
    workspace: Workspace,
) -> None:
    """Only rank 0 reads the `ids`."""
    with contextlib.ExitStack() as stack:
        draft = on_rank_zero(lambda: stack.enter_context(workspace.publishing()))
        keys = learner.keys_on_rank_zero()
        keys.sort()
        with ThreadPoolExecutor(1) as worker:
            saving = worker.submit(save_ids, draft / IDS, ids, keys) if is_rank_zero() else None
            learner.save_for_serving(draft)
        if saving is None:
            return
        saving.result()
        description.write(draft / RECIPE)
        (draft / HISTORY).write_text(json.dumps(progress.history, indent=1) + "\n")
