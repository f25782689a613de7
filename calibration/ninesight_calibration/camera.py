"""One camera's intrinsics and pose. docs/architecture.md states the conventions."""

from functools import lru_cache
from typing import Annotated, Literal, Self

import cv2
import numpy as np
from numpy.typing import NDArray
from pydantic import Field, NonNegativeInt, PositiveFloat

from ninesight_calibration.toml_file import TomlTable

MAX_SIDE_PX = 16384
MAX_FIELD_ANGLE_RAD = np.radians(88)  # rays must point forward
SidePx = Annotated[int, Field(gt=0, le=MAX_SIDE_PX)]
Size = tuple[int, int]  # width, height


class Camera(TomlTable):
    """A lens with OpenCV's distortion, placed in the rig frame: x right, y down, z forward, in millimetres.

    The distortion applies to pinhole coordinates, whose radius is the tangent of the field angle, or for a fisheye
    to equidistant coordinates, whose radius is the angle itself.
    """

    name: str = Field(min_length=1)
    resolution: tuple[SidePx, SidePx]
    focal_px: tuple[PositiveFloat, PositiveFloat]
    centre_px: tuple[float, float]
    lens: Literal["fisheye"] | None = None  # None is a pinhole, and is not stored
    distortion: tuple[float, float, float, float, float] = (0, 0, 0, 0, 0)  # k1, k2, p1, p2, k3
    rotation_rad: tuple[float, float, float] = (0, 0, 0)  # camera from rig, as a rotation vector
    position_mm: tuple[float, float, float] = (0, 0, 0)  # of the lens, in the rig frame
    gain: PositiveFloat = 1.0  # brightness relative to the reference camera's
    vignetting: float = 0.0  # relative brightness is 1 + vignetting * tan(field angle)^2
    crop: tuple[NonNegativeInt, NonNegativeInt, SidePx, SidePx] | None = None  # x, y, width, height on the sensor

    @property
    def matrix(self) -> NDArray[np.float64]:
        (fx, fy), (cx, cy) = self.focal_px, self.centre_px
        return np.array([[fx, 0, cx], [0, fy, cy], [0, 0, 1]], float)

    @property
    def camera_from_rig(self) -> NDArray[np.float64]:
        """The 3x3 rotation: a point is at `camera_from_rig @ (point_mm - position_mm)` in the camera's frame."""
        return np.asarray(cv2.Rodrigues(np.array(self.rotation_rad, float))[0], float)

    def scale_to_size(self, size: Size) -> Self:
        """Return the camera for its whole image resized to `size`."""
        sx, sy = size[0] / self.resolution[0], size[1] / self.resolution[1]
        (fx, fy), (cx, cy) = self.focal_px, self.centre_px
        centre_px = ((cx + 0.5) * sx - 0.5, (cy + 0.5) * sy - 0.5)
        return self.model_copy(update={"resolution": size, "focal_px": (fx * sx, fy * sy), "centre_px": centre_px})

    def has_same_aspect_ratio(self, size: Size) -> bool:
        """Whether `size` has the calibrated aspect ratio, up to rounding to whole pixels."""
        (width, height), (calibrated_width, calibrated_height) = size, self.resolution
        return abs(height * calibrated_width - width * calibrated_height) <= max(calibrated_width, calibrated_height)

    def project_points(self, points_mm: NDArray[np.floating]) -> NDArray[np.float64]:
        """Project (..., 3) points of the rig frame to (..., 2) pixels; NaN outside the domain of the lens model."""
        local = (points_mm - np.array(self.position_mm)) @ self.camera_from_rig.T
        z = np.where(local[..., 2] > 0, local[..., 2], np.nan)
        x, y = local[..., 0] / z, local[..., 1] / z
        if self.lens == "fisheye":
            scale = compute_equidistant_scale(np.hypot(x, y))
            x, y = x * scale, y * scale
        k1, k2, p1, p2, k3 = self.distortion
        r2 = x * x + y * y
        radial = np.where(r2 < self._compute_max_squared_radius(), 1 + r2 * (k1 + r2 * (k2 + r2 * k3)), np.nan)
        distorted_x = x * radial + 2 * p1 * x * y + p2 * (r2 + 2 * x * x)
        distorted_y = y * radial + 2 * p2 * x * y + p1 * (r2 + 2 * y * y)
        return np.stack([distorted_x, distorted_y], axis=-1) * self.focal_px + self.centre_px

    def unproject_pixels(self, pixels: NDArray[np.floating]) -> NDArray[np.float64]:
        """(..., 3) directions in the rig frame through (..., 2) pixels, of unit length along the camera's axis."""
        normalized = (pixels.reshape(-1, 2) - np.array(self.centre_px)) / self.focal_px
        if any(self.distortion):
            distortion, criteria = (
                np.array(self.distortion),
                (cv2.TERM_CRITERIA_COUNT | cv2.TERM_CRITERIA_EPS, 30, 1e-7),
            )
            normalized = cv2.undistortPoints(normalized[:, None], np.eye(3), distortion, criteria=criteria)[:, 0]
        if self.lens == "fisheye":
            angles_rad = np.linalg.norm(normalized, axis=1, keepdims=True) + 1e-12
            normalized = normalized * np.tan(np.minimum(angles_rad, MAX_FIELD_ANGLE_RAD)) / angles_rad
        local = np.column_stack([normalized, np.ones(len(normalized))])
        return (local @ self.camera_from_rig).reshape(*pixels.shape[:-1], 3)

    def measure_unmodelled_fraction(self) -> float:
        """Return the fraction of the image onto which the lens model projects no ray. Refocusing leaves it black."""
        (k1, k2, _, _, k3), r2 = self.distortion, self._compute_max_squared_radius()
        if r2 == np.inf:
            return 0.0
        sample = self.scale_to_size((64, 48))
        radii = np.linalg.norm((sample.make_pixel_grid() - sample.centre_px) / sample.focal_px, axis=2)
        return float(np.mean(radii > np.sqrt(r2) * (1 + r2 * (k1 + r2 * (k2 + r2 * k3)))))

    def _compute_max_squared_radius(self) -> float:
        """Return the radial polynomial's first maximum, beyond which points outside the view would project into it."""
        return _find_radial_maximum(*self.distortion[:2], self.distortion[4])

    def make_pixel_grid(self) -> NDArray[np.float64]:
        """(height, width, 2) x and y of every pixel."""
        return np.stack(np.meshgrid(*(np.arange(side, dtype=float) for side in self.resolution)), axis=-1)


def compute_equidistant_scale(tangents: NDArray[np.float64]) -> NDArray[np.float64]:
    """Return each field angle over its tangent, which converts pinhole coordinates to equidistant ones."""
    return np.arctan(tangents + 1e-12) / (tangents + 1e-12)


@lru_cache(maxsize=64)  # refocusing projects through the same lenses for every new depth
def _find_radial_maximum(k1: float, k2: float, k3: float) -> float:
    extrema = [root.real for root in np.roots([7 * k3, 5 * k2, 3 * k1, 1]) if root.real > 0 and not root.imag]
    return min(extrema, default=np.inf)
