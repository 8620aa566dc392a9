"""A job of `--task retrieval`, from files to a saved model."""

import math
from dataclasses import asdict, fields, replace
from itertools import permutations
from typing import Any, get_args

import numpy as np

from sparsefluid.distributed import on_rank_zero
from sparsefluid.features import MISSING

from ..._dataset._dataset import Dataset
from ..._dataset._edges import fit_numbers
from ..._dataset._entities import Kind, id_column, ids_in
from ..._dataset._loading import Loader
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
from ..._using._coverage import about_known_pairs
from .. import _signals
from .._display import Display, say, show_metrics
from .._folder import Workspace
from .._loop import Training
from .._progress import Progress
from .._request import Request
from .._resuming import DIGEST, KEY_RULE, job_to_resume, resume_point, take_edges
from .._updating._live import LiveFolder
from .._updating._published import Lineage
from .._weights import Diverged
from ._learner import TowerLearner
from ._saving import Served
from ._tuning import EPOCHS_OF_AN_UPDATE, EPOCHS_WITHOUT_VALIDATION, Split, Tuner, starting_settings

_LEAST_PAIRS_TO_HOLD_OUT = 20
_STANDARD_ERRORS_OF_HARM = 3
_LEAST_HARM = 0.05  # As a share of the recall.


class RetrievalJob:
    """Making one reads the pairs, and `run` trains on them."""

    def __init__(
        self, request: Request, workspace: Workspace, display: Display, live: LiveFolder | None
    ) -> None:
        self._live = live
        self._request, self._workspace, self._display = request, workspace, display
        recipe, start = request.recipe, request.init_from
        earlier = _pairs_of(start) if start else None
        self._earlier_ids = start.ids() if start else None

        display.start("reading")
        others = Loader(recipe, bool(start), False, cache=request.cache, on_rows=display.advance)
        loader = replace(others, needs_weight=True, keeps_ids=True, after=request.after)
        self._rows = Rows(loader.load(request.sources), recipe)
        valid, test = (
            Rows(others.load(sources), recipe) if sources else None
            for sources in (request.valid, request.test)
        )
        self._data = Dataset(self._rows, valid)
        require_same_rows(self._data.fingerprint())
        if not start:
            fit_numbers(self._rows)
            if request.options.resume:
                resumed = on_rank_zero(lambda: job_to_resume(workspace, request.options.overwrite))
                take_edges(resumed or {}, recipe)
        for line in request.understood([], self._data):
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

    def run(self) -> dict[str, Any]:
        request, workspace = self._request, self._workspace
        learner, identity, progress = self._prepare()
        settings = learner.settings
        say(
            f"model    towers, width {settings.width}, temperature {settings.temperature:g}, rate "
            f"{settings.rate:g}, on all pairs, epochs: {progress.planned_epochs}"
        )
        with _signals.held_back() as interruption:
            Training(
                *(learner, learner.steps, learner.rows_in_an_epoch, None, request.options.epochs),
                *(workspace, self._display, identity, progress),
            ).run(interruption)
            served = self._served(learner)
            if request.out:
                on_rank_zero(lambda: self._save(served, progress))
            if self._live:
                served.publish(self._live, Lineage(self._rows.count, request.start_id, True))
        return {
            "rows": self._rows.count,
            "keys": len(served.keys),
            "users": len(self._pairs.users),
            "items": len(self._pairs.items),
            "pairs": len(self._pairs),
            "valid": progress.planned_metrics,
            "test": None if self._test is None else served.recommender().measure(self._test),
            "samples_per_second": progress.all_rows / progress.seconds,
            "settings": asdict(settings) | {"epochs": progress.best_epoch},
        }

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

    def _prepare(self) -> tuple[TowerLearner, dict[str, Any], Progress]:
        """Also gives what a run must share with this one to resume it."""
        request, options, workspace = self._request, self._request.options, self._workspace
        identity = {
            DIGEST: self._data.fingerprint(),
            KEY_RULE: request.recipe.key_rule,
            "all-rows": options.all_rows,
            "valid-after": options.valid_after,
            "init-from": request.origin(),
            "columns": [column.as_json() for column in request.recipe.features],
            "task": "retrieval",
            "epochs": options.epochs,  # The rate of every step depends on them.
            **asdict(self._start),
        }
        if options.resume and (
            resumed := on_rank_zero(
                lambda: resume_point(
                    workspace, identity, self._data, options.epochs, options.overwrite
                )
            )
        ):
            checkpoints, state = resumed
            assert isinstance(state.settings, TowerSettings)
            epochs = state.progress.planned_epochs or 1
            learner = TowerLearner(
                request.recipe, request.place, self._pairs, state.settings, epochs
            )
            learner.load(checkpoints)
            say(f"resuming after {state.progress.all_rows:,} samples")
            return learner, state.job, state.progress

        on_rank_zero(workspace.start_afresh)
        settings, metrics = self._start, None
        asked = options.epochs or (EPOCHS_OF_AN_UPDATE if request.init_from else None)
        epochs = asked or EPOCHS_WITHOUT_VALIDATION
        if self._split:
            self._display.start("searching", unit="trials")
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
        return self._started(self._pairs, settings, epochs), identity, progress

    def _show_trial(self, tried: TowerSettings, epochs: int, recall: float) -> None:
        say(
            f"trial    temperature {tried.temperature:<5g} width {tried.width:<4} epochs "
            f"{epochs:<3} smoothing {tried.smoothing:<4g} popularity {tried.popularity:<5g} "
            f"recall@{MEASURED_K} {recall:.4f}"
        )
        self._display.advance(1)

    def _started(self, pairs: Pairs, settings: TowerSettings, epochs: int) -> TowerLearner:
        request = self._request
        learner = TowerLearner(request.recipe, request.place, pairs, settings, epochs)
        if request.init_from:
            learner.load(*on_rank_zero(request.init_from.checkpoint))
            learner.start_new_ids()
        else:
            learner.start_afresh()
        return learner

    def _served(self, learner: TowerLearner) -> Served:
        description = Description(self._request.recipe, [], learner.settings)
        digest = str(self._data.fingerprint()).encode()
        vocabulary = Vocabulary(self._earlier_ids, [self._rows.store], digest)
        try:
            return Served(learner, self._pairs, description, vocabulary)
        except Diverged:
            on_rank_zero(self._workspace.discard_run)  # Resuming it would end the same way.
            raise

    def _save(self, served: Served, progress: Progress) -> None:
        with self._workspace.publishing() as draft:
            served.save(draft, progress)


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
