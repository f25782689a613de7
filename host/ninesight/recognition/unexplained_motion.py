"""Gives a reason for motion that reached no classifier, so that no missed gesture goes without a record."""

from collections import Counter, deque
from collections.abc import Iterable
from dataclasses import dataclass, field

from ninesight.common.events import Gesture, Movement, RejectionReason
from ninesight.tracking.motion import MotionMap, find_largest_region

_MIN_DURATION_S, _MAX_DURATION_S = 0.35, 3.0  # longer motion is divided
_MAX_PAUSE_S = 0.5
_CLASSIFICATION_TIMEOUT_S = 2.5  # after the motion's end; every classifier reports sooner
_MIN_ENERGY_FACTOR = 2.0  # times the motion threshold, which excludes most flicker
_RECENT_EVENT_COUNT = 32


@dataclass
class _MotionSpan:
    start_s: float
    end_s: float
    reason_counts: Counter[RejectionReason | None] = field(default_factory=Counter)


class UnexplainedMotionMonitor:
    def __init__(self) -> None:
        self._spans: deque[_MotionSpan] = deque()
        self._event_spans_s: deque[tuple[float, float]] = deque(maxlen=_RECENT_EVENT_COUNT)

    def add_motion(self, time_s: float, motion: MotionMap, reason_in_range: RejectionReason | None) -> None:
        """`reason_in_range` applies to motion within the working distance; None leaves that without a record."""
        # Motion nearer than the working distance is left out, since it is usually the occluder's.
        region = find_largest_region(
            motion.in_range_mask | motion.moving_mask & (motion.smoothed_energy.argmax(0) == 0)
        )
        if region is None or motion.peak_energy[region].mean() < _MIN_ENERGY_FACTOR * motion.min_energy:
            return
        last = self._spans[-1] if self._spans else None
        if not last or time_s - last.end_s > _MAX_PAUSE_S or time_s - last.start_s > _MAX_DURATION_S:
            self._spans.append(last := _MotionSpan(time_s, time_s))
        last.end_s = time_s
        is_in_range = motion.in_range_mask[region].mean() >= 0.5
        last.reason_counts[reason_in_range if is_in_range else RejectionReason.OUTSIDE_RANGE] += 1

    def add_events(self, events: Iterable[Gesture | Movement]) -> None:
        self._event_spans_s.extend((event.start_s, event.end_s) for event in events)

    def pop_movements(self, now_s: float, is_stream_ended: bool = False) -> list[Movement]:
        """A record for each span that no event overlaps, once no such event can follow."""
        movements = []
        while self._spans and (is_stream_ended or now_s - self._spans[0].end_s > _CLASSIFICATION_TIMEOUT_S):
            span = self._spans.popleft()
            ((reason, _),) = span.reason_counts.most_common(1)
            is_explained = any(start_s < span.end_s and span.start_s < end_s for start_s, end_s in self._event_spans_s)
            if reason and not is_explained and span.end_s - span.start_s >= _MIN_DURATION_S:
                movements.append(Movement(None, 0.0, reason, span.start_s, span.end_s, now_s))
        return movements
