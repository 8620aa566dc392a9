"""The server's answers to /recommend and /similar."""

import itertools
import json
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import pyarrow.compute as pc

from sparsefluid._runtime._data import Following
from sparsefluid.features import MISSING

from .._dataset._entities import Kind
from .._reading._frames import flattened
from .._reading._samples import Integers
from .._using._opening import Loaded
from .._using._recommender import BYTES_OF_A_SCORE, Found, Named, Recommender, require_good_k, spans
from .._using._sides import named_from
from ._monitoring import Monitor
from ._requests import (
    MOST_RESULTS,
    Posted,
    Refusal,
    require_few_features,
    require_no_objects_in_lists,
)

_USUAL_K = "20"
_BYTES_IN_A_PIECE = 64 << 10


class Searches:
    """An answer comes as pieces of JSON, since a million ids' text may not fit in memory."""

    def __init__(self, following: Following[Loaded], monitor: Monitor) -> None:
        self._following, self._monitor = following, monitor

    def recommend(self, posted: Posted) -> dict[str, Any] | Iterator[bytes]:
        form = '{"users": [...]}, perhaps with "k": N and "items": [...]'
        request = posted.fields("users", {"k": str, "items": list}, form)
        loaded, among, more = self._following.value, None, dict[str, Any]()
        recommender, k = loaded.recommender, _k_of(request)
        _expect_results(posted, k * len(request["users"]))
        if request.get("items") is None and (
            answer := self._quick_answer(loaded, "user", request["users"], k)
        ):
            return answer
        posted.expect_long_work()
        users = _named(recommender, "user", request.pop("users"))
        if request.get("items") is not None:
            among = recommender.candidates(_named(recommender, "item", request.pop("items")))
            more = {"unknown_items": among.unknown.to_pylist()} if len(among.unknown) else {}
        found = recommender.recommend(users.entities, k, among)
        return self._answer(posted, loaded, users, found, more)

    def similar(self, posted: Posted) -> dict[str, Any] | Iterator[bytes]:
        request = posted.fields("items", {"k": str}, '{"items": [...]}, perhaps with "k": N')
        loaded, k = self._following.value, _k_of(request)
        _expect_results(posted, k * len(request["items"]))
        if answer := self._quick_answer(loaded, "item", request["items"], k):
            return answer
        posted.expect_long_work()
        items = _named(loaded.recommender, "item", request.pop("items"))
        found = loaded.recommender.similar(items.entities, k)
        return self._answer(posted, loaded, items, found, {})

    def _quick_answer(
        self, loaded: Loaded, kind: Kind, entries: list[Any], k: int
    ) -> dict[str, Any] | None:
        if (listed := loaded.recommender.find_quickly(kind, entries, k)) is None:
            return None
        self._monitor.count_rows(len(entries), len(entries), listed.unknown)
        return {"items": listed.items, "scores": listed.scores, "version": loaded.version.number}

    def _answer(
        self, posted: Posted, loaded: Loaded, asked: Named, found: Found, more: dict[str, Any]
    ) -> Iterator[bytes]:
        sizes = _bytes_of_lists(found)
        posted.expect(sizes.sum())
        keys = asked.entities.keys[asked.entities.keys != MISSING]
        unknown = np.count_nonzero(~loaded.recommender.table.contains(keys))
        self._monitor.count_rows(len(asked.entities), len(keys), int(unknown))
        return _pieces_of(found, sizes, {"version": loaded.version.number} | more)


def _named(recommender: Recommender, kind: Kind, entries: list[Any]) -> Named:
    for entry in entries:
        for name, cell in flattened(entry) if isinstance(entry, dict) else [(kind, entry)]:
            require_no_objects_in_lists(name, cell)
    require_few_features(recommender.description.recipe, entries)
    return named_from(recommender, kind, entries)


def _k_of(request: dict[str, Any]) -> int:
    """Numbers arrive as text."""
    given = _USUAL_K if request.get("k") is None else request["k"]
    return require_good_k(int(given) if given.isdecimal() and len(given) < 20 else given)


def _expect_results(posted: Posted, count: int) -> None:
    if count > MOST_RESULTS:
        raise Refusal(413, f"k times the entries may be up to {MOST_RESULTS:,} items in all")
    posted.expect(count * BYTES_OF_A_SCORE)


def _bytes_of_lists(found: Found) -> Integers:
    """Returns about how many bytes of the answer each entry's list takes."""
    lengths = pc.binary_length(found.ids).to_numpy()[found.numbers] + BYTES_OF_A_SCORE
    ends: Integers = np.r_[0, np.cumsum(lengths, dtype=np.int64)]
    return np.diff(ends[found.offsets])


def _pieces_of(found: Found, sizes: Integers, more: dict[str, Any]) -> Iterator[bytes]:
    def lists(values_in: Callable[[slice], list[Any]]) -> Iterator[bytes]:
        for span in spans(sizes, _BYTES_IN_A_PIECE):
            own = found.offsets[span.start : span.stop + 1]
            values, bounds = values_in(slice(own[0], own[-1])), (own - own[0]).tolist()
            text = json.dumps([values[begin:end] for begin, end in itertools.pairwise(bounds)])
            yield (", " * (span.start > 0) + text[1:-1]).encode()

    yield b'{"items": ['
    yield from lists(lambda part: found.ids.take(found.numbers[part]).to_pylist())
    yield b'], "scores": ['
    yield from lists(lambda part: found.scores[part].tolist())
    yield b"], " + json.dumps(more).encode()[1:] + b"\n"
