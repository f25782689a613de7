"""Measures how much of a take is occluded."""

from itertools import islice

import numpy as np

from ninesight.takes import Annotation, open_take
from ninesight.tracking.analyzer import FrameAnalyzer
from ninesight_calibration.rig import Rig

_SET_COUNT = 6  # an occluder moves, but the fraction that it hides is nearly constant
_OCCLUDED_WEIGHT = 16  # of 255: the ray weight threshold that best matches the simulator's true cover


def measure_occluded_fraction(annotation: Annotation, rig: Rig, fps: float | None) -> float:
    """The fraction of all rays that are classified as occluded at the start of the take."""
    analyzer, take = FrameAnalyzer(rig), open_take(annotation.path, rig, fps)
    frame_sets = take.frame_sets(start_s=annotation.start_s, end_s=annotation.end_s, depth=False)
    observations = (
        each for frame_set in frame_sets for each in analyzer.analyze_frame_set(frame_set, is_tracking=True)
    )
    weights = np.concatenate(
        [[], *(each.ray_weights[each.present].ravel() for each in islice(observations, _SET_COUNT))]
    )
    return float(((weights > 0) & (weights < _OCCLUDED_WEIGHT)).sum() / max(int((weights > 0).sum()), 1))
