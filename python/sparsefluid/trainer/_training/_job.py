"""A training job, from files to a saved model."""

import contextlib
import tempfile
from collections.abc import Iterator
from dataclasses import asdict, replace
from functools import partial
from pathlib import Path
from typing import Any

from sparsefluid import distributed
from sparsefluid.distributed import on_rank_zero

from .._dataset._dataset import LEAST_ROWS_TO_HOLD_OUT, Dataset
from .._dataset._edges import add_buckets, fit_numbers
from .._dataset._loading import Loader
from .._dataset._ranks import is_rank_zero, require_same_rows, scratch_parent
from .._dataset._rows import Rows
from .._dataset._store import Store
from .._dataset._stream import Stream
from .._dataset._vocabulary import CrossFinder, Vocabulary
from .._errors import InputError, warn
from .._models._networks import Settings
from .._models._settings import complete_settings, describe_network, describe_settings
from .._reading._samples import Encoder, labels_of
from . import _signals
from ._auto import DEFAULT_TRIALS, choose
from ._display import Display, open_display, say
from ._folder import Workspace
from ._learner import Learner, Problem
from ._loop import EPOCHS_WITHOUT_VALIDATION, MOST_EPOCHS, Training, rehearse
from ._progress import Progress, RunState
from ._publishing import publish, require_finite
from ._request import Request
from ._resuming import DIGEST, older_run, resume_point, take_edges
from ._retrieval._job import RetrievalJob
from ._search import MOST_TRIALS, search
from ._streaming import learn_from
from ._trials import Trial, Trials

_FIRST_ROWS_OF_A_STREAM = 20_000
_FIRST_ROWS_WITH_A_MODEL = 1_000


def run(request: Request) -> dict[str, Any]:
    """Returns what --json prints."""
    with (
        _workspace(request) as workspace,
        open_display(request.log_dir if is_rank_zero() else None) as display,
    ):
        return (RetrievalJob if request.is_retrieval else _Job)(request, workspace, display).run()


@contextlib.contextmanager
def _workspace(request: Request) -> Iterator[Workspace]:
    with contextlib.ExitStack() as stack:

        def make_scratch() -> Path:
            scratch = tempfile.TemporaryDirectory(prefix="sparsefluid-", dir=parent)
            return Path(stack.enter_context(scratch))

        out, parent = request.out, scratch_parent()
        workspace = Workspace(out or on_rank_zero(make_scratch), is_lasting=out is not None)
        if out and is_rank_zero():
            stack.enter_context(
                workspace.claimed(request.options.resume, request.options.overwrite)
            )
        distributed.barrier()
        yield workspace


