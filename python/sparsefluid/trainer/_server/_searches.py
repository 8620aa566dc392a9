"""The server's answers to /recommend and /similar."""

import itertools
import json
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import pyarrow.compute as pc

from sparsefluid._runtime._data import Following, JsonValue, Refusal, json_of
from sparsefluid.features import MISSING

from .._dataset._entities import Kind
from .._reading._frames import flattened
from .._reading._samples import Integers
from .._using._opening import Loaded
from .._using._recommender import BYTES_OF_A_SCORE, Found, Named, Recommender, require_good_k, spans
from .._using._scorer import Scorer
from .._using._sides import named_from
from ._monitoring import count_rows
from ._predictions import Predictions
from ._requests import (
    MOST_RESULTS,
    Answer,
    Posted,
    require_few_features,
    require_no_objects_in_lists,
)

_USUAL_K = "20"
_BYTES_IN_A_PIECE = 64 << 10


class Searches(Predictions):
    def __init__(self, following: Following[Loaded]) -> None:
        super().__init__(following)
        self.posts |= {"/recommend": self._recommend, "/similar": self._similar}

    def _score(
        self, scorer: Scorer, rows: JsonValue, shared: JsonValue | None
    ) -> tuple[bytes, int, int]:
        pairs, common = self._reader.as_dicts(rows, shared)
        require_few_features(scorer.recipe, [*pairs, common])
        scored = scorer.predict(pairs, common, by_name=True)
        if not (is_finite := np.isfinite(scored.values)).all():
            raise Refusal(422, f"row {is_finite.argmin() + 1} has values too large to score")
        return json_of(scored.values, []), scored.ids, scored.unknown_ids

    def _recommend(self, posted: Posted) -> Answer:
        form = '{"users": [...]}, perhaps with "k": N and "items": [...]'
        return self._search(posted, "user", posted.fields("users", {"k": str, "items": list}, form))

    def _similar(self, posted: Posted) -> Answer:
        form = '{"items": [...]}, perhaps with "k": N'
        return self._search(posted, "item", posted.fields("items", {"k": str}, form))

    def _search(self, posted: Posted, kind: Kind, fields: dict[str, JsonValue]) -> Answer:
        """Gives a long answer in pieces, since a million ids' text may not fit in memory."""
        request = {name: fields.pop(name).to_python() for name in list(fields)}
        loaded, k, listed = self.following.value, _k_of(request), f"{kind}s"
        recommender, count = loaded.recommender, len(request[listed])
        if k * count > MOST_RESULTS:
            raise Refusal(413, f"k times the entries may be up to {MOST_RESULTS:,} items in all")
        posted.expect(k * count * BYTES_OF_A_SCORE)
        more: dict[str, Any] = {"version": loaded.version.number}
        has_candidates = kind == "user" and "items" in request
        offered = request["items"] if has_candidates else None
        if few := recommender.find_quickly(kind, request[listed], k, offered):
            count_rows(count, count, few.unknown)
            offsets = np.array([0, *itertools.accumulate(map(len, few.items))])
            parts = json.dumps(few.items).encode(), json_of(few.scores, [offsets]), more["version"]
            return b'{"items": %b, "scores": %b, "version": %d}\n' % parts

        posted.expect_long_work()
        asked, among = _named(recommender, kind, request.pop(listed)).entities, None
        if has_candidates:
            among = recommender.candidates(_named(recommender, "item", request.pop("items")))
            more |= {"unknown_items": among.unknown.to_pylist()} if len(among.unknown) else {}
        if kind == "user":
            found = recommender.recommend(asked, k, among)
        else:
            found = recommender.similar(asked, k)
        sizes = _bytes_of_lists(found)
        posted.expect(sizes.sum())
        is_known = recommender.table.contains(asked.keys[asked.keys != MISSING])
        count_rows(count, len(is_known), len(is_known) - int(is_known.sum()))
        return _pieces_of(found, sizes, more)


def _named(recommender: Recommender, kind: Kind, entries: list[Any]) -> Named:
    for entry in entries:
        for name, cell in flattened(entry) if isinstance(entry, dict) else [(kind, entry)]:
            require_no_objects_in_lists(name, cell)
    require_few_features(recommender.recipe, entries)
    return named_from(recommender, kind, entries)


def _k_of(request: dict[str, Any]) -> int:
    """Returns the request's k, which like every number is parsed as text."""
    given = _USUAL_K if request.get("k") is None else request["k"]
    return require_good_k(int(given) if str(given).isdecimal() and len(given) < 20 else given)


def _bytes_of_lists(found: Found) -> Integers:
    """Returns about how many bytes of the answer each entry's list takes."""
    lengths = pc.binary_length(found.ids).to_numpy()[found.numbers] + BYTES_OF_A_SCORE
    ends: Integers = np.r_[0, np.cumsum(lengths, dtype=np.int64)]
    return np.diff(ends[found.offsets])


def _pieces_of(found: Found, sizes: Integers, more: dict[str, Any]) -> Iterator[bytes]:
    def lists(json_in: Callable[[slice, Integers], bytes]) -> Iterator[bytes]:
        for span in spans(sizes, _BYTES_IN_A_PIECE):
            own = found.offsets[span.start : span.stop + 1]
            yield b", " * (span.start > 0) + json_in(slice(own[0], own[-1]), own - own[0])[1:-1]

    def items_in(part: slice, offsets: Integers) -> bytes:
        ids, bounds = found.ids.take(found.numbers[part]).to_pylist(), offsets.tolist()
        return json.dumps([ids[begin:end] for begin, end in itertools.pairwise(bounds)]).encode()

    yield b'{"items": ['
    yield from lists(items_in)
    yield b'], "scores": ['
    yield from lists(lambda part, offsets: json_of(found.scores[part], [offsets]))
    yield b"], " + json.dumps(more).encode()[1:] + b"\n"
