class InputError(ValueError):
    """Something is wrong with a file or an option. The command shows only the message."""
