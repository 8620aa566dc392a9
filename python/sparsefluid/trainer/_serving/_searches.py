"""The server's answers to /recommend and /similar."""

import itertools
from typing import Any

import numpy as np

from sparsefluid.features import MISSING

from .._dataset._entities import Kind
from .._errors import InputError
from ._monitoring import Monitor
from ._pair_scorer import Loaded, PairScorer
from ._recommender import Found, Named, require_good_k
from ._requests import Refusal, fields_in
from ._sides import named_from

_MOST_RESULTS = 1_000_000
_USUAL_K = "20"


class Searches:
    def __init__(self, scorer: PairScorer, monitor: Monitor) -> None:
        self._scorer, self._monitor = scorer, monitor

    def recommend(self, body: bytes) -> dict[str, Any]:
        form = '{"users": [...]}, perhaps with "k": N and "items": [...]'
        request = fields_in(body, "users", {"k": _USUAL_K, "items": []}, form)
        loaded, k, among = self._scorer.following.value, _k_of(request, "users"), None
        users = _named(loaded, "user", request["users"])
        if request.get("items") is not None:
            among = loaded.recommender.candidates(_named(loaded, "item", request["items"] or []))
        return self._answer(loaded, users, loaded.recommender.recommend(users.entities, k, among))

    def similar(self, body: bytes) -> dict[str, Any]:
        form = '{"items": [...]}, perhaps with "k": N'
        request = fields_in(body, "items", {"k": _USUAL_K}, form)
        loaded, k = self._scorer.following.value, _k_of(request, "items")
        items = _named(loaded, "item", request["items"])
        return self._answer(loaded, items, loaded.recommender.similar(items.entities, k))

    def _answer(self, loaded: Loaded, asked: Named, found: Found) -> dict[str, Any]:
        keys = asked.entities.keys[asked.entities.keys != MISSING]
        unknown = np.count_nonzero(~loaded.recommender.table.contains(keys))
        self._monitor.count_rows(len(asked.entities), len(keys), int(unknown))
        items, scores = (
            [values[begin:end] for begin, end in itertools.pairwise(found.offsets.tolist())]
            for values in (found.ids.to_pylist(), found.scores.tolist())
        )
        return {"items": items, "scores": scores, "version": loaded.number}


def _k_of(request: dict[str, Any], listed: str) -> int:
    """Numbers arrive as text."""
    given = _USUAL_K if request.get("k") is None else request["k"]
    is_whole = isinstance(given, str) and given.isdecimal() and len(given) < 20
    try:
        k = require_good_k(int(given) if is_whole else given)
    except InputError as error:
        raise Refusal(422, str(error)) from None
    if k * len(request[listed]) > _MOST_RESULTS:
        raise Refusal(413, f"a request may ask for up to {_MOST_RESULTS:,} items in all")
    return k


def _named(loaded: Loaded, kind: Kind, given: list[Any]) -> Named:
    try:
        return named_from(loaded.recommender.description.recipe, kind, given)
    except (InputError, UnicodeError, RecursionError) as error:
        raise Refusal(422, str(error)) from None
