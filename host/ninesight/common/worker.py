"""A background thread for jobs that may block, such as writes to a disk or a pipe."""

import logging
import threading
import time
from collections.abc import Callable
from queue import SimpleQueue

_BLOCKED_AFTER_S = 2.0

log = logging.getLogger(__name__)


class Worker:
    """Runs jobs in order. Unlike an executor, it has a bounded queue, and a hung job cannot delay process exit."""

    def __init__(self, name: str, max_backlog: int) -> None:
        self.error: Exception | None = None  # raised by the latest job
        self._max_backlog = max_backlog
        self._job_start_s: float | None = None
        self._jobs: SimpleQueue[Callable[[], object] | None] = SimpleQueue()
        self._thread = threading.Thread(target=self._run_jobs, name=name, daemon=True)
        self._thread.start()

    @property
    def backlog(self) -> int:
        return self._jobs.qsize()

    @property
    def is_blocked(self) -> bool:
        start_s = self._job_start_s
        return start_s is not None and time.monotonic() - start_s > _BLOCKED_AFTER_S

    def try_submit(self, job: Callable[[], object]) -> bool:
        """Queue `job`. Returns False if the queue is full."""
        if has_capacity := self.backlog < self._max_backlog:
            self._jobs.put(job)
        return has_capacity

    def close(self, timeout_s: float = 5.0, last_job: Callable[[], object] | None = None) -> None:
        """Finish the queued jobs and then `last_job`, waiting at most `timeout_s`."""
        if last_job:
            self._jobs.put(last_job)
        self._jobs.put(None)
        self._thread.join(timeout_s)

    def _run_jobs(self) -> None:
        while job := self._jobs.get():
            self._job_start_s = time.monotonic()
            try:
                job()
                self.error = None
            except Exception as error:
                # Repeats are omitted, since a job may fail on every frame.
                previous_error, self.error = self.error, error
                if repr(error) != repr(previous_error):
                    log.error("%s failed: %s", self._thread.name, error, exc_info=not isinstance(error, OSError))
            self._job_start_s = None
            del job  # it may reference many images
