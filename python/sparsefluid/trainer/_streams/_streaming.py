"""Trains on a stream in one pass, and measures each row before it trains on it."""

import contextlib
import time
from collections.abc import Callable, Iterator

from .._dataset._rows import Rows
from .._dataset._stream import Stream, Trail
from .._dataset._vocabulary import Ids, Vocabulary
from .._errors import InputError, Stopped, warn
from .._reading._samples import Samples, count_of
from .._tasks._labels._guards import NO_KEYS, Baseline, Harmful
from .._tasks._labels._learner import LabelLearner
from .._threads import meanwhile
from .._training import _signals
from .._training._display import say, show_metrics
from .._training._job import Job
from .._training._learner import NOT_FINITE, Diverged
from .._training._live import FILE_ERRORS, retried
from .._training._loop import Epochs, Training
from .._training._options import ROWS_BETWEEN_VERSIONS
from .._training._progress import DIGEST, STREAM, Progress
from .._training._request import Request
from .._training._saving import save_model
from ._id_log import IdLog
from ._label_runs import LabelRun, trusted_batches
from ._row_checks import RowCheck
from ._stream_state import StreamState

_MOST_TRAILS = 64
_ROWS_TO_JUDGE_AFTER = 20_000
_FIRST_PAUSE, _LONGEST_PAUSE = 0.5, 60.0


