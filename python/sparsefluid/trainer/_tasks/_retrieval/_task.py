"""The task of `--task retrieval`: its pairs, its plan and its checks."""

import math
from dataclasses import asdict, fields, replace
from itertools import permutations
from typing import Any, get_args

import numpy as np

from sparsefluid.distributed import on_rank_zero
from sparsefluid.features import MISSING

from ..._dataset._dataset import Dataset
from ..._dataset._entities import Kind, id_column, ids_in
from ..._dataset._pairs import Pairs
from ..._dataset._ranks import require_same_rows
from ..._dataset._rows import Mask, Rows
from ..._dataset._vocabulary import Vocabulary
from ..._errors import InputError, warn
from ..._models._description import Description
from ..._models._item_index import MEASURED_K
from ..._models._metrics import Metrics
from ..._models._saved import SavedModel
from ..._models._towers import TowerSettings
from ..._reading._samples import Encoder, bag_names
from ..._training._display import say, show_metrics
from ..._training._job import Job, Task, report_of
from ..._training._loop import EPOCHS_WITHOUT_VALIDATION, Epochs
from ..._training._progress import Progress, RunState
from ..._training._saving import Servable
from ..._using._coverage import about_known_pairs
from ._learner import TowerLearner
from ._saving import Served
from ._tuning import EPOCHS_OF_AN_UPDATE, Split, Tuner, starting_settings

_LEAST_PAIRS_TO_HOLD_OUT = 20
_STANDARD_ERRORS_OF_HARM = 3
_LEAST_HARM = 0.05  # As a share of the recall.


