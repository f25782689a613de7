"""systemd integration for node and host: readiness, watchdog and journal priorities."""

import logging
import os
import socket
import sys

from ninesight_edge.errors import log_once

_PRIORITIES = {logging.CRITICAL: 2, logging.ERROR: 3, logging.WARNING: 4, logging.INFO: 6}
LOG_LEVEL_BY_STATE = {"ok": logging.INFO, "degraded": logging.WARNING, "unavailable": logging.ERROR}


def notify_systemd(*assignments: str) -> None:
    """Send an sd_notify(3) message without blocking. Does nothing outside a systemd unit."""
    if address := os.environ.get("NOTIFY_SOCKET"):
        path = "\0" + address[1:] if address.startswith("@") else address
        try:
            with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as notify_socket:
                notify_socket.sendto("\n".join(assignments).encode(), socket.MSG_DONTWAIT, path)
        except OSError as error:
            log_once(f"cannot notify systemd at {address}: {error}")


class _JournalFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        return "\n".join(f"<{_PRIORITIES.get(record.levelno, 7)}>{line}" for line in super().format(record).split("\n"))


def configure_logging() -> None:
    """Log to standard error: with priority prefixes if it is the journal, and otherwise with timestamps."""
    stream = os.fstat(sys.stderr.fileno())
    is_journal = os.environ.get("JOURNAL_STREAM") == f"{stream.st_dev}:{stream.st_ino}"
    handler = logging.StreamHandler()
    handler.setFormatter(
        _JournalFormatter() if is_journal else logging.Formatter("%(asctime)s %(message)s", "%H:%M:%S")
    )
    logging.basicConfig(level=logging.INFO, handlers=[handler])
