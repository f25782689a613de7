"""Tuning parameters of frame analysis.

A model stores these. The defaults are the values for models that store none, so they must not change: to retune,
pass other values in training.
"""

from pydantic import Field, NonNegativeFloat, PositiveFloat, PositiveInt

from ninesight.focus.parameters import OcclusionParameters, Parameters, ViewSizeParameters


class ScheduleParameters(Parameters, frozen=True):
    """Which frame sets are kept, and which are analysed."""

    min_frame_interval_s: NonNegativeFloat = 0.024  # halves 50 and 60 fps
    analysis_interval_s: NonNegativeFloat = 0.048  # halves 25 and 30 fps: occluders and depth change slowly
    idle_interval_s: NonNegativeFloat = 0.19  # between probe frames in idle mode
    wake_energy_factor: PositiveFloat = 3.5  # times `min_energy`; foliage also changes more over the idle interval
    catch_up_count: int = Field(default=3, ge=2)  # sets processed per call after waking, which bounds the latency
    max_gap_s: PositiveFloat = 0.5  # frames further apart are not compared
    history_length: PositiveInt = 3  # analysed frames that a new frame is compared with


class MotionParameters(Parameters, frozen=True):
    """The plane sweep over frame differences. Energies are in squared grey levels."""

    step_px: PositiveFloat = 1.25
    max_plane_count: int = Field(default=12, ge=3)
    min_energy: PositiveFloat = 6.0  # of a moving cell
    # Wind and noise give static cells a negative energy. This quantile of it, times the factor, raises the threshold.
    noise_quantile: float = Field(default=0.25, ge=0, lt=1)
    noise_factor: NonNegativeFloat = 4.0
    prior_weight: PositiveFloat = 15.0  # a ray weight; keeps probably occluded rays from producing energy alone
    # A swaying stem or slat changes a whole row of cameras equally on every plane, so a fraction of the per-ray energy
    # is subtracted. The fraction is small in calm air, where it would otherwise hide a hand that few rays reach.
    wind_discounts: tuple[float, float] = (0.25, 0.5)  # in calm air, and in wind
    wind_energies: tuple[float, float] = (3.0, 11.0)  # the upper quartile of the per-ray energy in each


class DepthSensorParameters(Parameters, frozen=True):
    """How the depth sensor's map is read at the moving cells."""

    samples_per_row: PositiveInt = 80
    min_sample_count: PositiveInt = 12
    hand_quantile: float = Field(default=0.3, ge=0, lt=1)  # moving cells also contain some background


class AnalysisParameters(Parameters, frozen=True):
    view_size: ViewSizeParameters = ViewSizeParameters()
    occlusion: OcclusionParameters = OcclusionParameters()
    schedule: ScheduleParameters = ScheduleParameters()
    motion: MotionParameters = MotionParameters()
    depth_sensor: DepthSensorParameters = DepthSensorParameters()


DEFAULT_ANALYSIS = AnalysisParameters()
