"""The hand's depth in each frame set of a recording."""

from collections.abc import Iterable

from ninesight.common.frames import FrameSet
from ninesight.tracking.analyzer import FrameAnalyzer
from ninesight.tracking.parameters import DEFAULT_ANALYSIS, AnalysisParameters
from ninesight.tracking.segmentation import Segmenter
from ninesight_calibration.rig import Rig

_SETTLING_SET_COUNT = 10  # the first moving frames have too few cells for a reliable depth


def estimate_hand_depths_mm(
    frame_sets: Iterable[FrameSet], rig: Rig, parameters: AnalysisParameters = DEFAULT_ANALYSIS
) -> list[float]:
    """One depth per set. Sets before the first movement get its depth; without movement, all get the sharpest plane."""
    analyzer = FrameAnalyzer(rig, parameters)
    segmenter, depths_mm, static_count = Segmenter(analyzer), [], 0
    for frame_set in frame_sets:
        observations = analyzer.analyze_frame_set(frame_set, segmenter.is_tracking)
        segmenter.add_observations(observations, frame_set.time_ns / 1e9)
        depths_mm.append(segmenter.depth_mm or rig.working_distance_mm[0])
        static_count += not segmenter.has_moved
    settled_index = min(static_count + _SETTLING_SET_COUNT, len(depths_mm) - 1)
    return [depths_mm[settled_index]] * settled_index + depths_mm[settled_index:]
