"""The live images. They are rendered only on demand, once for all viewers, and outside the frame loop."""

import base64
import time
from collections import deque
from dataclasses import dataclass, field, replace
from functools import cache, partial
from typing import TYPE_CHECKING, Annotated, NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel, Field

from ninesight.common.worker import Worker
from ninesight.ingest.shot import Shot
from ninesight.tracking.poses import Keypoint, Pose
from ninesight_calibration.rig import DEPTH_CAMERA
from ninesight_edge.codec import encode_jpeg

if TYPE_CHECKING:
    from ninesight.recognition.pipeline import Pipeline

_MIN_INTERVAL_NS = 60_000_000  # halves 30 fps
_VIEWER_TIMEOUT_NS = 2_000_000_000
_MAX_AGE_NS = 1_000_000_000
_TILE_WIDTH_PX = 320
_DEPTH_COLOURS = {  # RGB by depth in millimetres; 0 is unknown
    0: (0, 0, 0),
    1: (165, 175, 180),
    900: (120, 140, 148),
    2200: (60, 215, 185),
    3200: (25, 105, 135),
    5000: (20, 32, 60),
}
_MAX_POINT_COUNT = 30
_POINT_LIFETIME_FRAMES = 3
_POSE_LATENCY_FRAMES = 1  # the tracker's look-ahead
_LIMB_KEYPOINTS = np.array(
    [
        (Keypoint.LEFT_HAND, Keypoint.LEFT_ELBOW),
        (Keypoint.LEFT_ELBOW, Keypoint.LEFT_SHOULDER),
        (Keypoint.LEFT_SHOULDER, Keypoint.RIGHT_SHOULDER),
        (Keypoint.RIGHT_SHOULDER, Keypoint.RIGHT_ELBOW),
        (Keypoint.RIGHT_ELBOW, Keypoint.RIGHT_HAND),
    ]
)
_MIN_RESPONSE = 5e-11
_MIN_PEAK_FRACTION = 0.01
_PEAK_DECAY = 0.97  # for each frame


class FocusSettings(BaseModel, frozen=True):
    """These affect the preview only. Recognition always focuses on the movement."""

    depth_mm: Annotated[float, Field(ge=10, le=1e6)] | None = None  # None follows the movement
    show_stips: bool = True


@dataclass(frozen=True)
class ViewPair:
    reference_image: str | None  # a data URL, as is the next
    refocused_image: str | None
    depth_mm: int | None
    points: list[list[float]] = field(default_factory=list)  # x, y and sigma as fractions of the width; age in frames
    limbs: list[list[float]] = field(default_factory=list)  # x and y of both ends, likewise; confidence


class Preview(BaseModel, frozen=True):
    sequence: int
    tiles: dict[str, str] = {}  # data URLs, by camera
    pair: ViewPair | None = None


class RenderedPreview(NamedTuple):
    sequence: int
    received_ns: int  # before rendering, which takes seconds when it compiles the STIP detector
    shot: Shot
    json: str  # a Preview, serialised once for all viewers


class PreviewRenderer:
    """Keeps only the latest preview, so a slow viewer sees fewer frames and never older ones."""

    def __init__(self) -> None:
        self.focus = FocusSettings()
        self.sequence = 0  # of the latest preview
        self._latest: RenderedPreview | None = None
        self._render_until_ns = self._next_render_ns = 0
        self._overlay: _StipOverlay | None = None
        self._worker = Worker("preview", 1)

    def request_preview(self) -> RenderedPreview | None:
        """Return the latest preview unless it is too old to be shown as live, and keep rendering active."""
        now_ns, latest = time.monotonic_ns(), self._latest
        self._render_until_ns = now_ns + _VIEWER_TIMEOUT_NS
        return latest if latest and now_ns - latest.received_ns < _MAX_AGE_NS else None

    def submit_shot(self, shot: Shot, pipeline: Pipeline | None) -> None:
        if shot.time_ns > self._render_until_ns:
            if self._latest:  # the last viewer has left
                self._latest = self._overlay = None
                self.focus = FocusSettings(show_stips=self.focus.show_stips)
        elif shot.time_ns >= self._next_render_ns:
            self._next_render_ns = shot.time_ns + _MIN_INTERVAL_NS
            self._worker.try_submit(partial(self._render_preview, shot, pipeline, time.monotonic_ns()))

    def _render_preview(self, shot: Shot, pipeline: Pipeline | None, received_ns: int) -> None:
        tiles = {name: encode_data_url(render_camera_image(shot, name, _TILE_WIDTH_PX)) for name in shot.pictures}
        pair = self._render_pair(shot, pipeline) if pipeline else None
        preview = Preview(sequence=self.sequence + 1, tiles=tiles, pair=pair)
        self._latest = RenderedPreview(preview.sequence, received_ns, shot, preview.model_dump_json())
        self.sequence = preview.sequence

    def _render_pair(self, shot: Shot, pipeline: Pipeline) -> ViewPair:
        depth_mm = self.focus.depth_mm or pipeline.depth_mm
        camera = pipeline.rig.cameras[pipeline.rig.reference]
        reference, refocused = shot.pictures.get(camera.name), pipeline.render_refocused_image(depth_mm)
        if reference is not None and camera.camera_from_rig[0, 0] < 0:  # mounted upside down
            reference = reference[::-1, ::-1]
        pair = ViewPair(
            None if reference is None else encode_data_url(reference),
            None if refocused is None else encode_data_url(refocused),
            round(depth_mm) if len(pipeline.rig.names) > 1 else None,  # one camera has no focal plane
            limbs=[limb for pose in pipeline.latest_poses for limb in _list_limbs(pose, pipeline.view_size[0])],
        )
        if refocused is None or not self.focus.show_stips:
            self._overlay = None
            return pair
        if not (overlay := self._overlay) or overlay.shape != refocused.shape:
            overlay = self._overlay = _StipOverlay(refocused.shape)
        return overlay.process_frame(refocused, pair)


