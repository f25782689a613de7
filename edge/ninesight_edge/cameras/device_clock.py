"""Conversion of device timestamps to the board's monotonic clock."""

from collections import deque


class DeviceClock:
    """Estimates the offset between device timestamps and arrival times, which have USB and scheduler jitter.

    Latency is never negative, so the minimum recent difference is the best estimate. The window lets it
    track drift and clock steps.
    """

    def __init__(self, window_frames: int = 60) -> None:
        self._lags_ns: deque[int] = deque(maxlen=window_frames)
        self._last_ns = 0

    def to_monotonic_ns(self, device_ns: int, arrived_ns: int) -> int:
        if device_ns < self._last_ns:  # counter wraparound, or a backward step of the wall clock
            self._lags_ns.clear()
        self._last_ns = device_ns
        self._lags_ns.append(arrived_ns - device_ns)
        return device_ns + min(self._lags_ns)
