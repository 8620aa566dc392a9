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


class HeldSignals:
    number = 0  # The first signal that has been held back, if any has. A second acts at once.

    def held_back(self) -> contextlib.AbstractContextManager[None]:
        return _handled_by(self._note)

    def _note(self, number: int, _: object) -> None:
        if self.number:
            raise Stopped(self.number)
        self.number = number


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
