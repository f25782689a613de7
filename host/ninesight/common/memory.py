"""Returns freed heap memory to the operating system."""

import ctypes


def release_free_memory() -> None:
    """glibc retains what a thread has freed: about 60 MB after a take has been reviewed."""
    if malloc_trim := getattr(ctypes.CDLL(None), "malloc_trim", None):  # only glibc has it
        malloc_trim(0)
