"""The end of a run: its model is checked, and replaces the one in its folder."""

import contextlib
import json
from concurrent.futures import ThreadPoolExecutor

from sparsefluid.distributed import on_rank_zero

from .._dataset._dataset import Dataset
from .._dataset._ranks import is_rank_zero
from .._dataset._vocabulary import Vocabulary, save_ids
from .._models._saved import HISTORY, IDS, RECIPE
from ._folder import Workspace
from ._learner import Learner
from ._progress import Progress
from ._weights import NOT_FINITE, Diverged


def require_finite(learner: Learner, data: Dataset, workspace: Workspace) -> None:
    """No loss has shown what the last step did, and finite gradients can overflow a weight."""
    try:
        if workspace.is_lasting and not on_rank_zero(workspace.is_best_finite):
            raise Diverged(NOT_FINITE)
        if data.valid.count == 0:
            learner.measure(data.train.sample(0).blocks())
    except Diverged:
        on_rank_zero(workspace.discard_run)  # Resuming it would end the same way.
        raise


def save_model(
    learner: Learner,
    progress: Progress,
    vocabulary: Vocabulary,
    workspace: Workspace,
) -> None:
    """Replaces the model in --out. Only rank 0 reads the `vocabulary`."""
    description = learner.description
    with contextlib.ExitStack() as stack:
        draft = on_rank_zero(lambda: stack.enter_context(workspace.publishing()))
        keys = learner.keys_on_rank_zero()
        keys.sort()
        with ThreadPoolExecutor(1) as worker:
            arguments = draft / IDS, vocabulary, description.encoder(), keys
            saving = worker.submit(save_ids, *arguments) if is_rank_zero() else None
            learner.save_for_serving(draft)
        if saving is None:
            return
        saving.result()
        (draft / RECIPE).write_bytes(description.as_json())
        history = progress.planned_history or progress.history
        (draft / HISTORY).write_text(json.dumps(history, indent=1) + "\n")
