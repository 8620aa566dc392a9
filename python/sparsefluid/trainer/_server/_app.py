"""The ASGI application behind `sparsefluid serve`. Each worker process makes one."""

import functools
import json
import logging
import time
import warnings
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from prometheus_client import CONTENT_TYPE_LATEST

import sparsefluid as fluid
from sparsefluid._runtime._data import Following, ModelFollower, holds_compact_model, part_of_file

from .._errors import InputError, InputWarning
from .._models._saved import RECIPE
from .._using._opening import SERVED_FILES, Opened, follow
from ._exchanges import Content, Exchange, Message, Receive, Room, Send
from ._monitoring import Damage, Monitor
from ._predictions import Predictions
from ._programs import LoadedProgram, ProgramRuns
from ._requests import NeedsAThread, NeedsATurn, Posted, Refusal
from ._searches import Searches

_LONGEST_ERROR = 2000  # An error may quote the request.

_log = logging.getLogger("sparsefluid")


def open_served(folder: Path, watch: bool, verify: bool) -> Following[Any]:
    """A model from the trainer has a recipe, and any other program does not."""
    folder = fluid.io.local_path(folder)
    if not holds_compact_model(folder) and not (folder / "__model__").exists():
        Opened(folder, "cpu")  # Its error says what the folder has instead.
    follower = ModelFollower(folder, verify, SERVED_FILES)
    if part_of_file(RECIPE) in follower.current().part_names():
        return follow(follower, folder, fluid.CPUPlace(), watch)
    return Following(follower, LoadedProgram, watch)


class Application:
    def __init__(self, served: Following[Any], damage: Damage) -> None:
        warnings.simplefilter("ignore", InputWarning)  # They would fill the log with requests.
        self._following, self._damage, self._room = served, damage, Room()
        self._monitor = Monitor(lambda: (self._following.value.version.number, self._problem()))
        is_program = isinstance(served.value, LoadedProgram)
        self._predictions = (ProgramRuns if is_program else Predictions)(served, self._monitor)
        self._pages: dict[str, Callable[[], bytes]] = {
            "/health": lambda: _as_json({"status": "ok"}),
            "/ready": self._readiness,
            "/model": self._about,
            "/metrics": self._monitor.page,
        }
        posts: dict[str, Callable[[Posted], dict[str, Any] | Iterator[bytes]]] = {
            "/predict": self._predictions.predict
        }
        if not is_program and served.value.scorer.description.recommends:
            searches = Searches(served, self._monitor)
            posts |= {"/recommend": searches.recommend, "/similar": searches.similar}
        self._posts = {path: functools.partial(self._work, post) for path, post in posts.items()}

    async def __call__(self, scope: Message, receive: Receive, send: Send) -> None:
        started, status, path = time.perf_counter(), 200, scope["path"]
        exchange = Exchange(self._room, scope, receive, send)
        methods = "POST" if path in self._posts else "GET, HEAD"
        headers = {"content-type": "application/json"}
        try:
            try:
                if path not in self._posts and path not in self._pages:
                    raise Refusal(404, f"the paths are {', '.join([*self._posts, *self._pages])}")
                if scope["method"] not in methods.split(", "):
                    headers["allow"] = methods
                    raise Refusal(405, f"{path} takes {methods}")
                content = await self._content_of(scope, exchange)
                if path == "/metrics":
                    headers["content-type"] = CONTENT_TYPE_LATEST
            except Exception as error:
                refusal = _as_refusal(error)
                status, content = refusal.status, _as_json({"error": str(refusal)[:_LONGEST_ERROR]})
            await exchange.respond(status, headers, content)
        finally:
            exchange.close()
        if path in self._posts:
            self._monitor.count_request(status, time.perf_counter() - started)

    async def _content_of(self, scope: Message, exchange: Exchange) -> Content:
        if page := self._pages.get(path := scope["path"]):
            return page()
        if scope["query_string"] and path != "/predict":
            raise Refusal(400, f"{path} takes its options in the body, and not after a ?")
        return await exchange.answer_from(self._posts[path])

    def _work(
        self, post: Callable[[Posted], dict[str, Any] | Iterator[bytes]], posted: Posted
    ) -> Content:
        """Raises only errors that hold no frames, which would keep the parsed request alive."""
        version = self._following.value.version
        try:
            if isinstance(answer := post(posted), dict):
                return _as_json(answer)
            return answer if posted.has_turn else b"".join(answer)
        except (NeedsAThread, NeedsATurn) as need:
            failure: Exception = type(need)()
        except Exception as error:
            if _is_of_kind(error, fluid.ErrorKind.DAMAGED):
                if not self._damage.of(version):
                    _log.error("%s", error)
                self._damage.note(version, str(error))
                failure = Refusal(500, str(error))
            else:
                failure = _as_refusal(error)
        raise failure

    def _problem(self) -> str | None:
        return self._damage.of(self._following.value.version) or self._following.problem

    def _readiness(self) -> bytes:
        if damage := self._damage.of(self._following.value.version):
            raise Refusal(503, damage)
        return _as_json({"status": "ready"})

    def _about(self) -> bytes:
        version = self._following.value.version
        keys = sum(count for _, count, _ in version.tables().values())
        state = {"version": version.number, "problem": self._problem(), "keys": keys}
        return _as_json(state | self._predictions.about())


def _as_json(answer: dict[str, Any]) -> bytes:
    return json.dumps(answer).encode() + b"\n"


def _is_of_kind(error: Exception, kind: fluid.ErrorKind) -> bool:
    return isinstance(error, fluid.Error) and error.kind is kind


def _as_refusal(error: Exception) -> Refusal:
    if isinstance(error, Refusal):
        return Refusal(error.status, str(error))
    if isinstance(error, InputError | UnicodeError | RecursionError):
        return Refusal(422, str(error))
    _log.error("a request failed: %s: %.*s", type(error).__name__, _LONGEST_ERROR, error)
    if isinstance(error, MemoryError) or _is_of_kind(error, fluid.ErrorKind.OUT_OF_MEMORY):
        return Refusal(503, "the server is out of memory")
    return Refusal(500, str(error))
