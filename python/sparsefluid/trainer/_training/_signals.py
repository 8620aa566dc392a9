"""Ctrl-C, SIGTERM and SIGHUP, held back while there is work that should be saved first."""

import contextlib
import signal
import threading
from collections.abc import Callable, Iterator

from .._errors import Stopped


def raised() -> contextlib.AbstractContextManager[None]:
    def stop(number: int, _: object) -> None:
        raise Stopped(number)

    return _handled_by(stop)


@contextlib.contextmanager
def held_back() -> Iterator[Callable[[], Stopped | None]]:
    """Yields a function that tells whether a signal has come. A second signal acts at once."""
    received: list[Stopped] = []

    def note(number: int, _: object) -> None:
        if received:
            raise received[0]
        received.append(Stopped(number))

    with _handled_by(note):
        yield lambda: received[0] if received else None


@contextlib.contextmanager
def _handled_by(handler: Callable[[int, object], None]) -> Iterator[None]:
    is_main = threading.current_thread() is threading.main_thread()  # No other gets signals.
    numbers = [signal.SIGINT, signal.SIGTERM]
    if signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:  # Under nohup it must stay ignored.
        numbers.append(signal.SIGHUP)
    earlier = {number: signal.signal(number, handler) for number in numbers if is_main}
    try:
        yield
    finally:
        for number, restored in earlier.items():
            signal.signal(number, restored)
