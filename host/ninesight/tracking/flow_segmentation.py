"""Splits a stream of flow frames into movements: intervals in which something moves relative to the background."""

from collections import deque
from dataclasses import dataclass

import numpy as np

from ninesight.tracking.flow import FlowCells, FlowFrame
from ninesight.tracking.segmentation import MAX_DURATION_S

_MIN_ACTIVITY = 0.001
_MIN_PEAK_ACTIVITY = 0.003  # parallax and noise rarely reach this
_MIN_ACTIVITY_FRACTION = 0.05  # of the movement's peak
_FULL_SPEED = 0.2  # image sides per second at which a cell's evidence counts fully
_MIN_ACTIVE_S = 0.25
_PAUSE_TIMEOUT_S = 0.6
_CUT_RATIO, _MIN_CUT_RESIDUAL = 2.5, 1.0  # a cut's residual, relative to the recent maximum, and in grey levels
_RESIDUAL_HISTORY_LENGTH = 4


@dataclass(frozen=True)
class FlowSegment:
    cells: FlowCells
    start_s: float
    end_s: float


class FlowSegmenter:
    """A movement ends with a pause, at a cut or a gap in the video, or after MAX_DURATION_S."""

    def __init__(self) -> None:
        self._frames: list[FlowFrame] = []
        self._residuals: deque[float] = deque(maxlen=_RESIDUAL_HISTORY_LENGTH)
        self._previous_time_s = self._previous_activity = self._peak_activity = self._active_s = self._end_s = 0.0

    def add_frame(self, frame: FlowFrame) -> FlowSegment | None:
        """The movement that ends with this frame."""
        interval_s, self._previous_time_s = frame.time_s - self._previous_time_s, frame.time_s
        is_cut = frame.residual > max(_CUT_RATIO * max(self._residuals, default=np.inf), _MIN_CUT_RESIDUAL)
        self._residuals.append(frame.residual)
        if is_cut or not 0 < interval_s < _PAUSE_TIMEOUT_S:
            return self.end_segment()
        activity = measure_activity(frame)
        # The peak needs two consecutive frames, so that a single frame's flow error cannot raise the threshold.
        self._peak_activity = max(self._peak_activity, min(activity, self._previous_activity))
        self._previous_activity = activity
        if is_active := activity > max(_MIN_ACTIVITY, _MIN_ACTIVITY_FRACTION * self._peak_activity):
            self._end_s, self._active_s = frame.time_s, self._active_s + interval_s
        if not (is_active or self._frames):
            return None
        self._frames.append(frame)
        pause_s, duration_s = frame.time_s - self._end_s, frame.time_s - self._frames[0].time_s
        return self.end_segment() if pause_s >= _PAUSE_TIMEOUT_S or duration_s >= MAX_DURATION_S else None

    def end_segment(self) -> FlowSegment | None:
        """End the movement in progress. None if there is none, or if it was too short or too faint."""
        frames = [frame for frame in self._frames if frame.time_s <= self._end_s]
        is_movement = self._active_s >= _MIN_ACTIVE_S and self._peak_activity >= _MIN_PEAK_ACTIVITY
        self._frames, self._active_s, self._peak_activity = [], 0.0, 0.0
        if not is_movement:
            return None
        return FlowSegment(np.concatenate([frame.cells for frame in frames]), frames[0].time_s, self._end_s)


def measure_activity(frame: FlowFrame) -> float:
    """The fraction of the image that moves independently, weighted by evidence and speed."""
    speeds = np.minimum(abs(frame.cells["velocity"]) / _FULL_SPEED, 1)
    return float(frame.cells["weight"] ** 2 @ speeds) / frame.grid_cell_count
