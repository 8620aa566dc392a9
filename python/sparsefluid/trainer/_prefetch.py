"""Prepares the next items on another thread, while the caller works on this one."""

from collections import deque
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

Item = TypeVar("Item")


def prefetched(items: Iterable[Item], depth: int = 1) -> Iterator[Item]:
    """No item may be None."""
    remaining, worker = iter(items), ThreadPoolExecutor(1)

    def take() -> Item | None:
        return next(remaining, None)

    try:
        pending = deque(worker.submit(take) for _ in range(depth))
        while (item := pending.popleft().result()) is not None:
            pending.append(worker.submit(take))
            yield item
    finally:
        worker.shutdown(cancel_futures=True)
