"""`ninesight.Recognizer`: the pipeline for programs that capture their own frames."""

import math
from collections.abc import Sequence
from dataclasses import replace
from numbers import Real
from os import PathLike
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from ninesight.common.arguments import parse_rig
from ninesight.common.events import Gesture
from ninesight.common.frames import FrameSet
from ninesight.common.single_camera import build_single_camera_rig
from ninesight.focus.arrays import get_image_size
from ninesight.focus.geometry import check_views
from ninesight.focus.rectify import convert_to_grey_uint8
from ninesight.recognition.model_file import load_model
from ninesight.recognition.pipeline import Pipeline
from ninesight_calibration.errors import InputError
from ninesight_calibration.rig import Rig


class Recognizer:
    """Recognises gestures in one stream, as `ninesight replay` does. `rig` is None for one uncalibrated camera."""

    def __init__(self, model: str | PathLike[str], rig: Rig | str | PathLike[str] | None = None) -> None:
        if not isinstance(model, str | PathLike):
            raise InputError(f"model: got {type(model).__name__}; the path of an .onnx file is required.")
        self._model = load_model(Path(model))
        rig = parse_rig(rig)
        self._pipeline = Pipeline(rig, self._model) if rig else None
        self._origin_s: float | None = None
        self._previous_time_s = -math.inf

    @property
    def labels(self) -> list[str]:
        return [label for label in self._model.labels if label != "none"]

    def process_frames(
        self, views: Sequence[NDArray | None], time_s: float, depth_mm: NDArray[np.uint16] | None = None
    ) -> list[Gesture]:
        """Add one instant, and return the gestures that it completes, with their times on the clock of `time_s`.

        `views` has one grey or RGB image for each camera, or None for a missing one. `depth_mm` is the depth sensor's
        image. The arrays are copied, so the caller may reuse them.
        """
        if not (isinstance(time_s, Real) and self._previous_time_s < time_s < math.inf):
            raise InputError(f"time_s: got {time_s!r}; seconds, greater than in the previous call, are required.")
        if not isinstance(views, Sequence | np.ndarray) or not all(map(_is_view, views)):
            raise InputError("views: a list with a grey or RGB array, or None, for each camera is required: [image].")
        if depth_mm is not None and not (_is_view(depth_mm) and depth_mm.ndim == 2 and depth_mm.dtype == np.uint16):
            raise InputError("depth_mm: a (height, width) uint16 array of millimetres is required.")
        if not self._pipeline:
            if len(views) != 1:
                raise InputError(
                    f"views: got {len(views)} entries, but without a rig exactly one is required: [image]."
                )
            if views[0] is None:
                return []
            self._pipeline = Pipeline(build_single_camera_rig(get_image_size(views[0])), self._model)
        check_views(views, self._pipeline.rig)
        self._previous_time_s = time_s
        self._origin_s = float(time_s) if self._origin_s is None else self._origin_s
        grey_views = [None if view is None else view.copy() for view in convert_to_grey_uint8(views)]
        time_ns = round((time_s - self._origin_s) * 1e9)
        frame_set = FrameSet(time_ns, grey_views, None if depth_mm is None else depth_mm.copy())
        return self._shift_times(self._pipeline.process_frame_set(frame_set).gestures)

    def flush_events(self) -> list[Gesture]:
        """At the end of the stream, return the gestures that were still in progress."""
        return self._shift_times(self._pipeline.end_stream().gestures) if self._pipeline else []

    def _shift_times(self, gestures: list[Gesture]) -> list[Gesture]:
        origin_s = self._origin_s or 0.0
        return [
            replace(
                each, start_s=each.start_s + origin_s, end_s=each.end_s + origin_s, emitted_s=each.emitted_s + origin_s
            )
            for each in gestures
        ]


def _is_view(view: object) -> bool:
    if not isinstance(view, np.ndarray):
        return view is None
    return view.size > 0 and (view.ndim == 2 or (view.ndim == 3 and view.shape[2] in (1, 3, 4)))
