"""The exception for faults that a user can correct."""


class InputError(ValueError):
    """Bad input. The message names the file or value, the cause and the remedy, and is shown without a traceback."""
