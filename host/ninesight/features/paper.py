"""The paper's features: every positive Harris3D maximum of one modality's video, with HOG and HOF.

The paper is "Three-dimensional Integral Imaging for Gesture Recognition under Occlusions".
"""

from collections.abc import Sequence
from typing import ClassVar, Literal

import numpy as np
from numpy.typing import NDArray
from pydantic import Field

from ninesight.features.paper_settings import ArrayModality
from ninesight.features.volumes import interpolate_frame
from ninesight.focus.arrays import UInt8Array
from ninesight.focus.fusion import fuse_weighted_mean
from ninesight.focus.geometry import DepthPlanes
from ninesight.focus.parameters import Parameters
from ninesight.focus.rectify import resize_image
from ninesight.stips.descriptors import DESCRIPTOR_LENGTH
from ninesight.stips.detect import Stips, StipSettings, detect_stips
from ninesight.tracking.parameters import AnalysisParameters
from ninesight.tracking.segmentation import MotionSegment

Descriptors = NDArray[np.float32]  # (points, 162) of one video
_STIP_SETTINGS = StipSettings(threshold=0.0)


class PaperFeatures(Parameters, frozen=True):
    """Every parameter that shapes the model's input. The model file stores this object."""

    column_count: ClassVar[int] = DESCRIPTOR_LENGTH

    method: Literal["paper"] = "paper"
    modality: ArrayModality = "integral"
    width_px: int = Field(ge=16, le=4096)
    fps: float = Field(default=30.0, ge=1, le=240)  # tau is in frames, so every stream is resampled to this rate
    analysis: AnalysisParameters = AnalysisParameters()

    def describe_segment(self, segment: MotionSegment, planes: DepthPlanes) -> Descriptors:
        images = []
        for frame in segment.frames:
            valid_mask = (frame.ray_weights > 0).astype(np.uint8) * 255  # occluded rays get full weight too
            shifts_px = planes.compute_shifts_px(segment.depth_mm, frame.present)
            images.append(self.fuse_views(frame.rectified_views, shifts_px, valid_mask))
        return self.detect_points(images, [frame.time_s for frame in segment.frames]).descriptors

    def fuse_views(self, views: UInt8Array, shifts_px: NDArray[np.float64], valid_mask: UInt8Array) -> UInt8Array:
        """The mean of the rectified views that cover each pixel; for `monocular`, the most central view."""
        if self.modality == "monocular":
            central = [np.nanargmin(np.hypot(*shifts_px.T))]
            views, shifts_px, valid_mask = views[central], shifts_px[central], valid_mask[central]
        image = fuse_weighted_mean(views, shifts_px, valid_mask)
        return resize_image(image, (self.width_px, round(self.width_px * image.shape[0] / image.shape[1])))

    def compute_frame_positions(self, times_s: Sequence[float]) -> NDArray[np.float64]:
        """The fractional index into `times_s` of each frame at the model's rate."""
        frame_count = round((times_s[-1] - times_s[0]) * self.fps) + 1
        return np.interp(times_s[0] + np.arange(frame_count) / self.fps, times_s, np.arange(len(times_s)))

    def detect_points(self, images: Sequence[UInt8Array], times_s: Sequence[float]) -> Stips:
        """The STIPs of `images`, after resampling to the model's rate."""
        video = [interpolate_frame(images, position) for position in self.compute_frame_positions(times_s)]
        return detect_stips(np.stack(video), _STIP_SETTINGS)
