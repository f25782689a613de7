"""The default method's features: STIPs of a segment's normalised volume."""

from typing import ClassVar, Literal

from pydantic import PositiveFloat

from ninesight.features.parameters import PointParameters, VolumeParameters
from ninesight.features.points import POINT_COLUMN_COUNT, Points, extract_points
from ninesight.features.volumes import Augmentation, RefocusedSegment
from ninesight.focus.geometry import DepthPlanes
from ninesight.focus.parameters import Parameters
from ninesight.tracking.parameters import AnalysisParameters
from ninesight.tracking.segmentation import MotionSegment


class VolumeFeatures(Parameters, frozen=True):
    """Every parameter that shapes the model's input. The model file stores this object."""

    column_count: ClassVar[int] = POINT_COLUMN_COUNT

    method: Literal["default"] = "default"
    mm_per_px: PositiveFloat
    analysis: AnalysisParameters = AnalysisParameters()
    volume: VolumeParameters = VolumeParameters()
    points: PointParameters = PointParameters()

    def describe_segment(self, segment: MotionSegment, planes: DepthPlanes) -> Points:
        refocused = RefocusedSegment(segment, planes, self.volume)
        return extract_points(refocused.sample_volume(self.mm_per_px, Augmentation()), self.points)
