"""Grouping of frames by capture time.

A group takes its time from the reference camera, or from another camera while that one is silent. Each camera
contributes its next frame within about half of its own period, so triggered cameras are grouped by pulse, and
free-running cameras by nearest time. The depth sensor contributes its nearest frame, at any frame rate.
"""

from collections import Counter, deque
from typing import NamedTuple

from ninesight_edge.wire import DEPTH, DropReason, Frame

_TOLERANCE = 0.55  # of a period; above 0.5 for hysteresis, so that a camera at half a period's skew keeps its group
_INITIAL_PERIOD_NS = 16_666_667
_LIVENESS_TIMEOUT_NS = 250_000_000  # or three periods, if longer
_MAX_JITTER_NS = 200_000  # while intervals are this close to the period, it is re-estimated every 8 frames
_MAX_QUEUE_LENGTH = 128


class TimestampedFrame(NamedTuple):
    time_ns: int  # mid-exposure, on the host's clock
    arrived_ns: int
    frame: Frame


class FrameGroup(NamedTuple):
    time_ns: int
    frames: dict[str, TimestampedFrame]


class FrameQueue:
    """One camera's frames that are not yet grouped, with its estimated period and skew."""

    def __init__(self, period_ns: int) -> None:
        self.period_ns = period_ns
        self.skew_ns = 0  # capture time of the last used frame minus its group's time
        self.live_until_ns = 0
        self.pending: deque[TimestampedFrame] = deque()
        self.last_used: TimestampedFrame | None = None
        self._newest: Frame | None = None
        self._periods: deque[int] = deque(maxlen=7)

    def add_frame(self, timestamped: TimestampedFrame) -> None:
        frame, previous = timestamped.frame, self._newest
        if (
            previous
            and previous.boot == frame.boot
            and previous.sequence < frame.sequence
            and previous.time_ns < frame.time_ns
        ):
            self._periods.append((frame.time_ns - previous.time_ns) // (frame.sequence - previous.sequence))
            if not frame.sequence % 8 or abs(self._periods[-1] - self.period_ns) > _MAX_JITTER_NS:
                median_ns = sorted(self._periods)[(len(self._periods) - 1) // 2]
                self.period_ns = min(max(median_ns, 1_000_000), 2_000_000_000)
        self._newest = frame
        self.live_until_ns = timestamped.arrived_ns + max(_LIVENESS_TIMEOUT_NS, 3 * self.period_ns)
        self.pending.append(timestamped)


class Synchronizer:
    def __init__(self, deadline_ns: int, drop_counts: Counter[str], reference: str = "") -> None:
        """A group waits for a live camera until `deadline_ns` after the arrival of its first frame."""
        self.reference, self.drop_counts, self.deadline_ns = reference, drop_counts, deadline_ns
        self.queues: dict[str, FrameQueue] = {}
        self.period_ns = _INITIAL_PERIOD_NS
        self.wake_ns: int | None = None  # deadline of the incomplete group, if there is one
        self._last_group_ns: int | None = None

    @property
    def next_group_ns(self) -> int:
        """The predicted capture time of the next group."""
        return (self._last_group_ns or 0) + self.period_ns

    def add_frame(self, timestamped: TimestampedFrame) -> None:
        name = timestamped.frame.camera
        queue = self.queues.get(name) or self.queues.setdefault(name, FrameQueue(self.period_ns))
        queue.add_frame(timestamped)
        if len(queue.pending) > _MAX_QUEUE_LENGTH:
            queue.pending.popleft()
            self.drop_counts[DropReason.OVERFLOW] += 1

    def pop_ready_groups(self, now_ns: int) -> list[FrameGroup]:
        """Remove and return, in time order, the groups that are complete or past their deadline."""
        groups = []
        while group := self._pop_group(now_ns):
            groups.append(group)
        return groups

    def _pop_group(self, now_ns: int) -> FrameGroup | None:
        self.wake_ns = None
        array_queues = [queue for name, queue in self.queues.items() if name != DEPTH]
        if self._last_group_ns is not None:
            for queue in array_queues:
                if queue.pending:
                    self._discard_frames(
                        queue,
                        self._last_group_ns + min(self.period_ns, queue.period_ns) * (1 - _TOLERANCE),
                        DropReason.LATE,
                    )
        nonempty_queues = [queue for queue in array_queues if queue.pending]
        if not nonempty_queues:
            if DEPTH in self.queues:
                self._discard_frames(self.queues[DEPTH], now_ns - 4 * _LIVENESS_TIMEOUT_NS, DropReason.SURPLUS)
            return None

        periods = sorted(queue.period_ns for queue in array_queues if queue.pending or queue.live_until_ns > now_ns)
        self.period_ns = periods[(len(periods) - 1) // 2]
        time_ns = self._estimate_group_time_ns(nonempty_queues)
        # After a gap no camera counts as live, so the first group waits for the full deadline.
        is_resuming = self._last_group_ns is None or time_ns - self._last_group_ns > max(
            _LIVENESS_TIMEOUT_NS, 3 * self.period_ns
        )
        if is_resuming or self._is_frame_expected(time_ns, now_ns):
            first = min(nonempty_queues, key=lambda queue: queue.pending[0].time_ns).pending[0]
            if now_ns < (deadline_ns := first.arrived_ns + self.deadline_ns):
                self.wake_ns = deadline_ns
                return None

        self._last_group_ns = time_ns
        frames = {
            name: timestamped
            for name, queue in self.queues.items()
            if (timestamped := self._select_frame(name, queue, time_ns))
        }
        return FrameGroup(time_ns, frames)

    def _estimate_group_time_ns(self, nonempty_queues: list[FrameQueue]) -> int:
        """Estimate the next group's capture time from the pending frames."""
        tolerance_ns = self.period_ns * _TOLERANCE
        earliest_ns = min(queue.pending[0].time_ns - queue.skew_ns for queue in nonempty_queues)
        tick_ns = earliest_ns if self._last_group_ns is None else self._last_group_ns + self.period_ns
        if earliest_ns > tick_ns + tolerance_ns:
            tick_ns = earliest_ns
        reference = self.queues.get(self.reference)
        for queue in [reference, *nonempty_queues] if reference else nonempty_queues:
            skew_ns = 0 if queue is reference else queue.skew_ns
            for timestamped in queue.pending:
                if abs(timestamped.time_ns - skew_ns - tick_ns) <= min(tolerance_ns, queue.period_ns * _TOLERANCE):
                    return timestamped.time_ns - skew_ns
        return tick_ns

    def _is_frame_expected(self, time_ns: int, now_ns: int) -> bool:
        """Return whether a live camera's frame for the group at `time_ns` is still in transit."""
        horizon_ns = time_ns + self.period_ns * _TOLERANCE
        for queue in self.queues.values():
            newest = queue.pending[-1] if queue.pending else queue.last_used
            if queue.live_until_ns < now_ns:
                continue
            if queue.pending and queue.pending[-1].time_ns >= time_ns - queue.period_ns * _TOLERANCE:
                continue
            if not newest or newest.time_ns + queue.period_ns <= horizon_ns:
                return True
        return False

    def _select_frame(self, name: str, queue: FrameQueue, time_ns: int) -> TimestampedFrame | None:
        pending = queue.pending
        if name == DEPTH:
            while len(pending) > 1 and abs(pending[1].time_ns - time_ns) <= abs(pending[0].time_ns - time_ns):
                pending.popleft()
                self.drop_counts[DropReason.SURPLUS] += 1
            last_used_error_ns = (
                abs(queue.last_used.time_ns - time_ns) if queue.last_used else _MAX_QUEUE_LENGTH * _LIVENESS_TIMEOUT_NS
            )
            if pending and abs(pending[0].time_ns - time_ns) <= last_used_error_ns:
                queue.last_used = pending.popleft()
            tolerance_ns = 2.0 * queue.period_ns
        else:
            tolerance_ns = queue.period_ns * _TOLERANCE
            self._discard_frames(queue, time_ns - tolerance_ns, DropReason.SURPLUS)
            if pending and pending[0].time_ns <= time_ns + tolerance_ns:
                queue.last_used = pending.popleft()
            elif queue.period_ns > self.period_ns * 1.2:  # repeat a slower camera's frame until its next one
                tolerance_ns = queue.period_ns
        if not queue.last_used or abs(queue.last_used.time_ns - time_ns) > tolerance_ns:
            return None
        queue.skew_ns = max(-self.period_ns // 2, min(queue.last_used.time_ns - time_ns, self.period_ns // 2))
        return queue.last_used

    def _discard_frames(self, queue: FrameQueue, before_ns: float, reason: DropReason) -> None:
        while queue.pending and queue.pending[0].time_ns < before_ns:
            queue.pending.popleft()
            self.drop_counts[reason] += 1
