"""The ASGI application behind `sparsefluid serve`. Each worker process makes one."""

import asyncio
import json
import logging
import multiprocessing
import os
import signal
import threading
import time
import warnings
from collections.abc import Awaitable, Callable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from prometheus_client import CONTENT_TYPE_LATEST

import sparsefluid as fluid

from .._errors import InputError, InputWarning
from .._reading._frames import flattened
from .._reading._recipe import FEATURES, folded
from ._monitoring import Monitor
from ._opening import open_model
from ._pair_scorer import PairScorer
from ._requests import MOST_BYTES, Refusal, rows_in
from ._scorer import FollowingScorer
from ._searches import Searches

SETTINGS = "SPARSEFLUID_SERVE"  # The variable in which workers get theirs and the first version.

_BYTES_TO_SCORE_IN_PLACE = 32 << 10  # A thread costs more than so many take.

_SECONDS_BEFORE_A_RESTART = 3

_Message = dict[str, Any]
_log = logging.getLogger("sparsefluid")


class Settings(NamedTuple):
    folder: str
    watch: bool
    verify: bool


def application(settings: Settings) -> "Application":
    warnings.simplefilter("ignore", InputWarning)  # They quote requests, which would fill the log.
    _, scorer = open_model(Path(settings.folder), "cpu", settings.watch, settings.verify)
    assert isinstance(scorer, FollowingScorer)
    return Application(scorer)


def in_a_worker() -> "Application":
    def end_with_parent() -> None:
        if parent := multiprocessing.parent_process():
            parent.join()
            os.kill(os.getpid(), signal.SIGTERM)

    threading.Thread(target=end_with_parent, daemon=True).start()
    settings, first_version = json.loads(os.environ[SETTINGS])
    try:
        app = application(Settings(*settings))
    except (InputError, fluid.Error, OSError) as error:
        _log.error("a worker cannot start: %s", error)
        time.sleep(_SECONDS_BEFORE_A_RESTART)
        raise SystemExit(1) from None
    if app.version != first_version:
        _log.warning(
            "a worker starts at version %d, but the server did at %d", app.version, first_version
        )
    return app


class Application:
    def __init__(self, scorer: FollowingScorer) -> None:
        self._scorer, self._monitor = scorer, Monitor(lambda: (self.version, self._problem()))
        self._damage: dict[int, str] = {}  # By version, what a request has met in its blocks.
        features = scorer.description.recipe.with_role(*FEATURES)
        self._names = frozenset(it.name for it in features if it.side in (None, "user", "item"))
        self._by_folded = {folded(name): name for name in scorer.names}
        self._pages: dict[str, Callable[[], Any]] = {
            "/health": lambda: {"status": "ok"},
            "/ready": self._readiness,
            "/model": self._about,
            "/metrics": self._monitor.page,
        }
        self._posts: dict[str, Callable[[bytes], dict[str, Any]]] = {"/predict": self._predict}
        if isinstance(scorer, PairScorer):
            searches = Searches(scorer, self._monitor)
            self._posts |= {"/recommend": searches.recommend, "/similar": searches.similar}

    async def __call__(
        self,
        scope: _Message,
        receive: Callable[[], Awaitable[_Message]],
        send: Callable[[_Message], Awaitable[None]],
    ) -> None:
        started, status, path = time.perf_counter(), 200, scope["path"]
        methods = "POST" if path in self._posts else "GET, HEAD"
        try:
            if path not in self._posts and path not in self._pages:
                raise Refusal(404, f"the paths are {', '.join([*self._posts, *self._pages])}")
            if scope["method"] not in methods.split(", "):
                raise Refusal(405, f"{path} takes {methods}")
            if path in self._pages:
                answer = self._pages[path]()
            elif (
                len(body := await _body_of(scope, receive)) <= _BYTES_TO_SCORE_IN_PLACE
                and path == "/predict"
            ):
                answer = self._predict(body)
            else:
                answer = await asyncio.to_thread(self._posts[path], body)
        except Refusal as refusal:
            status, answer = refusal.status, {"error": str(refusal)}
        except fluid.Error as error:  # A block of the model is damaged.
            status, answer = 500, {"error": str(error)}
            if self.version not in self._damage:
                _log.error("%s", error)
            self._damage = {self.version: str(error)}
        kind = CONTENT_TYPE_LATEST if isinstance(answer, bytes) else "application/json"
        content = answer if isinstance(answer, bytes) else json.dumps(answer).encode() + b"\n"
        headers = [(b"content-type", kind.encode()), (b"content-length", b"%d" % len(content))]
        headers += [(b"allow", methods.encode())] * (status == 405)
        await send({"type": "http.response.start", "status": status, "headers": headers})
        await send({"type": "http.response.body", "body": content})
        if path in self._posts:
            self._monitor.count_request(status, time.perf_counter() - started)

    @property
    def version(self) -> int:
        return self._scorer.version

    def _problem(self) -> str | None:
        return self._damage.get(self.version) or self._scorer.following.problem

    def _readiness(self) -> dict[str, Any]:
        if damage := self._damage.get(self.version):
            raise Refusal(503, damage)
        return {"status": "ready"}

    def _about(self) -> dict[str, Any]:
        description = self._scorer.description
        return {
            "version": self.version,
            "problem": self._problem(),
            "model": description.settings.model,
            "labels": [column.name for column in description.recipe.labels],
            "keys": len(self._scorer.table),
            "features": {
                column.name: column.role for column in description.recipe.with_role(*FEATURES)
            },
        }

    def _predict(self, body: bytes) -> dict[str, Any]:
        rows, shared = rows_in(body)
        if not rows:
            return {"scores": [], "version": self.version}
        shared = {self._by_folded.get(folded(name), name): cell for name, cell in flattened(shared)}
        needed = self._names - shared.keys() if shared else self._names
        for at, row in enumerate(rows):
            if not isinstance(row, dict):
                raise Refusal(422, f"row {at + 1} must be an object of fields")
            if not row.keys() >= needed:
                rows[at] = self._features_in(row)
                if lacking := sorted(needed - rows[at].keys()):
                    raise Refusal(
                        422, f"row {at + 1} lacks {lacking[:20]}; write null for no value"
                    )
        try:
            scored = self._scorer.scored(rows, shared, by_name=True)
        except (InputError, UnicodeError, RecursionError) as error:
            raise Refusal(422, str(error)) from None
        scores = self._scorer.shaped(scored.values)
        if not (is_finite := np.isfinite(scores)).all():
            row = is_finite.argmin() * len(rows) // scores.size
            raise Refusal(422, f"row {row + 1} has values too large to score")
        self._monitor.count_rows(len(rows), scored.ids, scored.unknown_ids)
        return {"scores": scores.tolist(), "version": scored.version}

    def _features_in(self, row: dict[str, Any]) -> dict[str, Any]:
        """By the model's own names, whatever their letter case and nesting."""
        cells = ((self._by_folded.get(folded(name)), cell) for name, cell in flattened(row))
        return {name: cell for name, cell in cells if name is not None}


async def _body_of(scope: _Message, receive: Callable[[], Awaitable[_Message]]) -> bytes:
    parts, size, has_more = [], 0, True
    promised = int(dict(scope["headers"]).get(b"content-length", 0))
    while has_more and max(size, promised) <= MOST_BYTES:
        message = await receive()
        parts.append(message.get("body", b""))
        size, has_more = size + len(parts[-1]), message.get("more_body", False)
    if max(size, promised) > MOST_BYTES:
        raise Refusal(413, f"a request may have up to {MOST_BYTES >> 20} MiB")
    return b"".join(parts)
