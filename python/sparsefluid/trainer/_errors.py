import warnings


class InputError(ValueError):
    """Something is wrong with a file or an option. The command shows only the message."""


class InputWarning(UserWarning):
    """A file can be read, but perhaps not as was meant."""


def warn(message: str) -> None:
    warnings.warn(message, InputWarning, stacklevel=2)