class _StipOverlay:
    """Delays the images by the detector's latency, so that each point is drawn on the frame where it occurred."""

    def __init__(self, shape: tuple[int, ...]) -> None:
        from ninesight.stips.detect import StipSettings, StipStream

        self.shape = shape
        self._stream = StipStream((shape[0], shape[1]), StipSettings(threshold=_MIN_RESPONSE, levels=1, tau2=(1.0,)))
        self._frame_index, self._latency_frames, self._peak_response = -1, 0, 0.0
        self._pairs: deque[ViewPair] = deque(maxlen=32)
        self._points: deque[list[list[float]]] = deque(maxlen=_POINT_LIFETIME_FRAMES)

    def process_frame(self, refocused: NDArray[np.uint8], pair: ViewPair) -> ViewPair:
        """Return an earlier pair, with its points."""
        stips, self._frame_index = self._stream.update(refocused), self._frame_index + 1
        self._pairs.append(pair)
        self._peak_response = float(stips.responses.max(initial=self._peak_response * _PEAK_DECAY))
        if len(stips):
            self._latency_frames = self._frame_index - int(stips.points[0, 0])
        strongest = stips[np.argsort(-stips.responses)[:_MAX_POINT_COUNT]]
        strongest = strongest[strongest.responses > _MIN_PEAK_FRACTION * self._peak_response]
        _, y, x, sigma2, _ = strongest.points.astype(float).T
        self._points.appendleft((np.c_[x + 0.5, y + 0.5, np.sqrt(sigma2)] / self.shape[1]).round(4).tolist())
        points = [[*point, age] for age, frame_points in enumerate(self._points) for point in frame_points]
        limbs = self._pairs[-1 - max(self._latency_frames - _POSE_LATENCY_FRAMES, 0)].limbs
        return replace(self._pairs[-1 - self._latency_frames], points=points, limbs=limbs)


def _list_limbs(pose: Pose, width_px: int) -> list[list[float]]:
    ends = ((pose.keypoints_px[_LIMB_KEYPOINTS] + 0.5) / width_px).reshape(-1, 4)
    return np.c_[ends, pose.keypoint_confidences[_LIMB_KEYPOINTS].min(axis=1)].astype(float).round(3).tolist()


def render_camera_image(shot: Shot, name: str, max_width_px: float = np.inf) -> NDArray[np.uint8]:
    """Depth is colour-mapped. During calibration, the depth sensor's colour image is shown instead."""
    image = shot.depth_colour if name == DEPTH_CAMERA and shot.depth_colour is not None else shot.pictures[name]
    if (scale := max_width_px / image.shape[1]) < 1:
        interpolation = cv2.INTER_AREA if image.dtype == np.uint8 else cv2.INTER_NEAREST
        image = cv2.resize(image, None, fx=scale, fy=scale, interpolation=interpolation)
    return image if image.dtype == np.uint8 else _build_depth_palette().take(image, axis=0)


@cache
def _build_depth_palette() -> NDArray[np.uint8]:
    channels = zip(*_DEPTH_COLOURS.values(), strict=True)
    columns = [np.interp(np.arange(1 << 16), [*_DEPTH_COLOURS], channel) for channel in channels]
    return np.column_stack(columns).astype(np.uint8)


def encode_data_url(image: NDArray[np.uint8], quality: int = 85) -> str:
    return "data:image/jpeg;base64," + base64.b64encode(encode_jpeg(image, quality)).decode()
