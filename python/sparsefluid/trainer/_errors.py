import signal
import warnings


class InputError(ValueError):
    """Something is wrong with a file or an option. The command shows only the message."""


class InputWarning(UserWarning):
    """A file can be read, but perhaps not as was meant."""


class Stopped(BaseException):
    """Ctrl-C, SIGTERM or SIGHUP has stopped the run."""

    def __init__(self, number: int, is_saved: bool = False) -> None:
        super().__init__(f"stopped by {signal.Signals(number).name}")
        self.number, self.is_saved = number, is_saved


def warn(message: str) -> None:
    warnings.warn(message, InputWarning, stacklevel=2)
