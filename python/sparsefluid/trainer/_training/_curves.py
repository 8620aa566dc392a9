"""Curves for TensorBoard. Training matters more than they do, so a failure to write only warns."""

import contextlib
import errno
import socket
import time
from pathlib import Path
from typing import Any

from .._errors import warn

_NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
_SECONDS_BETWEEN_FLUSHES = 10


class Curves:
    """Writes on the caller's thread. SummaryWriter's own dies of a full disk, and then it hangs."""

    def __init__(self, folder: Path) -> None:
        from tensorboardX import RecordWriter

        self._folder, self._flushed_at = folder, time.monotonic()
        self._writer: Any = None
        name = f"events.out.tfevents.{int(time.time())}.{socket.gethostname()}"
        try:
            folder.mkdir(parents=True, exist_ok=True)
            self._writer = RecordWriter(str(folder.absolute() / name))
        except OSError as error:
            if error.errno not in _NO_ROOM:  # The option is wrong, and nothing is lost yet.
                raise
            self._give_up(error)
        self._write(file_version="brain.Event:2")

    def add(self, name: str, value: float, step: int) -> None:
        self._write(step=step, summary={"value": [{"tag": name, "simple_value": value}]})

    def close(self) -> None:
        try:
            if self._writer is not None:
                self._writer.close()
        except OSError as error:
            self._give_up(error)

    def _write(self, **fields: Any) -> None:
        from tensorboardX.proto.event_pb2 import Event  # type: ignore[import-untyped]

        if self._writer is None:
            return
        try:
            self._writer.write(Event(wall_time=time.time(), **fields).SerializeToString())
            if time.monotonic() - self._flushed_at > _SECONDS_BETWEEN_FLUSHES:
                self._writer.flush()
                self._flushed_at = time.monotonic()
        except OSError as error:
            self._give_up(error)

    def _give_up(self, error: OSError) -> None:
        writer, self._writer = self._writer, None
        if writer is not None:
            with contextlib.suppress(OSError):
                writer.close()
        warn(f"cannot write curves to {self._folder}: {error.strerror}; going on without them")
