"""Estimation of a node's clock offset and drift from message timestamps.

Latency is never negative, so each message to the node gives a lower bound on the offset (host minus node), and each
message from it an upper bound. Delay only loosens a bound, so the tightest bounds are kept. The estimate is the line
(offset and drift) that separates lower from upper bounds with the maximum margin.
"""

import math

import numpy as np

_BUCKET_NS = 4_000_000_000  # one lower and one upper bound are kept per bucket of this duration
_BUCKET_COUNT = 24
_DRIFTS = np.linspace(-500e-6, 500e-6, 201)[:, None]  # candidates; crystal oscillators stay well within 500 ppm
_DRIFT_PENALTY_NS = 4e9  # regularization: the drift is 0 until the bounds span about this duration
_STEP_TOLERANCE_NS = 3_000_000  # a bound violated by more than this indicates a clock step
_MIN_ROUND_TRIPS = 6
_STABLE_ROUND_TRIPS, _REFIT_INTERVAL = (
    32,
    4,
)  # after 32 round trips the estimate is stable, and only every fourth refits it
_MAX_ERROR_NS = 12_000_000  # less than half a frame period at 30 fps

_Bounds = dict[int, tuple[int, int]]  # by bucket index: node time and offset


class ClockEstimator:
    offset_ns: int  # host minus node, at the last fit
    drift: float  # the offset's rate of change
    error_ns: float  # half the distance between the lower and upper bounds
    is_usable: bool
    _round_trip_count: int

    def __init__(self) -> None:
        self._reset_estimate()

    @property
    def is_measured(self) -> bool:
        return self._round_trip_count >= _MIN_ROUND_TRIPS

    def to_host_ns(self, node_ns: int) -> int:
        return node_ns + self.offset_ns + round(self.drift * (node_ns - self._fit_time_ns))

    def add_message(self, node_ns: int, received_ns: int) -> None:
        """Add the upper bound from a message sent at `node_ns` and received at the host's `received_ns`."""
        if self.to_host_ns(node_ns) - received_ns > self.error_ns + _STEP_TOLERANCE_NS:
            self._reset_estimate()
        self._update_bound(self._upper_bounds, node_ns, received_ns - node_ns, 1)

    def add_round_trip(self, request_ns: int, node_ns: int, received_ns: int) -> None:
        """Add the bounds from a request sent at `request_ns`, answered at `node_ns` and received at `received_ns`."""
        if request_ns - self.to_host_ns(node_ns) > self.error_ns + _STEP_TOLERANCE_NS:
            self._reset_estimate()
        self.add_message(node_ns, received_ns)
        self._update_bound(self._lower_bounds, node_ns, request_ns - node_ns, -1)
        self._round_trip_count += 1
        if (
            not self.is_usable
            or self._round_trip_count < _STABLE_ROUND_TRIPS
            or self._round_trip_count % _REFIT_INTERVAL == 0
        ):
            self._fit_line(node_ns, request_ns - node_ns)

    def _fit_line(self, node_ns: int, base_ns: int) -> None:
        """`base_ns`, an approximate offset, is subtracted first so that float64 keeps nanosecond precision."""
        lower_ns = self._project_bounds(self._lower_bounds, node_ns, base_ns).max(axis=1)
        upper_ns = self._project_bounds(self._upper_bounds, node_ns, base_ns).min(axis=1)
        best = np.argmax(upper_ns - lower_ns - abs(_DRIFTS[:, 0]) * _DRIFT_PENALTY_NS)
        self._fit_time_ns, self.drift = node_ns, float(_DRIFTS[best, 0])
        self.offset_ns = base_ns + round((lower_ns[best] + upper_ns[best]) / 2)
        self.error_ns = abs(float(upper_ns[best] - lower_ns[best])) / 2
        self.is_usable = self.is_measured and self.error_ns <= _MAX_ERROR_NS

    def _reset_estimate(self) -> None:
        self.offset_ns, self.drift = 0, 0.0
        self.error_ns, self.is_usable = math.inf, False
        self._fit_time_ns = self._round_trip_count = 0
        self._lower_bounds: _Bounds = {}
        self._upper_bounds: _Bounds = {}

    def _update_bound(self, bounds: _Bounds, node_ns: int, offset_ns: int, sign: int) -> None:
        bucket = node_ns // _BUCKET_NS
        if previous := bounds.get(bucket):
            if sign * (offset_ns - previous[1] - self.drift * (node_ns - previous[0])) >= 0:
                return
        else:
            for expired in [expired for expired in bounds if abs(bucket - expired) >= _BUCKET_COUNT]:
                del bounds[expired]
        bounds[bucket] = node_ns, offset_ns

    @staticmethod
    def _project_bounds(bounds: _Bounds, node_ns: int, base_ns: int) -> np.ndarray:
        ages, offsets = np.array(
            [(node_ns - time_ns, offset - base_ns) for time_ns, offset in bounds.values()], float
        ).T
        return np.asarray(offsets + _DRIFTS * ages)
