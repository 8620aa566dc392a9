"""The task of `--task retrieval`: its pairs, its plan and its checks."""

import math
from dataclasses import asdict, replace
from itertools import permutations
from typing import Any, get_args

import numpy as np

from sparsefluid import CPUPlace
from sparsefluid.distributed import on_rank_zero
from sparsefluid.features import MISSING

from ..._dataset._dataset import Dataset
from ..._dataset._entities import Kind, id_column, ids_in
from ..._dataset._pairs import Pairs
from ..._dataset._ranks import require_same_rows
from ..._dataset._rows import Mask, Rows
from ..._dataset._vocabulary import ids_of
from ..._errors import InputError, warn
from ..._models._catalog import Catalog
from ..._models._item_index import MEASURED_K
from ..._models._metrics import Metrics
from ..._models._saved import SavedModel
from ..._models._towers import TowerSettings
from ..._reading._samples import Encoder, bag_names
from ..._training._display import say, show_metrics
from ..._training._job import Job
from ..._training._progress import Progress, RunState
from ..._training._saving import Servable
from ..._training._sources import EPOCHS_WITHOUT_VALIDATION
from ..._training._task import Task
from ..._using._coverage import about_known_pairs
from ..._using._recommender import Recommender
from ._learner import TowerLearner
from ._tuning import EPOCHS_OF_AN_UPDATE, Split, Tuner, starting_settings

_LEAST_PAIRS_TO_HOLD_OUT = 20
_STANDARD_ERRORS_OF_HARM = 3
_LEAST_HARM = 0.05  # A share of the recall.


class RetrievalTask(Task):
    learner: TowerLearner

    def __init__(self, job: Job) -> None:
        request, start = job.request, job.request.init_from
        earlier = _pairs_of(start) if start else None
        super().__init__(job, keeps_ids=True)
        self.data = Dataset(self.rows, self.valid)
        require_same_rows(self.data.fingerprint())
        self._fit_buckets(self.rows)
        for line in request.understood([], self.data):
            say(line)

        self._warn_of_halves()
        new = _pairs_in(self.rows)
        self._pairs = earlier.with_later(new) if earlier is not None else new
        self._require_pairs(new)
        self._split = self._split_of(earlier)
        self._test_pairs = _pairs_in(self.test) if self.test else None
        if self._test_pairs is not None:
            _say_how_many_are_known("--test", self._test_pairs.are_in(self._pairs))
        settings = start.description.towers if start else None
        self._start = starting_settings(request.settings, settings, self._pairs)

    def about_rows(self) -> str:
        pairs, split = self._pairs, self._split
        none = "none held out" if self._request.options.all_rows else "too few to hold any out"
        sides = f"{len(pairs.users):,} users and {len(pairs.items):,} items"
        held_out = f"{len(split.held_out):,} to validate on" if split else none
        return f"pairs    {len(pairs):,} of {sides}, {held_out}"

    def identity(self) -> dict[str, Any]:
        options = self._request.options
        return {
            "all-rows": options.all_rows,
            "valid-after": options.valid_after,
            "task": "retrieval",
            "epochs": options.epochs,  # The rate of every step depends on them.
            **asdict(self._start),
        }

    def plan(self) -> Progress:
        request, split, settings, metrics = self._request, self._split, self._start, None
        on_rank_zero(self._job.workspace.start_afresh)
        asked = request.options.epochs or (EPOCHS_OF_AN_UPDATE if request.init_from else None)
        epochs = asked or EPOCHS_WITHOUT_VALIDATION
        if split:
            best = (tuner := Tuner(self._job, split)).choose(settings, asked)
            settings, epochs = best.settings, best.epochs
            metrics = tuner.metrics(best.learnt, settings)
            del best  # The trial's vectors are as large as the model.
            say(f"valid    {show_metrics(metrics)}")
            if request.earlier:
                old = request.earlier.towers
                learnt = TowerLearner(request, split.train, old, 1).started().learnt()
                say(_require_no_worse(tuner.metrics(learnt, old), metrics, len(split.held_out)))
        self.learner = TowerLearner(request, self._pairs, settings, epochs).started()
        return Progress(planned_epochs=epochs, planned_metrics=metrics)

    def resume(self, state: RunState) -> None:
        assert isinstance(state.settings, TowerSettings)
        epochs = state.progress.planned_epochs or 1
        self.learner = TowerLearner(self._request, self._pairs, state.settings, epochs)

    def finish(self) -> Servable:
        pairs, encoder = self._pairs, self.learner.description.encoder()
        ids = (ids_of(self.vocabulary(), encoder, it.keys) for it in (pairs.users, pairs.items))
        self._catalog = Catalog.of(pairs, *ids)
        return self.learner.servable(self._catalog)

    def report(self, model: Servable) -> dict[str, Any]:
        pairs, test = self._pairs, None
        if self._test_pairs is not None:
            recommender = Recommender(model.description, self._catalog, model.table, CPUPlace())
            test = recommender.measure(self._test_pairs)
        counts = {"users": len(pairs.users), "items": len(pairs.items), "pairs": len(pairs)}
        return {"keys": len(model.table), **counts, "test": test}

    def _warn_of_halves(self) -> None:
        """A row with features and no partner may be there on purpose, to make them known."""
        recipe, sides = self._request.recipe, {it.side for it in self._request.recipe.columns}
        for kind, other in permutations(get_args(Kind)):
            blocks = self.rows.blocks(["ids"])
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

    def _split_of(self, earlier: Pairs | None) -> Split | None:
        """A pair that the model knows cannot be recommended, so no such pair is held out."""
        pairs, request, valid = self._pairs, self._request, self.valid
        if valid:
            given = _pairs_in(valid)
            _say_how_many_are_known("--valid", is_known := given.are_in(pairs))
            split = Split(pairs, given.only(~is_known))
        elif request.after:
            before = Dataset.with_later_rows_out(self.rows.store, request.recipe).train
            split = _holding_out(pairs, ~pairs.are_in(_pairs_in(before)), earlier)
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


def _pairs_in(rows: Rows) -> Pairs:
    names = ["ids", "numbers", *bag_names(rows.recipe), "weight"]
    return Pairs.read(rows.blocks(names), Encoder(rows.recipe))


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
