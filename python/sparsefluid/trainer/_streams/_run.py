"""Runs a job on standard input. It starts a stream, or goes on with the one in --out."""

import contextlib
from collections.abc import Callable
from dataclasses import replace
from typing import Any

from .._dataset._dataset import Dataset
from .._dataset._edges import add_buckets
from .._dataset._loading import Loader
from .._dataset._rows import Rows
from .._dataset._store import Store
from .._dataset._stream import Stream, Trail
from .._errors import InputError, Stopped
from .._models._saved import SavedModel
from .._models._settings import complete_settings, describe_settings
from .._reading._recipe import Recipe
from .._reading._samples import Encoder
from .._tasks._labels._guards import Baseline, require_usual_labels
from .._tasks._labels._learner import LabelLearner, Problem
from .._tasks._labels._task import LabelTask, label_report
from .._training import _signals
from .._training._display import say
from .._training._job import Job
from .._training._live import retried
from .._training._progress import STREAM, Progress
from .._training._published import reading_of
from .._training._saving import save_model
from ._first_rows import FirstRows
from ._row_checks import RowCheck
from ._stream_state import EarlierStream, StreamState, command_of, earlier_stream, is_piped
from ._streaming import StreamTraining, report_cut

_FIRST_ROWS = 20_000
_FIRST_ROWS_WITH_A_MODEL = 1_000


