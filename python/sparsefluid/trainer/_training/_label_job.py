"""A job that learns labels, from rows that can be read again to a saved model."""

from collections.abc import Callable
from dataclasses import asdict, replace
from functools import partial
from typing import Any

from sparsefluid.distributed import on_rank_zero

from .._dataset._dataset import LEAST_ROWS_TO_HOLD_OUT, Dataset
from .._dataset._edges import add_buckets, fit_numbers
from .._dataset._loading import Loader
from .._dataset._ranks import is_rank_zero, require_same_rows
from .._dataset._rows import Rows
from .._dataset._store import Store
from .._dataset._vocabulary import CrossFinder, Vocabulary
from .._errors import Stopped, warn
from .._models._networks import Settings
from .._models._saved import SavedModel
from .._models._settings import complete_settings, describe_network, describe_settings
from .._reading._samples import Encoder, labels_of
from . import _signals
from ._auto import DEFAULT_TRIALS, choose
from ._display import Display, say
from ._folder import Workspace
from ._learner import Learner, Problem
from ._loop import EPOCHS_WITHOUT_VALIDATION, MOST_EPOCHS, Training, rehearse
from ._progress import Progress
from ._request import Request
from ._resuming import DIGEST, KEY_RULE, job_to_resume, resume_point, saved_job, take_edges
from ._saving import require_finite, save_model
from ._search import MOST_TRIALS, search
from ._trials import Trial, Trials
from ._updating._guards import NO_KEYS, Baseline, Harmful, require_usual_labels
from ._updating._live import LiveFolder
from ._updating._published import Lineage
from ._updating._rehearsal import rehearse_update


