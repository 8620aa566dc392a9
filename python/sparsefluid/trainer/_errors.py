class InputError(Exception):
    """Something is wrong with the user's file or options. The message is all that they see."""