class StreamTraining(Training[LabelLearner]):
    """A `Training` of one epoch, whose rows cannot be read again.

    So whatever ends the stream, its model is saved, and a write that fails does not end it. A
    version is published only once a checkpoint has its rows, so that no restart takes it back.
    """

    def __init__(
        self,
        job: Job,
        stream: Stream,
        state: StreamState,
        learner: LabelLearner,
        progress: Progress,
        earlier_ids: Ids | None,
        valid: Rows | None,
    ) -> None:
        validate = (lambda: learner.measure(valid.blocks())) if valid else None
        epochs, workspace = Epochs(self._steps, None, 1, validate), job.workspace
        identity = {DIGEST: None, STREAM: state}
        super().__init__(learner, epochs, workspace, job.display, identity, progress)
        self._request, self._live, self._stream, self._state = job.request, job.live, stream, state
        self.trail = Trail()  # The one that the input's next rows extend.
        self.baseline: Baseline | None = None
        self._ids = None
        if workspace.is_lasting:
            self._ids = IdLog(workspace.ids, learner, stream.encoder, state.id_files, earlier_ids)
        self._overall, self._recent = learner.problem.no_metrics(), learner.problem.no_metrics()
        self._last_batch: Samples | None = None
        self._is_spoilt = False
        self._first_row = self._saved_rows = self._versioned_rows = state.rows
        self._retry_at, self._pause = 0.0, _FIRST_PAUSE
        state.has_ended = state.is_short = False
        state.label_runs = state.label_runs or list(map(LabelRun.start, learner.problem.targets))

    def run_to_the_end(self, interruption: Callable[[], Stopped | None]) -> None:
        """Saves and publishes the model, and then raises if an error ended the stream."""
        stream, progress, state = self._stream, self.progress, self._state
        model = self.learner.servable()
        stream.waiting = lambda: self._waiting(interruption)
        try:
            self._train_epoch(interruption)
        except Exception as cause:
            stream.cut_by = cause
        except SystemExit:  # The console raises this when its pipe is closed.
            stream.cut_by = OSError("the output was closed")
        if state.rows == 0:
            assert stream.cut_by
            raise stream.cut_by
        # A signal to a whole pipeline also ends the input, which may be noticed first.
        stream.cut_by = stream.cut_by or interruption()
        state.has_ended = stream.cut_by is None
        if self.learner.key_count() == 0:
            stream.cut_by = Harmful(NO_KEYS)
        try:
            self._save_last()
        except (InputError, *FILE_ERRORS) as error:
            if not (self._ids and self._saved_rows):
                raise
            raise InputError(
                f"{error}; the checkpoint in {self._request.out} has the first "
                f"{self._saved_rows:,} rows, and --resume goes on from it"
            ) from error
        # The run stays unfinished until it has published, so after a kill the same command ends it.
        try:
            if self._live and not isinstance(stream.cut_by, Harmful):
                self._live.publish_last(model, state.lineage)
        finally:
            if self._ids:
                vocabulary = Vocabulary(self._ids.batches, [], b"")
                retried(lambda: save_model(model, progress, vocabulary, self.workspace))
        loss = progress.loss_sum / progress.rows
        self.display.end_epoch(1, loss, progress.best_metrics, None, state.rows)
        report_cut(stream, self._request, state.rows)

    def _steps(self, _epoch: int, _first_step: int) -> Iterator[tuple[int, float]]:
        learner, state, problem = self.learner, self._state, self.learner.problem
        self._stream.check(RowCheck(problem.recipe, problem.targets, problem.mean_weight))
        metrics = [self._overall, self._recent] if self._live else [self._overall]
        if self._live and self._live.is_ahead_of(state.lineage):
            say(f"versions wait for {self._live.rows:,} rows, to match {self._live.folder}")
        size, labels = learner.settings.batch_size, problem.recipe.labels
        for parts, batch, runs in trusted_batches(self._stream, size, labels, state.label_runs):
            self._stepped_at = time.perf_counter()
            try:
                loss = learner.step_on(batch, self.progress.steps, *metrics)
            except Diverged:
                self._is_spoilt = True
                raise
            if not state.trails or state.trails[-1] is not self.trail:
                others = [trail for trail in state.trails if trail is not self.trail]
                state.trails = [*others, self.trail][-_MOST_TRAILS:]
            self.trail.add(batch["digest"])
            self._last_batch, state.label_runs = batch, runs
            state.rows += count_of(batch)
            if self._ids:
                for part in parts:
                    self._ids.add(part)
            yield count_of(batch), loss

    def _after_step(self, stop: Stopped | None) -> None:
        """A signal ends the stream at its next wait, so that the rows in hand are learnt."""
        is_early = self.baseline and not self.baseline.is_held_out
        if is_early and self._state.rows - self._first_row >= _ROWS_TO_JUDGE_AFTER:
            self._require_sound()
        self._keep_up()

    def _keep_up(self) -> None:
        """Writes whatever is due. What fails stays due, and is tried again after a pause."""
        every, rows = self._request.options.publish_every or ROWS_BETWEEN_VERSIONS, self._state.rows
        is_version = self._live is not None and rows // every > self._versioned_rows // every
        is_checkpoint = self._ids and rows > self._saved_rows and (is_version or self._is_due())
        is_flush = self._ids and self._ids.is_full
        if not (is_version or is_checkpoint or is_flush) or time.monotonic() < self._retry_at:
            return
        try:
            if is_checkpoint or is_version:
                self._require_sound()
            if is_checkpoint:
                self._checkpoint(is_last=False)
            elif self._ids and is_flush:
                self._ids.flush()
            if is_version:
                self._publish_recent()
            self._pause = _FIRST_PAUSE
        except FILE_ERRORS as error:
            warn(f"{error}; training goes on, and that is tried again in {self._pause:g} s")
            self._retry_at = time.monotonic() + self._pause
            self._pause = min(2 * self._pause, _LONGEST_PAUSE)

    def _checkpoint(self, is_last: bool) -> None:
        assert self._ids
        self._ids.flush()
        self._state.id_files = self._ids.files
        self._state.recipe = self.learner.description.as_json().decode()
        self._ids.protect_files()
        self._save(is_best=is_last, incremental=not is_last)
        if is_last and not self.workspace.is_best_finite():
            self.workspace.discard(self.workspace.best)
            raise Diverged(NOT_FINITE)
        self._ids.release_older_files()
        self._saved_rows = self._state.rows

    def _publish_recent(self) -> None:
        assert self._live
        learner, rows, lineage = self.learner, self._state.rows, self._state.lineage
        if learner.key_count() > 0 and not self._live.is_ahead_of(lineage):
            version = self._live.publish(learner.servable(), lineage)
            metrics = show_metrics(self._recent.metrics())
            say(f"published version {version:,} after {rows:,} rows  {metrics}")
        self._versioned_rows = rows
        self._recent.clear()

    def _require_sound(self) -> None:
        """No loss has shown what the last step did, so this comes before each save."""
        if self._last_batch is not None:
            measured = self.learner.measure([self._last_batch])
        if self._is_spoilt:
            # One odd batch may be to blame, and then the model is still of use.
            assert self._stream.cut_by
            if self._last_batch is None or measured.loss > 2 * measured.loss_of_a_constant:
                raise self._stream.cut_by
        if baseline := self.baseline:
            line = baseline.require_no_worse(self.learner.costs(baseline.blocks)[1])
            if not baseline.is_held_out:
                say(line)
                self.baseline = None  # The first rows say less and less about a changing stream.

    def _save_last(self) -> None:
        progress, valid = self.progress, self.epochs.validate
        self._require_sound()
        if valid or self._last_batch is not None:
            progress.best_metrics = (valid() if valid else self._overall).metrics()
        progress.best_epoch, progress.history = 1, []
        progress.record_epoch(progress.best_metrics)
        if self._ids:
            retried(lambda: self._checkpoint(is_last=True))

    @contextlib.contextmanager
    def _waiting(self, interruption: Callable[[], Stopped | None]) -> Iterator[None]:
        """Input may not come for hours, so a signal acts at once, and checkpoints stay on time."""
        with meanwhile(self._keep_up), _signals.raised():
            if stop := interruption():
                raise stop
            yield


def report_cut(stream: Stream, request: Request, rows: int) -> None:
    """Says that a signal ended the stream, or raises the error that did."""
    cause = stream.cut_by
    if isinstance(cause, Stopped):
        say(f"{cause}, after {rows:,} rows")
    elif isinstance(cause, (InputError, MemoryError, *FILE_ERRORS)):
        kept = f"; the model in {request.out} has the first {rows:,} rows" if request.out else ""
        raise InputError(f"{str(cause) or 'out of memory'}{kept}") from cause
    elif cause:
        raise cause
