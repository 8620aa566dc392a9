"""The task of predicting labels: its rows, its plan and its checks."""

from collections.abc import Callable
from dataclasses import asdict
from functools import partial
from typing import Any

from sparsefluid.distributed import on_rank_zero

from ..._dataset._dataset import LEAST_ROWS_TO_HOLD_OUT, Dataset
from ..._dataset._edges import add_buckets
from ..._dataset._ranks import is_rank_zero, require_same_rows
from ..._dataset._rows import Rows
from ..._dataset._store import Store
from ..._dataset._vocabulary import CrossFinder, Vocabulary
from ..._errors import warn
from ..._models._networks import Settings
from ..._models._rankers import DEFAULT_RANKER
from ..._models._saved import SavedModel
from ..._models._settings import complete_settings, describe_network, describe_settings
from ..._reading._samples import Encoder, labels_of
from ..._training._display import say
from ..._training._folder import Workspace
from ..._training._job import Job, Task, report_of
from ..._training._learner import NOT_FINITE, Diverged
from ..._training._loop import EPOCHS_WITHOUT_VALIDATION, Epochs
from ..._training._migrate import as_it_began
from ..._training._options import DEFAULT_TRIALS, MOST_EPOCHS
from ..._training._progress import DIGEST, Progress, RunState
from ..._training._resuming import saved_job
from ..._training._saving import Servable
from ._auto import choose
from ._guards import NO_KEYS, Baseline, Harmful, require_usual_labels
from ._learner import LabelLearner, Problem
from ._rehearsal import rehearse, rehearse_update
from ._search import MOST_TRIALS, search
from ._trials import Trial, Trials