class _Job:
    """Making one reads the rows, and `run` trains on them."""

    def __init__(self, request: Request, workspace: Workspace, display: Display) -> None:
        self._request, self._workspace, self._display = request, workspace, display
        options, recipe, earlier = request.options, request.recipe, request.earlier
        older = (
            on_rank_zero(lambda: older_run(workspace, options.overwrite))
            if options.resume
            else None
        )
        if older and not earlier:
            recipe.key_rule = 1
        start = request.init_from if request.out and is_rank_zero() else None
        self._earlier_ids = start.ids() if start else None

        self._crosses: CrossFinder | None = None  # Of a stream, which is seen only once.
        self._read()
        data = self._data
        data.train.spreads_windows = older is None
        targets = request.targets_for(data)
        if not earlier:
            fit_numbers(data.train)
            take_edges(older or {}, recipe)
        encoder = Encoder(recipe)
        for store in dict.fromkeys(r.store for r in (data.train, data.valid, self._test) if r):
            add_buckets(store, encoder)
        for block in self._test.blocks(["label"]) if self._test else ():
            labels_of(block, recipe, targets)  # A wrong class should not turn up after training.
        self._problem = Problem(recipe, targets, data.mean_weight, request.place, request.tiering)
        self._start = complete_settings(
            request.settings, earlier.ranking if earlier else None, data, targets
        )
        if older and not earlier and "rate" not in request.settings:
            self._start = replace(self._start, rate=older.get("rate", self._start.rate))
        for line in (*request.understood(targets, data), self._about_rows()):
            say(line)

    def run(self) -> dict[str, Any]:
        request, stream = self._request, self._stream
        if stream and stream.has_more:
            learner, progress = self._learn_from(stream)
            with _signals.held_back():
                self._finish(learner, progress, is_measured=bool(request.valid))
        else:
            learner, identity, progress = self._prepare()
            say(describe_settings(learner.settings, request.recipe))
            training = self._training(learner, identity, progress)
            with _signals.held_back() as interruption:
                training.run(interruption)
                self._finish(learner, progress, is_measured=self._data.valid.count > 0)
        rows = progress.all_rows if stream and stream.has_more else self._rows
        if stream and isinstance(stream.cut_by, InputError):
            kept = f"; the model in {request.out} has the first {rows:,} rows"
            raise InputError(f"{stream.cut_by}{kept * bool(request.out)}")
        if stream and stream.cut_by:
            say(f"{stream.cut_by}, after {rows:,} rows")
        if (keys := learner.key_count()) == 0:
            warn("no id has a row, so every score will be the same")
        return {
            "rows": rows,
            "keys": keys,
            "valid": progress.best_metrics or progress.planned_metrics,
            "test": learner.measure(self._test.blocks()).metrics() if self._test else None,
            "samples_per_second": progress.all_rows / progress.seconds,
            "settings": asdict(learner.settings) | {"epochs": progress.best_epoch},
        } | ({"version": self._version} if request.publish else {})

    def _read(self) -> None:
        request, recipe, is_trained = (
            self._request,
            self._request.recipe,
            bool(self._request.earlier),
        )
        self._display.start("reading")
        others = Loader(
            recipe, is_trained, False, cache=request.cache, on_rows=self._display.advance
        )
        loader = replace(
            others, needs_weight=True, keeps_ids=bool(request.out), after=request.after
        )
        first_rows = _FIRST_ROWS_WITH_A_MODEL if is_trained else _FIRST_ROWS_OF_A_STREAM
        self._stream = (
            Stream(loader, request.sources, first_rows) if request.sources[0].is_stream else None
        )
        store = self._stream.first if self._stream else loader.load(request.sources)
        self._store = store
        self._rows = sum(piece.rows for piece in store.pieces)
        if request.valid:
            split = Dataset(Rows(store, recipe), Rows(others.load(request.valid), recipe))
        elif request.after:
            split = Dataset.with_later_rows_out(store, recipe)
        else:
            split = Dataset.with_a_tenth_out(store, recipe, request.settings.get("seed", 0))
        self._test = Rows(others.load(request.test), recipe) if request.test else None
        # The rows that would be held out still choose the settings of a run on all rows.
        self._split = self._data = split
        if self._ends_on_all_rows and split.train.count < self._rows:
            self._data = Dataset(Rows(store, recipe))

        require_same_rows(self._data.fingerprint())

    @property
    def _ends_on_all_rows(self) -> bool:
        request = self._request
        is_left_to_us = not (request.after or request.options.epochs or self._stream)
        return request.options.all_rows or bool(self._auto_trials and is_left_to_us)

    def _about_rows(self) -> str:
        data = self._split if self._auto_trials else self._data
        train, valid = data.train.count, data.valid.count
        if self._stream and self._stream.has_more:
            return "rows     as they come, each measured before it is trained on"
        none = "too few to hold any out"
        if self._request.options.all_rows:
            none = "none held out"
        elif train >= LEAST_ROWS_TO_HOLD_OUT:
            none = "a class too rare to hold any out"
        return f"rows     {train:,} to train on, {f'{valid:,} to validate on' if valid else none}"

    def _training(self, learner: Learner, identity: dict[str, Any], progress: Progress) -> Training:
        train, valid = self._data.train, self._data.valid
        return Training(
            learner,
            partial(learner.steps, train),
            train.count,
            (lambda: learner.measure(valid.blocks())) if valid.count else None,
            *(self._request.options.epochs, self._workspace, self._display, identity, progress),
        )

    def _prepare(self) -> tuple[Learner, dict[str, Any], Progress]:
        """Also gives what a run must share with this one to resume it."""
        options, workspace, data, display = (
            self._request.options,
            self._workspace,
            self._data,
            self._display,
        )
        tasks = list(map(asdict, self._problem.targets))
        identity = {
            DIGEST: data.fingerprint(),
            "all-rows": data is not self._split,
            "init-from": on_rank_zero(self._request.origin),
            "columns": [column.as_json() for column in self._problem.recipe.features],
            "task": tasks if len(tasks) > 1 else tasks[0],
            "trials": self._auto_trials,
            **asdict(self._start),
        }
        if options.resume and (
            resumed := on_rank_zero(
                lambda: resume_point(workspace, identity, data, options.epochs, options.overwrite)
            )
        ):
            checkpoints, state = resumed
            assert isinstance(state.settings, Settings)
            learner = Learner(self._problem, state.settings)
            learner.load(checkpoints)
            say(f"resuming after {state.progress.all_rows:,} samples")
            return learner, state.job, state.progress

        on_rank_zero(workspace.start_afresh)
        most = MOST_EPOCHS if self._split.valid.count else EPOCHS_WITHOUT_VALIDATION
        settings, progress = self._searched(options.epochs or most), Progress()
        if data is not self._split and options.epochs is None:
            display.start("choosing the epochs", unit="epochs")

            def show(epoch: int, loss: float) -> None:
                say(f"trial    epoch {epoch:<3} held-out loss {loss:#.5g}")
                display.advance(1)

            rehearsal = rehearse(self._learner(settings), self._split, show)
            progress.planned_epochs = rehearsal.best_epoch
            if self._auto_trials:
                progress.planned_metrics = rehearsal.best_metrics
                progress.planned_history = rehearsal.history
                say(f"rows     all {data.train.count:,}, now that the model is chosen")
        return self._learner(settings), identity, progress

    def _learn_from(self, stream: Stream) -> tuple[Learner, Progress]:
        self._workspace.start_afresh()
        learner = self._learner(self._searched(most_epochs=1))
        say(describe_settings(learner.settings, self._request.recipe))
        self._crosses = CrossFinder(self._request.recipe, learner.settings.crosses)
        on_read = self._crosses.add if self._request.out else lambda samples: None
        valid = self._data.valid if self._request.valid else None
        progress = learn_from(stream, learner, valid, self._request, self._display, on_read)
        if self._workspace.is_lasting:
            learner.save(
                self._workspace.best, asdict(RunState({DIGEST: None}, learner.settings, progress))
            )
        return learner, progress

    @property
    def _auto_trials(self) -> int | None:
        options = self._request.options
        is_choosing = options.model == "auto" and not self._request.init_from
        return (options.trials or DEFAULT_TRIALS) if is_choosing else None

    def _searched(self, most_epochs: int) -> Settings:
        given, has_held_out = self._request.settings, self._split.valid.count > 0
        free, most = {"rate", "l2"} - given.keys(), self._auto_trials
        if self._request.init_from and self._request.options.model == "auto":
            warn("--model auto has no effect with --init-from, whose model goes on")
        if most and not has_held_out:
            warn("--model auto has no held-out rows to choose by, so it takes fm")
            most = None
        if self._request.init_from or not (most or (free if has_held_out else "rate" in free)):
            return self._start
        self._display.start("searching", MOST_TRIALS + (most or 0), unit="trials")

        def show(trial: Trial) -> None:
            tried = trial.settings
            network = f"  {describe_network(tried, self._request.recipe)}" if most else ""
            figures = f"rate {tried.rate:<8g} L2 {tried.l2:<8g} held-out loss {trial.loss:#.5g}"
            say(f"trial    {figures}{network}")
            self._display.advance(1)

        trials = Trials(self._problem, self._split, most_epochs, show)
        return (
            choose(trials, self._start, given, most) if most else search(trials, self._start, free)
        )

    def _learner(self, settings: Settings) -> Learner:
        learner = Learner(self._problem, settings)
        if self._request.init_from:
            learner.load(*on_rank_zero(self._request.init_from.checkpoint))
        return learner

    def _cross_ids(self, learner: Learner) -> Store:
        if self._crosses is None:
            self._crosses = CrossFinder(self._request.recipe, learner.settings.crosses)
            all_rows = Rows(self._store, self._request.recipe)
            for block in all_rows.blocks() if learner.settings.crosses else ():
                self._crosses.add(block)
        return self._crosses.store

    def _finish(self, learner: Learner, progress: Progress, is_measured: bool) -> None:
        require_finite(learner, self._data, self._workspace, is_measured)
        if self._request.out:
            ids = [self._stream.ids() if self._stream else self._store, self._cross_ids(learner)]
            digest = b"" if self._stream else str(self._data.fingerprint()).encode()
            publish(learner, progress, Vocabulary(self._earlier_ids, ids, digest), self._workspace)
        if folder := self._request.publish:
            self._version = learner.publish(folder)
            say(f"published version {self._version:,} in {folder}")
