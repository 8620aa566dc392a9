"""Connections that drop the clients that stall, which uvicorn would wait for without end."""

import asyncio
import functools
import json
import resource
from typing import Any, ClassVar, cast

from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

SECONDS_TO_WAIT = 10
_LEAST_BYTES_A_SECOND = 32 << 10
_MOST_CONNECTIONS = 4096
_MOST_BYTES_IN_A_HEAD = 64 << 10


class JoiningTransport:
    """Sends what is written between `hold` and `release` at once, and is otherwise the transport.

    uvicorn writes an answer's head and body apart, which costs two system calls and two packets.
    """

    def __init__(self, transport: asyncio.Transport) -> None:
        self._transport, self.is_closing = transport, transport.is_closing
        self._held: list[bytes] | None = None

    def __getattr__(self, name: str) -> Any:
        return getattr(self._transport, name)

    def hold(self) -> None:
        self._held = []

    def release(self) -> None:
        held, self._held = self._held, None
        if held:
            self._transport.write(b"".join(held))

    def write(self, data: bytes) -> None:
        if self._held is None:
            self._transport.write(data)
        else:
            self._held.append(data)

    def close(self) -> None:
        self.release()
        self._transport.close()


class Connection(HttpToolsProtocol):
    """One client's connection, which is in each request's `scope["state"]["connection"]`.

    Its patience runs out while the server waits for the client, and not while the client waits.
    """

    _open: ClassVar[set["Connection"]] = set()

    def __init__(self, app_state: dict[str, Any], **others: Any) -> None:
        super().__init__(app_state=app_state | {"connection": self}, **others)
        self.is_closed = False
        self._patience: float | None = SECONDS_TO_WAIT
        self._bytes_in_head = 0

    def wait_for_client(self) -> None:
        self._patience = SECONDS_TO_WAIT

    def keep_client_waiting(self) -> None:
        self._patience = None

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        self.output = JoiningTransport(transport)
        super().connection_made(cast(asyncio.Transport, self.output))
        self._timer = self.loop.call_later(1, self._count_a_second)
        self._open.add(self)
        if len(self._open) > _most_connections():
            waiting = (it for it in self._open if it._patience is not None)
            min(waiting, key=lambda it: (it._patience, it is self))._drop()

    def connection_lost(self, exc: Exception | None) -> None:
        self.is_closed = True
        self._timer.cancel()
        self._open.discard(self)
        super().connection_lost(exc)

    def data_received(self, data: bytes) -> None:
        if self._patience is not None:
            earned = len(data) / _LEAST_BYTES_A_SECOND
            self._patience = min(self._patience + earned, SECONDS_TO_WAIT)
        self._bytes_in_head += len(data)
        super().data_received(data)
        if self._bytes_in_head > _MOST_BYTES_IN_A_HEAD and not self.transport.is_closing():
            self.send_400_response(f"headers may have up to {_MOST_BYTES_IN_A_HEAD >> 10} KiB")

    def on_headers_complete(self) -> None:
        self._bytes_in_head = 0
        super().on_headers_complete()

    def on_body(self, body: bytes) -> None:
        self._bytes_in_head = 0
        super().on_body(body)

    def send_400_response(self, msg: str) -> None:
        """Answers what is not HTTP in JSON, as all errors are."""
        content = json.dumps({"error": msg}) + "\n"
        head = "HTTP/1.1 400 Bad Request", "content-type: application/json", "connection: close"
        lines = *head, f"content-length: {len(content)}", "", content
        self.transport.write("\r\n".join(lines).encode())
        self.transport.close()

    def _count_a_second(self) -> None:
        """Counting, unlike a clock, blames no client for time in which the server was too busy."""
        self._timer = self.loop.call_later(1, self._count_a_second)
        if self._patience is not None:
            self._patience -= 1
            if self._patience <= 0:
                self._drop()

    def _drop(self) -> None:
        self._open.discard(self)
        self.transport.abort()


@functools.cache
def _most_connections() -> int:
    """Leaves some of the files that the process may open for the model and for a new client."""
    return min(resource.getrlimit(resource.RLIMIT_NOFILE)[0] * 3 // 4, _MOST_CONNECTIONS)
