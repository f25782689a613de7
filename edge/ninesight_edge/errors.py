"""The exception for errors that the user can correct."""

import logging
from functools import lru_cache


class EdgeError(ValueError):
    """Bad settings or input. The message names the file or device, the cause and the remedy."""


@lru_cache(maxsize=256)
def log_once(message: str, level: int = logging.WARNING) -> None:
    """Log `message` on its first occurrence only, for a handled error that can recur on every frame or poll."""
    logging.getLogger(__package__).log(level, message)
