"""Tuning parameters of the default features.

A model stores these. The defaults are the values for models that store none, so they must not change: to retune,
pass other values in training.
"""

from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt

from ninesight.focus.parameters import Parameters


class VolumeParameters(Parameters, frozen=True):
    """How a segment is fused, masked and resampled in time."""

    trim_fraction: float = Field(default=0.015, ge=0, lt=0.5)  # of the motion energy, removed at each end
    # Progress is this mix of cumulative motion energy and elapsed time, which shortens held poses.
    energy_time_weight: float = Field(default=0.3, ge=0, le=1)
    mask_radius_steps: NonNegativeInt = 3  # the motion mask is dilated over this many steps each way
    mask_dilation_cells: PositiveInt = 5
    min_camera_presence: float = Field(default=0.7, gt=0, le=1)  # relative to the camera with the most frames


class PointParameters(Parameters, frozen=True):
    """STIP detection in a normalised volume."""

    # The response scales with the sixth power of contrast, so the strongest points are kept at almost any response.
    threshold: NonNegativeFloat = 1e-14
    max_points_per_layer: PositiveInt = 100
    levels: int = Field(default=2, ge=1, le=4)
    tau2: tuple[PositiveFloat, ...] = Field(default=(2.0,), min_length=1)
    still_px: NonNegativeFloat = 0.5
    patch_sigmas: tuple[PositiveFloat, PositiveFloat] = (18.0, 9.0)
    weight_exponent: PositiveFloat = 0.2  # a point's weight is its relative response to this power


DEFAULT_POINTS = PointParameters()
