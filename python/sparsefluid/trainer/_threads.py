"""Work on other threads. Its results come in order, so they never depend on the threads."""

import contextlib
import contextvars
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from itertools import islice
from typing import TypeVar

from sparsefluid._runtime._data import ReadAhead, thread_count

Item = TypeVar("Item")
Result = TypeVar("Result")

_MOST_WORKERS = 16  # Each holds some megabytes.
_SECONDS_BETWEEN_LOOKS = 0.25


def prefetched(items: Iterable[Item], depth: int = 1) -> Iterator[Item]:
    """Prepares the next items while the caller works on this one."""
    ahead = ReadAhead(items, depth)
    try:
        yield from ahead
    finally:
        ahead.stop(timeout=None)


def in_parallel(work: Callable[[Item], Result], items: Iterable[Item]) -> Iterator[Result]:
    """Maps in order. An error from `items` is raised only after the results before it."""
    workers, remaining = min(thread_count(), _MOST_WORKERS), iter(items)
    if workers == 1:
        yield from map(work, remaining)
        return
    pool = ThreadPoolExecutor(workers)

    def started() -> Iterator[Future[Result]]:
        try:
            yield from (pool.submit(work, item) for item in remaining)
        except Exception as error:
            failed: Future[Result] = Future()
            failed.set_exception(error)
            yield failed

    try:
        futures = started()
        pending = deque(islice(futures, workers + 1))
        for future in futures:
            pending.append(future)
            yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:
        pool.shutdown(cancel_futures=True)


@contextlib.contextmanager
def meanwhile(work: Callable[[], None]) -> Iterator[None]:
    """Calls `work` now and then on another thread. The block ends only once that is idle."""
    is_over = threading.Event()

    def repeat() -> None:
        while not is_over.wait(_SECONDS_BETWEEN_LOOKS):
            work()

    with ThreadPoolExecutor(1) as worker:
        try:  # A signal may raise while the thread starts.
            repeating = worker.submit(contextvars.copy_context().run, repeat)
            yield
        finally:
            is_over.set()
    repeating.result()
