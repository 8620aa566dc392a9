"""Moves requests and answers between a worker and its clients, in bounded memory."""

import asyncio
from collections.abc import Awaitable, Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeAlias, TypeVar

from sparsefluid._runtime._data import Refusal

from ._connections import Connection
from ._requests import MOST_BYTES, SMALL_BYTES, NeedsAThread, NeedsATurn, Posted

Message: TypeAlias = dict[str, Any]
Receive: TypeAlias = Callable[[], Awaitable[Message]]
Send: TypeAlias = Callable[[Message], Awaitable[None]]
Headers: TypeAlias = dict[bytes, bytes]
Content: TypeAlias = bytes | Iterator[bytes]

_Answer = TypeVar("_Answer")

_BYTES_TO_ANSWER_IN_PLACE = 128 << 10  # Such a body gains little from a switch of thread.
_TURNS = 4
_MOST_WAITING_BYTES = 96 << 20
_BYTES_READ_AHEAD = 320 << 10  # uvicorn buffers so much from a client that has more to send.
_BYTES_OF_A_USUAL_ANSWER = 64 << 10


class Room:
    """A worker's memory for requests. Only its event loop's thread may use it.

    A large request has a turn from when the rest of its body is read until its answer is sent, and
    only one is worked on at a time. Small requests do not wait for large ones.
    """

    def __init__(self) -> None:
        self.turns, self.waiting_bytes = asyncio.Semaphore(_TURNS), 0
        self.for_small, self.for_large = ThreadPoolExecutor(2), ThreadPoolExecutor(1)


class Exchange:
    """One request and its answer. `close` gives back the room that they took."""

    def __init__(self, room: Room, scope: Message, receive: Receive, send: Send) -> None:
        self._room, self._scope, self._receive, self._send = room, scope, receive, send
        self._connection: Connection = scope["state"]["connection"]
        self._parts, self._size, self._has_more = list[bytes](), 0, True
        self._held, self._has_turn = 0, False

    async def answer_from(self, work: Callable[[Posted], _Answer]) -> _Answer:
        """Reads the body and calls `work`. A short body is first tried on this thread."""
        room, loop = self._room, self._connection.loop
        for name, value in self._scope["headers"]:
            if name == b"content-length":
                _require_short(int(value))
        await self._read(SMALL_BYTES)
        if self._size <= SMALL_BYTES:
            body = b"".join(self._parts)
            try:
                if self._size <= _BYTES_TO_ANSWER_IN_PLACE:
                    try:
                        return work(Posted(body, has_turn=False, is_in_the_loop=True))
                    except NeedsAThread:
                        pass
                self._hold(self._size + _BYTES_OF_A_USUAL_ANSWER)
                return await loop.run_in_executor(
                    room.for_small, work, Posted(body, has_turn=False)
                )
            except NeedsATurn:
                pass
        self._hold(self._size + _BYTES_READ_AHEAD * self._has_more)
        self._has_turn = await room.turns.acquire()
        await self._read(MOST_BYTES)
        _require_short(self._size)
        posted, self._parts = Posted(b"".join(self._parts), has_turn=True), []
        return await loop.run_in_executor(room.for_large, work, posted)

    async def respond(self, status: int, headers: Headers, content: Content) -> None:
        if isinstance(content, bytes):
            headers[b"content-length"] = b"%d" % len(content)
        start = {"type": "http.response.start", "status": status, "headers": headers.items()}
        self._connection.wait_for_client()
        if isinstance(content, bytes) and len(content) <= SMALL_BYTES:
            self._connection.output.hold()
            await self._send(start)
            await self._send({"type": "http.response.body", "body": content})
            self._connection.output.release()
            return
        await self._send(start)
        for piece in _pieces_of(content) if isinstance(content, bytes) else content:
            # This waits until the client has taken the piece before.
            await self._send({"type": "http.response.body", "body": piece, "more_body": True})
            self._connection.wait_for_client()
            await asyncio.sleep(0)
            if self._connection.is_closed:
                return
        await self._send({"type": "http.response.body"})

    def close(self) -> None:
        self._room.waiting_bytes -= self._held
        if self._has_turn:
            self._room.turns.release()

    async def _read(self, most: int) -> None:
        """Reads until the body ends, or has more bytes than that."""
        self._connection.wait_for_client()
        while self._has_more and self._size <= most:
            if (message := await self._receive())["type"] != "http.request":
                raise Refusal(400, "the client has gone")
            self._parts.append(part := message["body"])
            self._size, self._has_more = self._size + len(part), message["more_body"]
            if self._has_more and not self._has_turn:
                self._hold(self._size)
        self._connection.keep_client_waiting()

    def _hold(self, size: int) -> None:
        """Counts the request as that many waiting bytes in all."""
        if self._room.waiting_bytes + size - self._held > _MOST_WAITING_BYTES:
            raise Refusal(503, "too many requests are waiting; try again")
        self._room.waiting_bytes += size - self._held
        self._held = size


def _require_short(size: int) -> None:
    if size > MOST_BYTES:
        raise Refusal(413, f"a request may have up to {MOST_BYTES >> 20} MiB")


def _pieces_of(content: bytes) -> Iterator[bytes]:
    return (content[at : at + SMALL_BYTES] for at in range(0, len(content), SMALL_BYTES))
