"""Prepares the items of an iterable on another thread. They keep their order."""

import queue
import threading
import weakref
from collections.abc import Iterable, Iterator
from typing import Any, TypeVar

Item = TypeVar("Item")

_SECONDS_TO_WAIT = 2.0


class ReadAhead(Iterator[Item]):
    """Starts at once, and stays up to `depth` items ahead. An error comes in its item's turn.

    It also stops when its `with` block ends, when it is dropped, and when the process ends.
    """

    def __init__(self, items: Iterable[Item], depth: int) -> None:
        self._worker = _Worker(iter(items))
        self._is_over = False
        for _ in range(depth - 1):
            self._worker.room.put(None)
        self._worker.start()
        self._finalizer = weakref.finalize(self, self._worker.stop, _SECONDS_TO_WAIT)

    def __next__(self) -> Item:
        if self._is_over:
            raise StopIteration
        item: Item
        item, error = self._worker.ready.get()
        if error is not None:
            self._is_over = True
            try:
                raise error
            finally:
                del error  # Its traceback has this frame, and a cycle would keep `items` open.
        self._worker.room.put(None)
        return item

    def __enter__(self) -> "ReadAhead[Item]":
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()

    def size(self) -> int:
        """Returns how many items are ready. The end counts as one."""
        return self._worker.ready.qsize()

    def stop(self, timeout: float | None = _SECONDS_TO_WAIT) -> None:
        """Waits for the item in progress, but not for ever, since its source may have stalled."""
        self._is_over = True
        self._finalizer.detach()
        self._worker.stop(timeout)


class _Worker(threading.Thread):
    """Takes the first item, and one more for each token in `room`."""

    def __init__(self, items: Iterator[Any]) -> None:
        super().__init__(name="sparsefluid-read-ahead", daemon=True)
        self.room: queue.SimpleQueue[None] = queue.SimpleQueue()
        self.ready: queue.SimpleQueue[tuple[Any, BaseException | None]] = queue.SimpleQueue()
        self._items, self._must_stop = items, False

    def run(self) -> None:
        try:
            for item in self._items:
                self.ready.put((item, None))
                self.room.get()
                if self._must_stop:
                    break
            self.ready.put((None, StopIteration()))
        except BaseException as error:
            self.ready.put((None, error))
        finally:
            del self._items

    def stop(self, timeout: float | None) -> None:
        self._must_stop = True
        self.room.put(None)
        if self is not threading.current_thread():  # The garbage collector runs on any thread.
            self.join(timeout)