class LabelJob:
    """Making one reads the rows, and `run` trains on them.

    A stream's job gives it the `first` rows in place of files, and then calls the parts of `run`.
    """

    def __init__(
        self,
        request: Request,
        workspace: Workspace,
        display: Display,
        live: LiveFolder | None,
        first: Store | None = None,
        needs_all_rows: bool = False,
    ) -> None:
        self._request, self._workspace, self._display = request, workspace, display
        options, recipe, earlier = request.options, request.recipe, request.earlier
        self._live, self._is_stream = live, first is not None
        self._may_resume = options.resume and not self._is_stream
        resumed = None
        if self._may_resume:
            resumed = on_rank_zero(lambda: job_to_resume(workspace, options.overwrite))
        # A run that release 0.1 began goes on with that release's starting rate and order of rows.
        older = resumed if resumed and DIGEST not in resumed else None
        start = request.init_from if request.out and is_rank_zero() else None
        self.earlier_ids = start.ids() if start else None

        self._read(first, needs_all_rows)
        data = self._data
        data.train.spreads_windows = older is None
        targets = request.targets_for(data)
        if live:
            live.require_same(recipe, targets)
        if not earlier:
            fit_numbers(data.train)
            take_edges(resumed or {}, recipe)
        encoder = Encoder(recipe)
        for store in dict.fromkeys(r.store for r in (data.train, data.valid, self.test) if r):
            add_buckets(store, encoder)
        for block in self.test.blocks(["label"]) if self.test else ():
            labels_of(block, recipe, targets)  # A wrong class should not turn up after training.
        self.problem = Problem(
            recipe, targets, data.mean_weight, request.place, request.tiering, bool(earlier)
        )
        self._start = complete_settings(
            request.settings, earlier.ranking if earlier else None, data, targets
        )
        if older and not earlier and "rate" not in request.settings:
            self._start = replace(self._start, rate=older.get("rate", self._start.rate))
        for line in request.understood(targets, data):
            say(line)
        self._baseline: Baseline | None = None  # What an update must not fall below.

    @property
    def given_valid(self) -> Rows | None:
        return self._data.valid if self._request.valid else None

    def run(self) -> dict[str, Any]:
        lineage = Lineage(self._rows, self._request.start_id, has_ended=True)
        training, learner = self.prepare()
        with _signals.held_back() as interruption:
            self.train(training, learner, interruption)
            self.save(learner, training.progress, self._store)
            if self._live:
                self._live.publish_last(learner.description, learner.publisher, lineage)
        return report_of(learner, training.progress, self._rows, self.test)

    def prepare(self) -> tuple[Training, Learner]:
        """Chooses the settings and the epochs, or loads the run to resume."""
        options, workspace, data = self._request.options, self._workspace, self._data
        say(self._about_rows())
        identity = self._identity()
        resumed = self._may_resume and on_rank_zero(
            lambda: resume_point(workspace, identity, data, options.epochs, options.overwrite)
        )
        if resumed:
            checkpoints, state = resumed
            assert isinstance(state.settings, Settings)
            identity, progress = state.job, state.progress
            if self._request.init_from:
                self._measure_start(self.new_learner(self._start))
            learner = Learner(self.problem, state.settings)
            learner.load(checkpoints)
            say(f"resuming after {progress.all_rows:,} samples")
        else:
            start = self._request.init_from
            learner, progress = self._plan_update(start) if start else self._plan()
        say(describe_settings(learner.settings, self._request.recipe))
        validate = (lambda: learner.measure(data.valid.blocks())) if data.valid.count else None
        training = Training(
            learner,
            partial(learner.steps, data.train),
            data.train.count,
            validate,
            options.epochs,
            workspace,
            self._display,
            identity,
            progress,
        )
        return training, learner

    def train(
        self, training: Training, learner: Learner, interruption: Callable[[], Stopped | None]
    ) -> None:
        """Raises unless the model is fit to be saved."""
        training.run(interruption)
        require_finite(learner, self._data, self._workspace)
        try:
            if learner.key_count() == 0:
                raise Harmful(NO_KEYS)
            if baseline := self._baseline:
                line = baseline.require_no_worse(learner.costs(baseline.blocks)[1])
                # After a rehearsal, the model has trained on those rows, and its loss flatters it.
                if not baseline.is_held_out or self._data is self._split:
                    say(line)
        except Harmful:
            on_rank_zero(self._workspace.discard_run)  # Resuming it would end the same way.
            raise

    def save(self, learner: Learner, progress: Progress, ids: Store) -> None:
        """Replaces the model in --out, if that was given. `ids` has the text of the rows' ids."""
        if not self._request.out:
            return
        recipe, crosses = self._request.recipe, learner.settings.crosses
        finder = CrossFinder(recipe, crosses, Store.in_memory() if self._is_stream else Store())
        for block in Rows(self._store, recipe).blocks() if crosses else ():
            finder.add(block)
        digest = b"" if self._is_stream else str(self._data.fingerprint()).encode()
        vocabulary = Vocabulary(self.earlier_ids, [ids, finder.store], digest)
        save_model(learner, progress, vocabulary, self._workspace)

    def searched(self, most_epochs: int) -> Settings:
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

        trials = Trials(self.problem, self._split, most_epochs, show)
        return (
            choose(trials, self._start, given, most) if most else search(trials, self._start, free)
        )

    def new_learner(self, settings: Settings) -> Learner:
        learner = Learner(self.problem, settings)
        if start := self._request.init_from:
            learner.load(*on_rank_zero(start.checkpoint))
            if settings.min_count and on_rank_zero(self._was_counted):
                learner.forget_waiting_ids()
        return learner

    def _read(self, first: Store | None, needs_all_rows: bool) -> None:
        request, recipe = self._request, self._request.recipe
        self._display.start("reading")
        others = Loader(
            recipe, bool(request.earlier), False, cache=request.cache, on_rows=self._display.advance
        )
        loader = replace(
            others, needs_weight=True, keeps_ids=bool(request.out), after=request.after
        )
        self._store = store = first or loader.load(request.sources)
        self._rows = sum(piece.rows for piece in store.pieces)
        if request.valid:
            split = Dataset(Rows(store, recipe), Rows(others.load(request.valid), recipe))
        elif request.after:
            split = Dataset.with_later_rows_out(store, recipe)
        else:
            split = Dataset.with_a_tenth_out(store, recipe, request.settings.get("seed", 0))
        self.test = Rows(others.load(request.test), recipe) if request.test else None
        # The rows that would be held out still choose the settings of a run on all rows.
        self._split = self._data = split
        if split.train.count < self._rows and (needs_all_rows or self._ends_on_all_rows()):
            self._data = Dataset(Rows(store, recipe))
        require_same_rows(self._data.fingerprint())

    def _ends_on_all_rows(self) -> bool:
        request, options = self._request, self._request.options
        if options.all_rows or request.after:
            return options.all_rows
        if request.init_from and self._may_resume:
            # An update goes on as it began, though that was with other --epochs or in release 0.2.
            saved = on_rank_zero(lambda: saved_job(self._workspace)) or {}
            held_out = self._split.fingerprint()
            if saved.get("init-from") and saved.get(DIGEST, held_out) == held_out:
                return False
            whole = Dataset(Rows(self._store, request.recipe)).fingerprint()
            if saved.get("init-from") and saved[DIGEST] == whole:
                return True
        is_choosing = request.init_from or (self._auto_trials and not self._is_stream)
        return bool(is_choosing) and not options.epochs

    def _was_counted(self) -> bool:
        """Returns whether the model in --init-from was last trained on these very rows."""
        assert self._request.init_from
        saved = saved_job(Workspace(self._request.init_from.folder, False), is_finished=True) or {}
        return saved.get(DIGEST) in (self._split.fingerprint(), self._data.fingerprint())

    def _about_rows(self) -> str:
        options = self._request.options
        data = self._data if options.all_rows and not self._auto_trials else self._split
        train, valid = data.train.count, data.valid.count
        none = "too few to hold any out"
        if options.all_rows:
            none = "none held out"
        elif train >= LEAST_ROWS_TO_HOLD_OUT:
            none = "a class too rare to hold any out"
        return f"rows     {train:,} to train on, {f'{valid:,} to validate on' if valid else none}"

    def _identity(self) -> dict[str, Any]:
        """Returns what a run must share with this one to resume it."""
        tasks = list(map(asdict, self.problem.targets))
        return {
            DIGEST: self._data.fingerprint(),
            KEY_RULE: self._request.recipe.key_rule,
            "all-rows": self._data is not self._split,
            "init-from": self._request.origin(),
            "columns": [column.as_json() for column in self.problem.recipe.features],
            "task": tasks if len(tasks) > 1 else tasks[0],
            "trials": self._auto_trials,
            **asdict(self._start),
        }

    @property
    def _auto_trials(self) -> int | None:
        options = self._request.options
        is_choosing = options.model == "auto" and not self._request.init_from
        return (options.trials or DEFAULT_TRIALS) if is_choosing else None

    def _plan(self) -> tuple[Learner, Progress]:
        options = self._request.options
        on_rank_zero(self._workspace.start_afresh)
        most = MOST_EPOCHS if self._split.valid.count else EPOCHS_WITHOUT_VALIDATION
        settings, progress = self.searched(options.epochs or most), Progress()
        if self._data is not self._split and options.epochs is None:
            rehearsal = rehearse(self.new_learner(settings), self._split, self._epoch_shower())
            progress = self._planned(rehearsal, is_reported=not options.all_rows)
        return self.new_learner(settings), progress

    def _plan_update(self, start: SavedModel) -> tuple[Learner, Progress]:
        options, settings = self._request.options, self.searched(1)
        learner, progress = self.new_learner(settings), Progress(planned_epochs=1)
        all_rows = Rows(self._store, self._request.recipe)
        require_usual_labels(
            learner, start.history(), all_rows, may_shift=bool(self._request.valid)
        )
        on_rank_zero(self._workspace.start_afresh)
        if self._data is self._split or options.epochs:
            self._measure_start(learner)
            return learner, progress
        self._baseline = baseline = Baseline(learner, self._split.valid, is_held_out=True)
        rehearsal = rehearse_update(learner, self._split.train, baseline, self._epoch_shower())
        del learner  # Two tables may not fit in memory.
        progress = self._planned(rehearsal, is_reported=not options.all_rows)
        return self.new_learner(settings), progress

    def _measure_start(self, start: Learner) -> None:
        valid = self._data.valid
        self._baseline = Baseline(
            start, valid if valid.count else self._data.train, valid.count > 0
        )

    def _epoch_shower(self) -> Callable[[int, float], None]:
        self._display.start("choosing the epochs", unit="epochs")

        def show(epoch: int, loss: float) -> None:
            say(f"trial    epoch {epoch:<3} held-out loss {loss:#.5g}")
            self._display.advance(1)

        return show

    def _planned(self, rehearsal: Progress, is_reported: bool) -> Progress:
        progress = Progress(planned_epochs=rehearsal.best_epoch)
        if is_reported or self._auto_trials:
            progress.planned_metrics = rehearsal.best_metrics
            progress.planned_history = rehearsal.history
            say(f"rows     all {self._data.train.count:,}, now that the model is chosen")
        return progress


def report_of(learner: Learner, progress: Progress, rows: int, test: Rows | None) -> dict[str, Any]:
    return {
        "rows": rows,
        "keys": learner.key_count(),
        "valid": progress.best_metrics or progress.planned_metrics,
        "test": learner.measure(test.blocks()).metrics() if test else None,
        "samples_per_second": progress.all_rows / progress.seconds,
        "settings": asdict(learner.settings) | {"epochs": progress.best_epoch},
    }
