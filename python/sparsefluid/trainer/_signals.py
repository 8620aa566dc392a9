"""Ctrl-C and SIGTERM, held back while there is work that should be saved first."""

import contextlib
import signal
from collections.abc import Callable, Iterator


class Stopped(Exception):
    def __init__(self, number: int) -> None:
        super().__init__(f"stopped by {signal.Signals(number).name}")
        self.status = 128 + number


@contextlib.contextmanager
def held_back() -> Iterator[Callable[[], Stopped | None]]:
    """Gives a function that tells whether one has come. A second one is not held back."""
    received: list[Stopped] = []

    def note(number: int, _: object) -> None:
        if received:
            raise received[0]
        received.append(Stopped(number))

    earlier = {number: signal.signal(number, note) for number in (signal.SIGINT, signal.SIGTERM)}
    try:
        yield lambda: received[0] if received else None
    finally:
        for number, handler in earlier.items():
            signal.signal(number, handler)
