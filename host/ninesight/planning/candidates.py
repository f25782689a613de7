"""Derives candidate rigs from a site's geometry."""

import math

from ninesight.planning.requirements import SiteRequirements
from ninesight.simulate.rigs import compute_working_distance_mm
from ninesight_calibration.rig import Rig

CAMERA_NAME = "Raspberry Pi Global Shutter Camera"  # IMX296, with a C/CS mount
SENSOR_MM, RESOLUTION = (5.02, 3.75), (1456, 1088)
STOCK_FOCAL_LENGTHS_MM = (2.8, 4.0, 6.0, 8.0, 12.0, 16.0, 25.0)
MIN_PITCH_MM, MAX_PITCH_MM = 50, 300  # the camera is 38 mm wide
_FRAMED_HEIGHT_MM = 1500.0  # from the hips to a raised hand
_MAX_PITCH_FRACTION = 0.25  # of the view's width at the occluder, which adjacent cameras must both see to detect it
_MIN_BASE_PITCH_MM = 70.0  # thin elements still need parallax to be told from the person
_PITCH_FACTORS = (1.0, 1.4, 0.7)  # in order of preference


def select_focal_length_mm(requirements: SiteRequirements) -> float:
    """The longest stock lens that frames a person at the near limit, which gives the most pixels at the far limit."""
    max_focal_length_mm = SENSOR_MM[1] * requirements.range_mm[0] / _FRAMED_HEIGHT_MM
    return max((mm for mm in STOCK_FOCAL_LENGTHS_MM if mm <= max_focal_length_mm), default=STOCK_FOCAL_LENGTHS_MM[0])


def compute_view_width_mm(focal_length_mm: float, depth_mm: float) -> float:
    return SENSOR_MM[0] * depth_mm / focal_length_mm


def list_pitches_mm(requirements: SiteRequirements) -> list[int]:
    """Up to two, the preferred first: that at which adjacent cameras' rays to a hand are one element apart."""
    hand_mm = math.sqrt(math.prod(requirements.range_mm))
    base_mm = max(requirements.occluder_width_mm / (1 - requirements.occluder_mm / hand_mm), _MIN_BASE_PITCH_MM)
    view_width_mm = compute_view_width_mm(select_focal_length_mm(requirements), requirements.occluder_mm)
    max_mm = min(_MAX_PITCH_FRACTION * view_width_mm, MAX_PITCH_MM)
    pitches_mm = (max(min(min(base_mm, max_mm) * factor, max_mm), MIN_PITCH_MM) for factor in _PITCH_FACTORS)
    return list(dict.fromkeys(10 * round(pitch_mm / 10) for pitch_mm in pitches_mm))[:2]


def build_candidate(requirements: SiteRequirements, grid: tuple[int, int], pitch_mm: float) -> Rig:
    """In the short form. `grid` is rows and columns."""
    return Rig(
        rows=grid[0],
        cols=grid[1],
        pitch_mm=(pitch_mm, pitch_mm),
        focal_length_mm=select_focal_length_mm(requirements),
        sensor_mm=SENSOR_MM,
        resolution=RESOLUTION,
        working_distance_mm=compute_working_distance_mm(requirements.range_mm, requirements.occluder_far_mm),
    )