class LabelTask(Task[LabelLearner]):
    """A stream gives it the `first` rows in place of files."""

    def __init__(self, job: Job, first: Store | None = None, needs_all_rows: bool = False) -> None:
        self._job, self._request, self._display = job, job.request, job.display
        request, recipe, earlier = job.request, job.request.recipe, job.request.earlier
        resumed = job.identity_to_resume()
        start = request.init_from if request.out and is_rank_zero() else None
        self.earlier_ids = start.ids() if start else None

        self._read(first, needs_all_rows)
        data = self.data
        targets = request.targets_for(data)
        if job.live:
            job.live.require_same(recipe, targets)
        job.fit_buckets(data.train)
        encoder = Encoder(recipe)
        for store in dict.fromkeys(r.store for r in (data.train, data.valid, self.test) if r):
            add_buckets(store, encoder)
        for block in self.test.blocks(["label"]) if self.test else ():
            labels_of(block, recipe, targets)  # A wrong class should not turn up after training.
        self.problem = Problem(
            recipe, targets, data.mean_weight, request.place, request.tiering, bool(earlier)
        )
        settings = complete_settings(
            request.settings, earlier.ranking if earlier else None, data, targets
        )
        is_rate_free = not earlier and "rate" not in request.settings
        self._start = as_it_began(resumed, data.train, settings, is_rate_free)
        for line in request.understood(targets, data):
            say(line)
        if first is None:
            say(self.about_rows())
        self._baseline: Baseline | None = None  # What an update must not fall below.

    @property
    def given_valid(self) -> Rows | None:
        return self.data.valid if self._request.valid else None

    def identity(self) -> dict[str, Any]:
        tasks = list(map(asdict, self.problem.targets))
        return {
            "all-rows": self.data is not self._split,
            "task": tasks if len(tasks) > 1 else tasks[0],
            "trials": self._auto_trials,
            **asdict(self._start),
        }

    def plan(self) -> tuple[LabelLearner, Progress]:
        if start := self._request.init_from:
            return self._plan_update(start)
        options = self._request.options
        on_rank_zero(self._job.workspace.start_afresh)
        most = MOST_EPOCHS if self._split.valid.count else EPOCHS_WITHOUT_VALIDATION
        settings, progress = self.searched(options.epochs or most), Progress()
        if self.data is not self._split and options.epochs is None:
            rehearsal = rehearse(self.new_learner(settings), self._split, self._epoch_shower())
            progress = self._planned(rehearsal)
        return self.new_learner(settings), progress

    def learner_to_resume(self, state: RunState) -> LabelLearner:
        assert isinstance(state.settings, Settings)
        if self._request.init_from:
            self._measure_start(self.new_learner(self._start))
        return LabelLearner(self.problem, state.settings)

    def epochs(self, learner: LabelLearner, progress: Progress) -> Epochs:
        say(describe_settings(learner.settings, self._request.recipe))
        train, valid = self.data.train, self.data.valid
        validate = (lambda: learner.measure(valid.blocks())) if valid.count else None
        steps = partial(learner.steps, train)
        return Epochs(steps, train.count, self._request.options.epochs, validate)

    def finish(self, learner: LabelLearner) -> Servable:
        # No loss has shown what the last step did, and finite gradients can overflow a weight.
        workspace = self._job.workspace
        if workspace.is_lasting and not on_rank_zero(workspace.is_best_finite):
            raise Diverged(NOT_FINITE)
        if self.data.valid.count == 0:
            learner.measure(self.data.train.sample(0).blocks())
        if learner.key_count() == 0:
            raise Harmful(NO_KEYS)
        if baseline := self._baseline:
            line = baseline.require_no_worse(learner.costs(baseline.blocks)[1])
            # After a rehearsal, the model has trained on those rows, and its loss flatters it.
            if not baseline.is_held_out or self.data is self._split:
                say(line)
        return learner.servable()

    def vocabulary(self, learner: LabelLearner, of_stream: Store | None = None) -> Vocabulary:
        """A stream keeps the text of its ids apart from its rows, and gives it as `of_stream`."""
        recipe, crosses = self._request.recipe, learner.settings.crosses
        finder = CrossFinder(recipe, crosses, Store.in_memory() if of_stream else Store())
        for block in Rows(self._store, recipe).blocks() if crosses else ():
            finder.add(block)
        digest = b"" if of_stream else str(self.data.fingerprint()).encode()
        return Vocabulary(self.earlier_ids, [of_stream or self._store, finder.store], digest)

    def report(self, learner: LabelLearner, progress: Progress) -> dict[str, Any]:
        return label_report(learner, progress, self.row_count, self.test)

    def searched(self, most_epochs: int) -> Settings:
        given, has_held_out = self._request.settings, self._split.valid.count > 0
        free, most = {"rate", "l2"} - given.keys(), self._auto_trials
        if self._request.init_from and self._request.options.model == "auto":
            warn("--model auto has no effect with --init-from, whose model goes on")
        if most and not has_held_out:
            warn(f"--model auto has no held-out rows to choose by, so it takes {DEFAULT_RANKER}")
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

    def new_learner(self, settings: Settings) -> LabelLearner:
        learner = LabelLearner(self.problem, settings)
        if start := self._request.init_from:
            learner.load(*on_rank_zero(start.checkpoint))
            if settings.min_count and on_rank_zero(self._was_counted):
                learner.forget_waiting_ids()
        return learner

    def _read(self, first: Store | None, needs_all_rows: bool) -> None:
        request, recipe = self._request, self._request.recipe
        loader, others = self._job.loaders(keeps_ids=bool(request.out))
        self._store = store = first or loader.load(request.sources)
        self.row_count = sum(piece.rows for piece in store.pieces)
        if request.valid:
            split = Dataset(Rows(store, recipe), Rows(others.load(request.valid), recipe))
        elif request.after:
            split = Dataset.with_later_rows_out(store, recipe)
        else:
            split = Dataset.with_a_tenth_out(store, recipe, request.settings.get("seed", 0))
        self.test = Rows(others.load(request.test), recipe) if request.test else None
        # The rows that would be held out still choose the settings of a run on all rows.
        self._split = self.data = split
        if split.train.count < self.row_count and (needs_all_rows or self._ends_on_all_rows()):
            self.data = Dataset(Rows(store, recipe))
        require_same_rows(self.data.fingerprint())

    def _ends_on_all_rows(self) -> bool:
        request, options = self._request, self._request.options
        if options.all_rows or request.after:
            return options.all_rows
        if request.init_from and self._job.may_resume:
            # An update goes on as it began, though that was with other --epochs or in release 0.2.
            saved = on_rank_zero(lambda: saved_job(self._job.workspace)) or {}
            held_out = self._split.fingerprint()
            if saved.get("init-from") and saved.get(DIGEST, held_out) == held_out:
                return False
            whole = Dataset(Rows(self._store, request.recipe)).fingerprint()
            if saved.get("init-from") and saved[DIGEST] == whole:
                return True
        is_choosing = request.init_from or (self._auto_trials and not request.is_stream)
        return bool(is_choosing) and not options.epochs

    def _was_counted(self) -> bool:
        """Returns whether the model in --init-from was last trained on these very rows."""
        assert self._request.init_from
        saved = saved_job(Workspace(self._request.init_from.folder, False), is_finished=True) or {}
        return saved.get(DIGEST) in (self._split.fingerprint(), self.data.fingerprint())

    def about_rows(self) -> str:
        options = self._request.options
        data = self.data if options.all_rows and not self._auto_trials else self._split
        train, valid = data.train.count, data.valid.count
        none = "too few to hold any out"
        if options.all_rows:
            none = "none held out"
        elif train >= LEAST_ROWS_TO_HOLD_OUT:
            none = "a class too rare to hold any out"
        return f"rows     {train:,} to train on, {f'{valid:,} to validate on' if valid else none}"

    @property
    def _auto_trials(self) -> int | None:
        options = self._request.options
        is_choosing = options.model == "auto" and not self._request.init_from
        return (options.trials or DEFAULT_TRIALS) if is_choosing else None

    def _plan_update(self, start: SavedModel) -> tuple[LabelLearner, Progress]:
        options, settings = self._request.options, self.searched(1)
        learner, progress = self.new_learner(settings), Progress(planned_epochs=1)
        all_rows = Rows(self._store, self._request.recipe)
        require_usual_labels(
            learner, start.history(), all_rows, may_shift=bool(self._request.valid)
        )
        on_rank_zero(self._job.workspace.start_afresh)
        if self.data is self._split or options.epochs:
            self._measure_start(learner)
            return learner, progress
        self._baseline = baseline = Baseline(learner, self._split.valid, is_held_out=True)
        rehearsal = rehearse_update(learner, self._split.train, baseline, self._epoch_shower())
        del learner  # Two tables may not fit in memory.
        progress = self._planned(rehearsal)
        return self.new_learner(settings), progress

    def _measure_start(self, start: LabelLearner) -> None:
        valid = self.data.valid
        self._baseline = Baseline(start, valid if valid.count else self.data.train, valid.count > 0)

    def _epoch_shower(self) -> Callable[[int, float], None]:
        self._display.start("choosing the epochs", unit="epochs")

        def show(epoch: int, loss: float) -> None:
            say(f"trial    epoch {epoch:<3} held-out loss {loss:#.5g}")
            self._display.advance(1)

        return show

    def _planned(self, rehearsal: Progress) -> Progress:
        progress = Progress(planned_epochs=rehearsal.best_epoch)
        if not self._request.options.all_rows or self._auto_trials:
            progress.planned_metrics = rehearsal.best_metrics
            progress.planned_history = rehearsal.history
            say(f"rows     all {self.data.train.count:,}, now that the model is chosen")
        return progress


def label_report(
    learner: LabelLearner, progress: Progress, rows: int, test: Rows | None
) -> dict[str, Any]:
    metrics = learner.measure(test.blocks()).metrics() if test else None
    return report_of(learner, progress, metrics, rows=rows, keys=learner.key_count())
