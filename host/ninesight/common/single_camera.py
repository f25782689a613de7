"""The rig that is assumed for one uncalibrated camera."""

from ninesight_calibration.camera import Size
from ninesight_calibration.rig import DEFAULT_WORKING_DISTANCE_MM, Rig

_FOCAL_LENGTH_MM, _LONG_SIDE_MM = 4.0, 4.8  # 62 degrees across the long side, as most webcams and phones have


def build_single_camera_rig(size: Size) -> Rig:
    """Its distances are nominal: one camera measures no depth, so events report none."""
    mm_per_px = _LONG_SIDE_MM / max(size)
    return Rig(
        rows=1,
        cols=1,
        pitch_mm=(0, 0),
        focal_length_mm=_FOCAL_LENGTH_MM,
        sensor_mm=(size[0] * mm_per_px, size[1] * mm_per_px),
        resolution=size,
        working_distance_mm=DEFAULT_WORKING_DISTANCE_MM,
    )
