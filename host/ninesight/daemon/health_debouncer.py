"""Decides when health is reported: on a change that persists, and otherwise once a second."""

from enum import Enum, auto

from ninesight.common.events import Health, HealthState
from ninesight.common.rate_limiter import RateLimiter

_DEBOUNCE_COUNT = 2  # consecutive checks that must differ from the last report
_REPEAT_INTERVAL_NS = 1_000_000_000
# So that a flapping camera cannot rotate the gestures out of the log.
_BURST_COUNT, _REFILL_NS = 12, 30_000_000_000


class ReportKind(Enum):
    CHANGE = auto()
    REPEAT = auto()


class HealthDebouncer:
    def __init__(self) -> None:
        self._reported: Health | None = None
        self._logged: Health | None = None
        self._difference_count = _DEBOUNCE_COUNT
        self._next_repeat_ns = 0
        self._log_limiter = RateLimiter(_BURST_COUNT, _REFILL_NS)

    def classify_report(self, health: Health, now_ns: int) -> ReportKind | None:
        """How to report `health`, or None if no report is due."""
        self._difference_count = 0 if _has_same_faults(health, self._reported) else self._difference_count + 1
        if self._difference_count < _DEBOUNCE_COUNT and (self._difference_count or now_ns < self._next_repeat_ns):
            return None
        self._reported, self._difference_count, self._next_repeat_ns = health, 0, now_ns + _REPEAT_INTERVAL_NS
        is_urgent = _is_unavailable(health) != _is_unavailable(self._logged)
        if _has_same_faults(health, self._logged) or not (is_urgent or self._log_limiter.has_token(now_ns)):
            return ReportKind.REPEAT
        self._logged = health
        self._log_limiter.take_token(now_ns)
        return ReportKind.CHANGE


def _has_same_faults(health: Health, other: Health | None) -> bool:
    return other is not None and health.faults == other.faults


def _is_unavailable(health: Health | None) -> bool:
    return health is not None and health.state == HealthState.UNAVAILABLE