class RetrievalTask(Task[TowerLearner]):
    def __init__(self, job: Job) -> None:
        self._job, self._request = job, job.request
        request, recipe, start = job.request, job.request.recipe, job.request.init_from
        earlier = _pairs_of(start) if start else None
        self._earlier_ids = start.ids() if start else None

        loader, others = job.loaders(keeps_ids=True)
        self._rows = Rows(loader.load(request.sources), recipe)
        valid, test = (
            Rows(others.load(sources), recipe) if sources else None
            for sources in (request.valid, request.test)
        )
        self.data, self.row_count = Dataset(self._rows, valid), self._rows.count
        require_same_rows(self.data.fingerprint())
        job.fit_buckets(self._rows)
        for line in request.understood([], self.data):
            say(line)

        self._warn_of_halves()
        new = self._pairs_in(self._rows)
        self._pairs = earlier.with_later(new) if earlier is not None else new
        self._require_pairs(new)
        self._split = self._split_of(earlier, valid)
        self._test = self._pairs_in(test) if test else None
        settings = start.description.towers if start else None
        self._start = starting_settings(request.settings, settings, self._pairs)
        say(self._about_pairs())
        if self._test is not None:
            _say_how_many_are_known("--test", self._test.are_in(self._pairs))

    def identity(self) -> dict[str, Any]:
        options = self._request.options
        return {
            "all-rows": options.all_rows,
            "valid-after": options.valid_after,
            "task": "retrieval",
            "epochs": options.epochs,  # The rate of every step depends on them.
            **asdict(self._start),
        }

    def plan(self) -> tuple[TowerLearner, Progress]:
        request, options = self._request, self._request.options
        on_rank_zero(self._job.workspace.start_afresh)
        settings, metrics = self._start, None
        asked = options.epochs or (EPOCHS_OF_AN_UPDATE if request.init_from else None)
        epochs = asked or EPOCHS_WITHOUT_VALIDATION
        if self._split:
            self._job.display.start("searching", unit="trials")
            free = {it.name for it in fields(TowerSettings)} - request.settings.keys()
            tuner = Tuner(self._started, request.place, self._show_trial)
            settings, epochs, metrics = tuner.choose(
                self._split, settings, () if request.init_from else free, asked
            )
            say(f"valid    {show_metrics(metrics)}")
            if request.init_from:
                before = tuner.untrained_metrics(self._split, request.init_from.description.towers)
                say(_require_no_worse(before, metrics, len(self._split.held_out)))
        progress = Progress(planned_epochs=epochs, planned_metrics=metrics)
        return self._started(self._pairs, settings, epochs), progress

    def learner_to_resume(self, state: RunState) -> TowerLearner:
        assert isinstance(state.settings, TowerSettings)
        request, epochs = self._request, state.progress.planned_epochs or 1
        return TowerLearner(request.recipe, request.place, self._pairs, state.settings, epochs)

    def epochs(self, learner: TowerLearner, progress: Progress) -> Epochs:
        settings = learner.settings
        say(
            f"model    towers, width {settings.width}, temperature {settings.temperature:g}, rate "
            f"{settings.rate:g}, on all pairs, epochs: {progress.planned_epochs}"
        )
        return Epochs(learner.steps, learner.rows_in_an_epoch, self._request.options.epochs)

    def finish(self, learner: TowerLearner) -> Servable:
        description = Description(self._request.recipe, [], learner.settings)
        self._served = Served(learner, self._pairs, description, self.vocabulary(learner))
        return self._served.servable()

    def vocabulary(self, learner: TowerLearner) -> Vocabulary:
        digest = str(self.data.fingerprint()).encode()
        return Vocabulary(self._earlier_ids, [self._rows.store], digest)

    def report(self, learner: TowerLearner, progress: Progress) -> dict[str, Any]:
        pairs, served = self._pairs, self._served
        test = None if self._test is None else served.recommender().measure(self._test)
        counts = {"users": len(pairs.users), "items": len(pairs.items), "pairs": len(pairs)}
        return report_of(
            learner, progress, test, rows=self.row_count, keys=served.key_count, **counts
        )

    def _pairs_in(self, rows: Rows) -> Pairs:
        names = ["ids", "numbers", *bag_names(rows.recipe), "weight"]
        return Pairs.read(rows.blocks(names), Encoder(rows.recipe))

    def _warn_of_halves(self) -> None:
        """A row with features and no partner may be there on purpose, to make them known."""
        recipe, sides = self._request.recipe, {it.side for it in self._request.recipe.columns}
        for kind, other in permutations(get_args(Kind)):
            blocks = self._rows.blocks(["ids"])
            count = sum(np.count_nonzero(ids_in(it, recipe, kind) == MISSING) for it in blocks)
            if count and f"{other} feature" not in sides:
                warn(f"rows with no {id_column(recipe, kind).name!r} make no pair: {count:,}")

    def _require_pairs(self, new: Pairs) -> None:
        if len(self._pairs) == 0:
            raise InputError("no row has both a user and an item")
        if not self._pairs.weights.any() or (len(new) and not new.weights.any()):
            [weight] = self._request.recipe.with_role("weight")
            raise InputError(f"the weight {weight.name!r} is 0 in every row")
        if len(self._pairs.items) < 2:
            name = id_column(self._request.recipe, "item").name
            raise InputError(f"{name!r} is the same in every row, so there is nothing to choose")

    def _split_of(self, earlier: Pairs | None, valid: Rows | None) -> Split | None:
        """A pair that the model knows cannot be recommended, so no such pair is held out."""
        pairs, request = self._pairs, self._request
        if valid:
            given = self._pairs_in(valid)
            _say_how_many_are_known("--valid", is_known := given.are_in(pairs))
            split = Split(pairs, given.only(~is_known))
        elif request.after:
            before = Dataset.with_later_rows_out(self._rows.store, request.recipe).train
            split = _holding_out(pairs, ~pairs.are_in(self._pairs_in(before)), earlier)
        elif request.options.all_rows:
            return None
        else:
            is_out = pairs.seeded_tenth(request.settings.get("seed", 0))
            keeps_some = np.bincount(pairs.user_numbers, ~is_out * pairs.weights) > 0
            split = _holding_out(pairs, is_out & keeps_some[pairs.user_numbers], earlier)
            return split if len(split.held_out) >= _LEAST_PAIRS_TO_HOLD_OUT else None
        option = "--valid" if valid else "--valid-after"
        if len(split.held_out) == 0 or not split.train.weights.any():
            raise InputError(f"{option} leaves no pair to train on, or no new one to measure on")
        return split

    def _about_pairs(self) -> str:
        pairs, split = self._pairs, self._split
        none = "none held out" if self._request.options.all_rows else "too few to hold any out"
        sides = f"{len(pairs.users):,} users and {len(pairs.items):,} items"
        held_out = f"{len(split.held_out):,} to validate on" if split else none
        return f"pairs    {len(pairs):,} of {sides}, {held_out}"

    def _show_trial(self, tried: TowerSettings, epochs: int, recall: float) -> None:
        say(
            f"trial    temperature {tried.temperature:<5g} width {tried.width:<4} epochs "
            f"{epochs:<3} smoothing {tried.smoothing:<4g} popularity {tried.popularity:<5g} "
            f"recall@{MEASURED_K} {recall:.4f}"
        )
        self._job.display.advance(1)

    def _started(self, pairs: Pairs, settings: TowerSettings, epochs: int) -> TowerLearner:
        request = self._request
        learner = TowerLearner(request.recipe, request.place, pairs, settings, epochs)
        if request.init_from:
            learner.load(*on_rank_zero(request.init_from.checkpoint))
            learner.start_new_ids()
        else:
            learner.start_afresh()
        return learner


def _pairs_of(saved: SavedModel) -> Pairs:
    pairs, recipe, ids = saved.catalog().pairs, saved.description.recipe, saved.ids()
    users, items = (its.with_fields(recipe, ids()) for its in (pairs.users, pairs.items))
    return replace(pairs, users=users, items=items)


def _require_no_worse(before: Metrics, after: Metrics, pairs: int) -> str:
    """Returns a line that compares an update's recall on the held-out pairs with its start's."""
    name = f"recall@{MEASURED_K}"
    old, new = before[name] or 0, after[name] or 0
    change = f"the {name} of {pairs:,} held-out pairs goes from {old:#.4g} to {new:#.4g}"
    error = math.sqrt((old * (1 - old) + new * (1 - new)) / pairs)
    if old - new > max(_STANDARD_ERRORS_OF_HARM * error, _LEAST_HARM * old):
        raise InputError(
            f"this update would make the model worse: {change}; try a lower --rate, or train afresh"
        )
    return f"update   {change}"


def _holding_out(pairs: Pairs, is_out: Mask, earlier: Pairs | None) -> Split:
    if earlier is not None:
        is_out = is_out & ~pairs.are_in(earlier)
    return Split(pairs.only(~is_out), pairs.only(is_out))


def _say_how_many_are_known(option: str, is_known: Mask) -> None:
    if is_known.any():
        say(f"{option}: {about_known_pairs(int(is_known.sum()), len(is_known))}")
