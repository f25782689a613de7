"""Publishes health to the outputs, the log and systemd, and keeps the latest value for other threads."""

import logging
import time
from dataclasses import replace

from ninesight.common.events import Fault, FaultKind, Health
from ninesight.daemon.dispatcher import EventDispatcher
from ninesight.daemon.health_debouncer import HealthDebouncer, ReportKind
from ninesight_edge import systemd

_STALL_TIMEOUT_NS = 2_000_000_000

log = logging.getLogger(__name__)


class HealthReporter:
    def __init__(self, dispatcher: EventDispatcher, initial_health: Health) -> None:
        self.checked_ns = time.monotonic_ns()
        self._dispatcher, self._health = dispatcher, initial_health
        self._debouncer = HealthDebouncer()

    def get_health(self) -> Health:
        """Any thread may call this."""
        if time.monotonic_ns() - self.checked_ns > _STALL_TIMEOUT_NS:
            return self._build_stopped_health("the daemon's loop has stalled; restart it")
        return self._health

    def report_health(self, health: Health, now_ns: int) -> None:
        for note in health.notes:
            if note not in self._health.notes:
                log.info("note: %s", note)
        self._health, self.checked_ns = health, now_ns
        kind = self._debouncer.classify_report(health, now_ns)
        if kind is ReportKind.CHANGE:
            status = f"{health.state}: {health.reason or 'every camera is working'}"
            log.log(systemd.LOG_LEVEL_BY_STATE[health.state], "%s", status)
            systemd.notify_systemd(f"STATUS={status}")
        if kind:
            self._dispatcher.dispatch_health(health, is_repeat=kind is ReportKind.REPEAT)
        systemd.notify_systemd("WATCHDOG=1")

    def report_stop(self, reason: str) -> None:
        self._health = self._build_stopped_health(reason)
        self._dispatcher.dispatch_health(self._health)

    def _build_stopped_health(self, reason: str) -> Health:
        return replace(self._health, faults=(Fault(FaultKind.STOPPED, reason, is_blocking=True),))
