"""The server's answer to /predict."""

import json
from typing import Any

import numpy as np

from .._reading._frames import LONGEST_NAME, flattened
from .._reading._recipe import FEATURES, folded
from ._monitoring import Monitor
from ._requests import (
    MOST_SHARED_BYTES,
    Posted,
    Refusal,
    require_few_features,
    require_no_objects_in_lists,
)
from ._scorer import FollowingScorer

_FORM = '{"rows": [{...}, ...]}, perhaps with "shared": {...}'
_BYTES_OF_A_SCORE = 24
_SHARED_BYTES_FOR_ONE = 64  # So many shared bytes cost a row about as much as a byte of its own.


class Predictions:
    def __init__(self, scorer: FollowingScorer, monitor: Monitor) -> None:
        self._scorer, self._monitor = scorer, monitor
        recipe = scorer.description.recipe
        features = recipe.with_role(*FEATURES)
        self._needed = frozenset(it.name for it in features if it.side in (None, "user", "item"))
        self._by_folded = {folded(name): name for name in scorer.names}
        self._own = {name: name for name in scorer.names}
        self._answer_bytes = _BYTES_OF_A_SCORE * max(len(recipe.labels), 1)

    def predict(self, posted: Posted) -> dict[str, Any]:
        request = posted.fields("rows", {"shared": dict}, _FORM)
        if not (rows := request["rows"]):
            return {"scores": [], "version": self._scorer.version}
        posted.expect(len(rows) * self._answer_bytes)
        usual_objects = len(rows) + (posted.body[:1] == b"{") + bool(request.get("shared"))
        is_flat = posted.body.count(b"{") <= usual_objects
        shared = self._shared(posted, request.pop("shared", None) or {}, len(rows))
        needed = self._needed - shared.keys() if shared else self._needed
        for at, row in enumerate(rows):
            if not isinstance(row, dict):
                raise Refusal(422, f"row {at + 1} must be an object of fields")
            if is_flat and row.keys() == needed:
                continue
            if is_flat and self._has_only_extras(row, needed):
                rows[at] = {name: row[name] for name in self._own.keys() & row.keys()}
                continue
            rows[at] = self._features_in(row)
            if lacking := sorted(needed - rows[at].keys()):
                raise Refusal(422, f"row {at + 1} lacks {lacking[:20]}; write null for no value")
        if self._scorer.description.recommends:
            require_few_features(self._scorer.description.recipe, [*rows, shared])
        scored = self._scorer.scored(rows, shared, by_name=True)
        scores = self._scorer.shaped(scored.values)
        if not (is_finite := np.isfinite(scores)).all():
            row = is_finite.argmin() * len(rows) // scores.size
            raise Refusal(422, f"row {row + 1} has values too large to score")
        self._monitor.count_rows(len(rows), scored.ids, scored.unknown_ids)
        return {"scores": scores.tolist(), "version": scored.version}

    def _shared(self, posted: Posted, given: dict[str, Any], rows: int) -> dict[str, Any]:
        shared: dict[str, Any] = {}
        if not given:
            return shared
        posted.expect(rows * len(posted.body) / _SHARED_BYTES_FOR_ONE)
        for name, cell in flattened(given):
            if (own := self._by_folded.get(folded(name))) is None:
                raise Refusal(422, f"{name!r} is shared, but is no feature of the model")
            require_no_objects_in_lists(name, cell)
            shared[own] = cell
        if rows * len(posted.body) > MOST_SHARED_BYTES:
            size = len(json.dumps(shared, separators=(",", ":")))
            if rows * size > MOST_SHARED_BYTES:
                raise Refusal(
                    413,
                    f"the shared cells times the rows may be up to {MOST_SHARED_BYTES >> 30} GiB; "
                    "send fewer rows at a time",
                )
        return shared

    def _has_only_extras(self, row: dict[str, Any], needed: frozenset[str]) -> bool:
        """Returns whether the row has every feature by its own name, and only short other names."""
        return (
            len(self._needed) == len(self._own)
            and row.keys() >= needed
            and 4 * max(map(len, row), default=0) <= LONGEST_NAME
        )

    def _features_in(self, row: dict[str, Any]) -> dict[str, Any]:
        """Returns the cells that the model reads, by its own names."""
        cells = {}
        for name, cell in flattened(row):
            if own := self._own.get(name) or self._by_folded.get(folded(name)):
                require_no_objects_in_lists(name, cell)
                cells[own] = cell
        return cells
