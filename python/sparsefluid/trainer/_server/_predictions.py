"""The server's answer to /predict."""

import json
from typing import Any

import numpy as np

from sparsefluid._runtime._data import Following

from .._reading._frames import LONGEST_NAME, flattened
from .._reading._recipe import FEATURES, folded
from .._using._opening import Loaded
from ._monitoring import count_rows
from ._requests import (
    MOST_SHARED_BYTES,
    Post,
    Posted,
    Refusal,
    require_few_features,
    require_no_objects_in_lists,
)

_FORM = '{"rows": [{...}, ...]}, perhaps with "shared": {...}'
_BYTES_OF_A_SCORE = 24
_MOST_OTHER_NAMES = 200
_SHARED_BYTES_FOR_ONE = 64  # So many shared bytes cost a row about as much as a byte of its own.


class Predictions:
    def __init__(self, following: Following[Loaded]) -> None:
        self.following = following
        self.posts: dict[str, Post] = {"/predict": self._predict}
        recipe = following.value.scorer.recipe
        features = recipe.features
        self._needed = frozenset(it.name for it in features if it.side in (None, "user", "item"))
        self._by_folded = {folded(it.name): it.name for it in features}
        self._own = {it.name: it.name for it in features}
        self._answer_bytes = _BYTES_OF_A_SCORE * max(len(recipe.labels), 1)

    def about(self) -> dict[str, Any]:
        description = self.following.value.scorer.description
        features = description.recipe.with_role(*FEATURES)
        return {
            "model": description.settings.model,
            "labels": [column.name for column in description.recipe.labels],
            "features": {column.name: column.role for column in features},
        }

    def _predict(self, posted: Posted) -> dict[str, Any]:
        request = posted.fields("rows", {"shared": dict}, _FORM)
        version, scorer = self.following.value
        if not (rows := request["rows"]):
            return {"scores": [], "version": version.number}
        posted.expect(len(rows) * self._answer_bytes)
        usual_objects = len(rows) + (posted.body[:1] == b"{") + bool(request.get("shared"))
        shared = self._shared(posted, request.pop("shared", None) or {}, len(rows))
        needed = self._needed - shared.keys() if shared else self._needed
        if set(map(type, rows)) != {dict}:
            at = next(at for at, row in enumerate(rows) if type(row) is not dict)
            raise Refusal(422, f"row {at + 1} must be an object of fields")
        is_plain = posted.occurrences(b"{") <= usual_objects and _have_few_names(rows, len(needed))
        for at, row in enumerate(rows):
            if not (is_plain and row.keys() >= needed):
                rows[at] = self._features_in(row)
                if lacking := sorted(needed - rows[at].keys()):
                    problem = f"lacks {lacking[:20]}; write null for no value"
                    raise Refusal(422, f"row {at + 1} {problem}")
        if scorer.description.recommends:
            require_few_features(scorer.recipe, [*rows, shared])
        scored = scorer.predict(rows, shared, by_name=True)
        if not (is_finite := np.isfinite(scored.values)).all():
            row = is_finite.argmin() * len(rows) // is_finite.size
            raise Refusal(422, f"row {row + 1} has values too large to score")
        count_rows(len(rows), scored.ids, scored.unknown_ids)
        return {"scores": scored.values.tolist(), "version": version.number}

    def _shared(self, posted: Posted, given: dict[str, Any], rows: int) -> dict[str, Any]:
        if not given:
            return {}
        posted.expect(rows * len(posted.body) / _SHARED_BYTES_FOR_ONE)
        shared = self._features_in(given, are_shared=True)
        if rows * len(posted.body) > MOST_SHARED_BYTES:
            size = len(json.dumps(shared, separators=(",", ":")))
            if rows * size > MOST_SHARED_BYTES:
                raise Refusal(
                    413,
                    f"the shared cells times the rows may be up to {MOST_SHARED_BYTES >> 30} GiB; "
                    "send fewer rows at a time",
                )
        return shared

    def _features_in(self, row: dict[str, Any], are_shared: bool = False) -> dict[str, Any]:
        """Returns the cells that the model reads, by its own names. A row may have others."""
        cells = {}
        for name, cell in flattened(row):
            if own := self._own.get(name) or self._by_folded.get(folded(name)):
                require_no_objects_in_lists(name, cell)
                cells[own] = cell
            elif are_shared:
                raise Refusal(422, f"{name!r} is shared, but is no feature of the model")
        return cells


def _have_few_names(rows: list[dict[str, Any]], needed: int) -> bool:
    """Returns whether the rows may keep their other fields, of which each may become a column."""
    if max(map(len, rows)) <= needed:
        return True
    names = set[str]().union(*rows)
    return len(names) <= needed + _MOST_OTHER_NAMES and 4 * max(map(len, names)) <= LONGEST_NAME
