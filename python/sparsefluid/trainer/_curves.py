"""Curves for TensorBoard. Training matters more than they do, so a failure to write only warns."""

import contextlib
import errno
import time
from pathlib import Path
from typing import Any

from ._errors import warn

_NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
_SECONDS_BETWEEN_FLUSHES = 10


class Curves:
    """Writes on the caller's thread. SummaryWriter's own dies of a full disk, and then it hangs."""

    def __init__(self, folder: Path) -> None:
        from tensorboardX.event_file_writer import EventsWriter

        self._folder, self._flushed_at = folder, time.monotonic()
        self._writer: Any = None
        try:
            folder.mkdir(parents=True, exist_ok=True)
            self._writer = EventsWriter(str(folder.absolute() / "events"))
        except OSError as error:
            if error.errno not in _NO_ROOM:  # Then the option is wrong, and nothing is lost yet.
                raise
            self._give_up(error)

    def add(self, name: str, value: float, step: int) -> None:
        from tensorboardX.proto.event_pb2 import Event

        if self._writer is None:
            return
        event = Event(wall_time=time.time(), step=step)
        event.summary.value.add(tag=name, simple_value=value)
        try:
            self._writer.write_event(event)
            if time.monotonic() - self._flushed_at > _SECONDS_BETWEEN_FLUSHES:
                self._writer.flush()
                self._flushed_at = time.monotonic()
        except OSError as error:
            self._give_up(error)

    def close(self) -> None:
        try:
            if self._writer is not None:
                self._writer.close()
        except OSError as error:
            self._give_up(error)

    def _give_up(self, error: OSError) -> None:
        writer, self._writer = self._writer, None
        if writer is not None:
            with contextlib.suppress(OSError):  # Its own `close` stops at the flush that fails.
                writer._py_recordio_writer.close()
        warn(f"cannot write curves to {self._folder}: {error.strerror}; going on without them")
