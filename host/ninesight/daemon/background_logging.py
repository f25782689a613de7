"""Logging to standard error that never blocks the caller."""

import logging
import os
import sys
from functools import partial

from ninesight.common.worker import Worker
from ninesight_edge.systemd import configure_logging

_MAX_BACKLOG = 1000


class _BackgroundHandler(logging.Handler):
    """Unlike QueueListener, it holds no lock during a write, so a full pipe cannot prevent process exit."""

    def __init__(self) -> None:
        super().__init__()
        self._worker = Worker("logging", _MAX_BACKLOG)

    def emit(self, record: logging.LogRecord) -> None:
        line = f"{self.format(record)}\n".encode(errors="backslashreplace")
        self._worker.try_submit(partial(os.write, sys.stderr.fileno(), line))

    def close(self) -> None:
        self._worker.close(timeout_s=1)
        super().close()


def start_background_logging() -> None:
    configure_logging()
    root_logger, handler = logging.getLogger(), _BackgroundHandler()
    handler.setFormatter(root_logger.handlers[0].formatter)
    root_logger.handlers = [handler]
