"""The server's answer to /predict."""

from typing import Any

from sparsefluid._runtime._data import Following, JsonValue, PostedRowReader

from .._reading._recipe import FEATURES, folded
from .._using._opening import Loaded
from .._using._scorer import Scorer
from .._using._served import ServedScorer
from ._monitoring import count_rows
from ._requests import Post, Posted

_FORM = '{"rows": [{...}, ...]}, perhaps with "shared": {...}'
_BYTES_OF_A_SCORE = 24
_MOST_ROWS_IN_THE_LOOP = 500
_SHARED_BYTES_FOR_ONE = 64  # So many shared bytes cost a row about as much as a byte of its own.


class Predictions:
    def __init__(self, following: Following[Loaded]) -> None:
        self.following = following
        self.posts: dict[str, Post] = {"/predict": self._predict}
        scorer = following.value.scorer  # Every later version has the same columns.
        self._reader = PostedRowReader(scorer.encoder.native, folded)
        self._answer_bytes = _BYTES_OF_A_SCORE * max(len(scorer.recipe.labels), 1)

    def about(self) -> dict[str, Any]:
        description = self.following.value.scorer.description
        features = description.recipe.with_role(*FEATURES)
        return {
            "model": description.settings.model,
            "labels": [column.name for column in description.recipe.labels],
            "features": {column.name: column.role for column in features},
        }

    def _predict(self, posted: Posted) -> bytes:
        request = posted.fields("rows", {"shared": dict}, _FORM)
        version, scorer = self.following.value
        rows, shared, scores = request["rows"], request.get("shared"), b"[]"
        if count := rows.size:
            posted.expect(count * self._answer_bytes)
            if shared and shared.size:
                posted.expect(count * len(posted.body) / _SHARED_BYTES_FOR_ONE)
            if count > _MOST_ROWS_IN_THE_LOOP:
                posted.expect_long_work()
            scores, ids, unknown_ids = self._score(scorer, rows, shared)
            count_rows(count, ids, unknown_ids)
        return b'{"scores": %b, "version": %d}\n' % (scores, version.number)

    def _score(
        self, scorer: Scorer, rows: JsonValue, shared: JsonValue | None
    ) -> tuple[bytes, int, int]:
        """Returns the JSON of the scores, the number of ids, and how many of those are unknown."""
        assert isinstance(scorer, ServedScorer)
        return self._reader.score(scorer.native.model, rows, shared)
