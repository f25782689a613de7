"""The physical reference that converts a focal length from pixels to millimetres."""

import math
from dataclasses import dataclass

from ninesight_calibration.camera import Size
from ninesight_calibration.errors import InputError

SENSORS = {  # width and height in pixels, and a pixel's side in micrometres
    "ov5647": (2592, 1944, 1.4),
    "imx219": (3280, 2464, 1.12),
    "imx477": (4056, 3040, 1.55),
    "imx708": (4608, 2592, 1.4),
    "imx296": (1456, 1088, 3.45),
    "ov9281": (1280, 800, 3.0),
}


@dataclass(frozen=True)
class Optics:
    pixel_um: float | None = None
    sensor: str | None = None
    focal_mm: float | None = None
    crop_width: int | None = None  # the image's width, in sensor pixels

    def __post_init__(self) -> None:
        if sum(value is not None for value in (self.pixel_um, self.sensor, self.focal_mm)) != 1:
            raise InputError(
                "Images give the focal length only in pixels. Give exactly one of --pixel-um, --sensor or --focal-mm."
            )
        if self.sensor is not None and self.sensor.lower() not in SENSORS:
            raise InputError(f"'{self.sensor}' is not a known sensor. Give one of {', '.join(SENSORS)}, or --pixel-um.")
        if self.pixel_um is not None and not 0.1 <= self.pixel_um <= 1000:
            raise InputError(f"{self.pixel_um:g} is not a pixel size. Give it in micrometres, like 3.45.")
        if self.focal_mm is not None and not 0 < self.focal_mm < math.inf:
            raise InputError(f"{self.focal_mm:g} is not a focal length. Give it in millimetres, like 6.")

    def compute_pixel_size_mm(self, size: Size, focal_px: float, reported_crop_width: int | None = None) -> float:
        """Return the side of one image pixel on the sensor, which binning and scaling enlarge."""
        if self.focal_mm is not None:
            return self.focal_mm / focal_px
        crop_width, pixel_um = self.crop_width or reported_crop_width, self.pixel_um or 0.0
        if self.sensor is not None:
            width, height, pixel_um = SENSORS[self.sensor.lower()]
            is_full_view = any(size == (width // factor, height // factor) for factor in (1, 2))
            if not crop_width and not is_full_view:
                raise InputError(
                    f"{size[0]}x{size[1]} images from the {self.sensor} may be cropped or scaled. Give --crop-width, "
                    f"the sensor pixels across the image ({width} for the full view), or give --focal-mm instead."
                )
            crop_width = crop_width or width
            if crop_width > width:
                raise InputError(
                    f"The {self.sensor} is {width} pixels wide, not {crop_width}. Check the sensor and crop."
                )
        return pixel_um / 1000 * (crop_width or size[0]) / size[0]
