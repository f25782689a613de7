"""Tuning parameters of the imaging stages.

Constants that fix the integer ranges or vector widths of a kernel are defined next to that kernel.
"""

from pydantic import BaseModel, Field, PositiveFloat, PositiveInt


class Parameters(BaseModel, frozen=True, allow_inf_nan=False):
    """Base of all parameter objects. They are validated, because model files store them."""


class ViewSizeParameters(Parameters, frozen=True):
    """The view resolution that recognition works at."""

    mm_per_px: PositiveFloat = 11.2  # in the middle of the working distance; a hand is then about 10 px wide
    min_width_px: int = Field(default=160, ge=16, le=4096)
    max_width_px: int = Field(default=320, ge=16, le=4096)


class OcclusionParameters(Parameters, frozen=True):
    """Occluder detection and gain equalisation."""

    near_range_ratio: float = Field(default=4.0, gt=1)  # near planes span near_mm / ratio to near_mm
    near_step_px: PositiveFloat = 0.5
    max_near_planes: int = Field(default=96, ge=3)
    far_margin_ratio: PositiveFloat = 1.03  # far planes span near_mm * ratio to infinity
    far_step_px: PositiveFloat = 1.0
    max_far_planes: int = Field(default=14, ge=3)
    tracked_plane_count: PositiveInt = 10  # near planes swept on every frame: those that explain the most rays
    probed_plane_count: PositiveInt = 2  # other near planes swept on every frame, in rotation
    # Votes and weights are sigmoids of the far planes' photo-consistency minus the near planes', from -1 to 1.
    vote_steepness: PositiveFloat = 20.0
    weight_steepness: PositiveFloat = 14.0
    weight_midpoint: float = 0.2
    target_brightness: PositiveFloat = 125.0  # views are compared at this mean, so thresholds hold in dim scenes
    gain_interval_frames: PositiveInt = 8
    gain_update_rate: PositiveFloat = 0.3


DEFAULT_VIEW_SIZE = ViewSizeParameters()
DEFAULT_OCCLUSION = OcclusionParameters()
