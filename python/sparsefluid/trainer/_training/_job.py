"""The one training job. What depends on the kind of model is behind `Task`."""

import contextlib
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from dataclasses import asdict, dataclass, replace
from typing import Any, Generic

from sparsefluid import distributed
from sparsefluid.distributed import on_rank_zero

from .._dataset._dataset import Dataset
from .._dataset._edges import fit_numbers
from .._dataset._loading import Loader
from .._dataset._ranks import is_rank_zero, scratch_folder
from .._dataset._rows import Rows
from .._dataset._vocabulary import Vocabulary
from .._errors import Stopped
from .._models._metrics import Metrics
from . import _signals
from ._display import Display, open_display, say
from ._folder import Workspace
from ._learner import Learner, Unfit
from ._live import LiveFolder
from ._loop import Epochs, TaskLearner, Training
from ._migrate import take_edges
from ._progress import DIGEST, KEY_RULE, Progress, RunState
from ._published import Lineage
from ._request import Request
from ._resuming import job_to_resume, require_no_unfinished_stream, resume_point
from ._saving import Servable, save_model


class Task(ABC, Generic[TaskLearner]):
    """Making one reads the rows. `Job` calls the methods in this order, on all ranks."""

    data: Dataset  # A run that resumes this one must have the same rows.
    row_count: int

    @abstractmethod
    def identity(self) -> dict[str, Any]:
        """Returns the task's own part of what a run must share with this one to resume it."""

    @abstractmethod
    def plan(self) -> tuple[TaskLearner, Progress]:
        """Searches for the settings and the epochs of a new run, and returns its start."""

    @abstractmethod
    def learner_to_resume(self, state: RunState) -> TaskLearner:
        """Takes the place of `plan`. The job loads the checkpoint into the result."""

    @abstractmethod
    def epochs(self, learner: TaskLearner, progress: Progress) -> Epochs:
        """Says which model is about to train, and returns what it trains on."""

    @abstractmethod
    def finish(self, learner: TaskLearner) -> Servable:
        """Returns the trained model as it is served. Raises `Unfit` if it must not be saved."""

    @abstractmethod
    def vocabulary(self, learner: TaskLearner) -> Vocabulary:
        """Returns the text of the model's ids."""

    @abstractmethod
    def report(self, learner: TaskLearner, progress: Progress) -> dict[str, Any]:
        """Measures the model on --test, and returns what --json prints."""


@dataclass(frozen=True)
class Job:
    """`run` trains on rows that can be read again. A stream calls only the parts that it needs."""

    request: Request
    workspace: Workspace
    display: Display
    live: LiveFolder | None

    def run(self, task: Task[TaskLearner]) -> dict[str, Any]:
        training = self.prepare(task)
        learner, progress = training.learner, training.progress
        with _signals.held_back() as interruption:
            model = self.train(task, training, interruption)
            if self.request.out:
                save_model(model, progress, task.vocabulary(learner), self.workspace)
            if self.live:
                self.live.publish_last(model, Lineage(task.row_count, self.request.start_id, True))
        return task.report(learner, progress)

    def prepare(self, task: Task[TaskLearner]) -> Training[TaskLearner]:
        """Plans a new run, or loads the one to resume."""
        request, options, workspace = self.request, self.request.options, self.workspace
        identity = {
            DIGEST: task.data.fingerprint(),
            KEY_RULE: request.recipe.key_rule,
            "init-from": request.origin(),
            "columns": [column.as_json() for column in request.recipe.features],
            **task.identity(),
        }
        resumed = self.may_resume and on_rank_zero(
            lambda: resume_point(workspace, identity, task.data, options.epochs, options.overwrite)
        )
        if resumed:
            checkpoints, state = resumed
            identity, progress, learner = state.job, state.progress, task.learner_to_resume(state)
            learner.load(checkpoints)
            say(f"resuming after {progress.all_rows:,} samples")
        else:
            learner, progress = task.plan()
        epochs = task.epochs(learner, progress)
        return Training(learner, epochs, workspace, self.display, identity, progress)

    def train(
        self,
        task: Task[TaskLearner],
        training: Training[TaskLearner],
        interruption: Callable[[], Stopped | None],
    ) -> Servable:
        training.run(interruption)
        try:
            return task.finish(training.learner)
        except Unfit:
            on_rank_zero(self.workspace.discard_run)  # Resuming it would end the same way.
            raise

    @property
    def may_resume(self) -> bool:
        """A stream decides for itself whether it goes on."""
        return self.request.options.resume and not self.request.is_stream

    def identity_to_resume(self) -> dict[str, Any] | None:
        """Returns the identity of the run that --resume must go on with, if there is one."""
        if not self.may_resume:
            return None
        return on_rank_zero(lambda: job_to_resume(self.workspace, self.request.options.overwrite))

    def loaders(self, keeps_ids: bool) -> tuple[Loader, Loader]:
        """Returns the loader of the rows to train on, and that of the rows to measure on."""
        request, display = self.request, self.display
        display.start("reading")
        others = Loader(
            request.recipe,
            bool(request.earlier),
            False,
            cache=request.cache,
            on_rows=display.advance,
        )
        return replace(others, needs_weight=True, keeps_ids=keeps_ids, after=request.after), others

    def fit_buckets(self, rows: Rows) -> None:
        """Chooses the edges of the numbers' buckets, unless the model already has them."""
        if not self.request.earlier:
            fit_numbers(rows)
            take_edges(self.identity_to_resume() or {}, self.request.recipe)


def report_of(
    learner: Learner, progress: Progress, test: Metrics | None, **counts: int
) -> dict[str, Any]:
    return {
        **counts,
        "valid": progress.best_metrics or progress.planned_metrics,
        "test": test,
        "samples_per_second": progress.all_rows / progress.seconds,
        "settings": asdict(learner.settings) | {"epochs": progress.best_epoch},
    }


@contextlib.contextmanager
def open_job(request: Request) -> Iterator[Job]:
    """Claims the job's folders, and keeps other runs out of them until it ends."""
    live = LiveFolder(request, request.publish) if request.publish else None
    with contextlib.ExitStack() as stack:
        out = request.out
        folder, scratch = (out, None) if out else scratch_folder()
        stack.enter_context(scratch or contextlib.nullcontext())
        workspace = Workspace(folder, is_lasting=out is not None)
        if out and is_rank_zero():
            may_go_on = request.options.resume or request.is_stream
            stack.enter_context(workspace.claimed(may_go_on, request.options.overwrite))
        distributed.barrier()
        display = stack.enter_context(open_display(request.log_dir if is_rank_zero() else None))
        if request.replaces_its_start and not request.is_stream:
            on_rank_zero(lambda: require_no_unfinished_stream(workspace))
        yield Job(request, workspace, display, live)