class StreamRun:
    def __init__(self, job: Job) -> None:
        request, workspace = job.request, job.workspace
        self._job, self._request, self._workspace, self._live = job, request, workspace, job.live
        self._earlier = earlier_stream(request, workspace) if request.out else None
        if self._earlier:
            request.recipe = self._earlier.description.recipe
        self._loader = Loader(request.recipe, bool(self._earlier or request.earlier))
        self._stream = Stream(self._loader, request.sources)

    def run(self) -> dict[str, Any]:
        self._job.display.start("reading")
        earlier = self._earlier
        # More rows give better buckets and settings than a short stream had, and none is lost.
        may_start_again = earlier and earlier.state.is_short and not self._request.init_from
        if self._request.out and (may_start_again or not earlier):
            self._keep_first_rows()
        if earlier and not (may_start_again and self._stream.begins_with(earlier.state.trails[0])):
            return self._go_on(earlier)
        if earlier:
            say(f"starting again with the model's {earlier.state.rows:,} rows, which the input has")
        return self._start()

    def _keep_first_rows(self) -> None:
        """Takes back those of a run that was killed before it had enough, and saves the next."""
        request, stream = self._request, self._stream
        identity = (
            command_of(request),
            request.start_id,
            sorted(map(repr, reading_of(request.recipe))),
        )
        first_rows = FirstRows(self._workspace.first_rows, stream, identity)
        if saved := first_rows.load():
            rows, skipped = stream.put_back(saved)
            say(f"resuming after {rows:,} rows; skipped {skipped:,} of them in the input")
        stream.waiting = first_rows.saving

    def _start(self) -> dict[str, Any]:
        request, stream, start = self._request, self._stream, self._request.earlier
        if start:
            stream.check(RowCheck(request.recipe, start.targets))
        first, has_more = stream.first(_FIRST_ROWS_WITH_A_MODEL if start else _FIRST_ROWS)
        if not first.pieces:
            raise stream.cut_by or InputError("standard input has no rows of data")
        state = StreamState(command_of(request), request.start_id)
        with _signals.held_back() as interruption:
            if not has_more:
                return self._train_as_a_file(first, state)
            task = LabelTask(self._job, first)
            say("rows     as they come, each measured before it is trained on")
            learner, valid = task.new_learner(task.searched(1)), task.given_valid
            state.mean_weight = task.problem.mean_weight
            training = StreamTraining(
                self._job, stream, state, learner, Progress(), task.earlier_ids, valid
            )
            if start:
                training.baseline = self._judged(learner, first, valid)
            self._workspace.start_afresh()
            return self._run(training, state, task.test, interruption)

    def _train_as_a_file(self, first: Store, state: StreamState) -> dict[str, Any]:
        """Trains on a stream that ended within its first rows. A signal waits for the end."""
        request, workspace, cause = self._request, self._workspace, self._stream.cut_by
        error = cause if isinstance(cause, Exception) else None
        if error and (not request.out or (workspace.has_model() and not request.init_from)):
            raise error  # The few rows before a mistake must not replace a model.
        trail = Trail()
        trail.add(first.read(first.pieces[0], ["digest"])["digest"])
        state.rows, state.trails = trail.rows, [trail]
        # A pipe that was slow enough to have its rows saved is a live log, whose writer has died.
        is_live = is_piped() and workspace.first_rows.is_dir()
        state.has_ended, state.is_short = cause is None and not is_live, True
        try:
            task = LabelTask(self._job, first, needs_all_rows=bool(cause))
            say(task.about_rows())
            training = self._job.prepare(task)
            learner, progress = training.learner, training.progress
            state.recipe = learner.description.as_json().decode()
            state.mean_weight = task.problem.mean_weight
            training.job[STREAM] = state
            model = self._job.train(task, training, lambda: None)
        except InputError as later:
            raise error or later from None
        if request.out:
            ids = self._stream.ids
            retried(lambda: save_model(model, progress, task.vocabulary(learner, ids()), workspace))
        if self._live and not error:
            self._live.publish_last(model, state.lineage)
        report_cut(self._stream, request, state.rows)
        return label_report(learner, progress, state.rows, task.test)

    def _go_on(self, earlier: EarlierStream) -> dict[str, Any]:
        request, workspace, stream = self._request, self._workspace, self._stream
        state = earlier.state
        recipe, targets = request.recipe, earlier.description.targets
        stream.waiting = contextlib.nullcontext
        if self._live:
            self._live.require_same(recipe, targets)
        others = replace(self._loader, needs_weight=False)
        valid, test = (
            _bucketed_rows(others.load(sources), recipe) if sources else None
            for sources in (request.valid, request.test)
        )
        settings = earlier.description.ranking
        if (command := command_of(request)) != state.command:
            no_rows = Dataset(Rows(Store.in_memory(), recipe))
            settings = complete_settings(request.settings, settings, no_rows, targets)
            state.command = command
        problem = Problem(recipe, targets, state.mean_weight, request.place, request.tiering)
        learner, ids = LabelLearner(problem, settings), None
        learner.load(earlier.checkpoints)
        if earlier.checkpoints == workspace.published:
            assert request.out
            ids, state.id_files = SavedModel.read(request.out, SavedModel.ids), []
            workspace.start_afresh()
        say(f"resuming after {state.rows:,} rows; to start afresh, choose another --out")
        training = StreamTraining(
            self._job, stream, state, learner, _progress_of(earlier), ids, valid
        )
        training.trail = self._skip_learnt_rows(state.trails)

        stream.check(RowCheck(recipe, targets, state.mean_weight))
        first, _ = stream.first(_FIRST_ROWS_WITH_A_MODEL)
        with _signals.held_back() as interruption:
            if first.pieces:
                add_buckets(first, Encoder(recipe))
                baseline = self._judged(learner, first, valid)
                if request.init_from or settings != earlier.description.ranking:
                    training.baseline = baseline
            return self._run(training, state, test, interruption)

    def _skip_learnt_rows(self, trails: list[Trail]) -> Trail:
        """Returns the trail that the rest of the input extends."""
        extended = Trail()
        while found := self._stream.skip(trails):
            trail, rows = found
            say(f"skipped  {rows:,} rows that the model has already learnt")
            if rows < trail.rows:
                say(f"skipped  no more, since the next {trail.rows - rows:,} are not in the input")
                return trail.up_to(rows)
            trails, extended = [it for it in trails if it is not trail], trail
        return extended

    def _judged(self, learner: LabelLearner, first: Store, valid: Rows | None) -> Baseline:
        """Refuses first rows that would spoil the model, and returns what to compare it with."""
        rows = Rows(first, self._request.recipe)
        history = start.history() if (start := self._request.init_from) else []
        require_usual_labels(learner, history, rows, may_shift=valid is not None)
        return Baseline(learner, valid or rows, is_held_out=valid is not None)

    def _run(
        self,
        training: StreamTraining,
        state: StreamState,
        test: Rows | None,
        interruption: Callable[[], Stopped | None],
    ) -> dict[str, Any]:
        say(describe_settings(training.learner.settings, self._request.recipe))
        training.run_to_the_end(interruption)
        return label_report(training.learner, training.progress, state.rows, test)


def _bucketed_rows(store: Store, recipe: Recipe) -> Rows:
    add_buckets(store, Encoder(recipe))
    return Rows(store, recipe)


def _progress_of(earlier: EarlierStream) -> Progress:
    """A short stream's epochs become the start of the one pass."""
    progress, rows = earlier.run.progress, earlier.state.rows
    if not earlier.state.is_short:
        return progress
    loss_sum = progress.history[-1]["train_loss"] * rows
    return Progress(rows=rows, loss_sum=loss_sum, all_rows=rows, seconds=progress.seconds)
