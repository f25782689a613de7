"""Decides from capture times alone whether a stream is dense enough for recognition."""

import math
from collections import deque

# docs/accuracy.md has the measurements behind these limits.
MAX_GAP_NS = 400_000_000  # a longer gap is an outage
MIN_FPS = 7.0  # below this, gestures are withheld
FULL_ACCURACY_FPS = 9.5

_WINDOW_NS = 1_500_000_000
_MIN_SET_COUNT = 4  # for a rate estimate
_SETTLING_NS = 300_000_000  # a movement detected sooner after an outage began during it


class FrameRateMonitor:
    def __init__(self) -> None:
        self.valid_from_s = -math.inf  # a gesture that began earlier was not fully observed
        self.outage_ends_ns: deque[int] = deque(maxlen=2)
        self._times_ns: deque[int] = deque()
        self._previous_ns = 0

    @property
    def fps(self) -> float:
        """The recent rate since the last outage; 0 until there are enough sets to estimate it."""
        times_ns = self._times_ns
        if len(times_ns) < _MIN_SET_COUNT:
            return 0.0
        return (len(times_ns) - 1) * 1e9 / max(times_ns[-1] - times_ns[0], 1)

    def add_time(self, time_ns: int) -> None:
        if is_outage := time_ns - self._previous_ns > MAX_GAP_NS:
            if self._times_ns:  # the start of the stream is not an outage
                self.outage_ends_ns.append(time_ns)
            self._times_ns.clear()
        self._times_ns.append(time_ns)
        self._previous_ns = time_ns
        while time_ns - self._times_ns[0] > _WINDOW_NS:
            self._times_ns.popleft()
        if is_outage or 0 < self.fps < MIN_FPS:
            self.valid_from_s = (time_ns + _SETTLING_NS) / 1e9
