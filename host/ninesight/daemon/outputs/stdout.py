"""JSON Lines on standard output."""

import os
import select
import sys
from functools import partial

from ninesight.common.worker import Worker
from ninesight.daemon.outputs import Record

_MAX_BACKLOG = 10_000


class StdoutOutput:
    def __init__(self) -> None:
        self._worker = Worker("writing to standard output", _MAX_BACKLOG)
        # Not sys.stdout: a blocked write would still hold its lock at interpreter exit.
        self._descriptor = sys.stdout.fileno()

    @property
    def error_message(self) -> str:
        has_failed = self._worker.error or self._worker.is_blocked
        return "standard output is not being read; restart its consumer" if has_failed else ""

    def send_record(self, record: Record, is_repeat: bool = False) -> None:
        if not (is_repeat and self._worker.backlog):
            self._worker.try_submit(partial(self._write_record, record))

    def close(self) -> None:
        self._worker.close(timeout_s=1)

    def _write_record(self, record: Record) -> None:
        select.select([], [self._descriptor], [])  # a gesture may expire while the pipe is full
        if record.remaining_s > 0:
            os.write(self._descriptor, record.to_json() + b"\n")
