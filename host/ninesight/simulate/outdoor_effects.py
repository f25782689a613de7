"""Applies outdoor conditions to the frame sets of any stream: simulated, staged or recorded."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import lru_cache

import cv2
import numpy as np
from numpy.typing import NDArray

from ninesight.common.frames import FrameSet
from ninesight.focus.arrays import get_image_size
from ninesight.focus.rectify import compute_mid_depth_mm
from ninesight.simulate.oscillation import RandomOscillation
from ninesight.simulate.outdoor import Outdoor
from ninesight.simulate.precipitation import RAIN, SNOW, Precipitation
from ninesight.simulate.raster import Floats, Shapes, draw_blades, pack_lens_parameters, project_points
from ninesight.simulate.shadows import Canopy, project_light_tile
from ninesight_calibration.camera import Camera, Size
from ninesight_calibration.errors import InputError
from ninesight_calibration.rig import Rig

_EXPOSURE_DRIFT_HZ, _DROP_HZ, _INSECT_HZ = 0.1, 0.01, 0.15
# In view heights. Both are far out of focus, so their edges are soft.
_DROP_RADIUS, _INSECT_RADIUS, _EDGE_WIDTH, _PATH_RMS = 0.33, 0.22, 0.1, 0.2
_DROP_BLUR = 0.04
_INSECT_LEVEL = 20.0
_NOISE_OFFSET_COUNT = 1 << 20


@dataclass(frozen=True)
class _CameraGeometry:
    camera: Camera
    rays: Floats
    lens: NDArray[np.float64]


class OutdoorEffects:
    """The result depends only on the arguments and the frame set, so sets can be given in any order.

    An image has no depth, so shadows get the parallax of one plane in the working distance and also darken the
    occluder, and precipitation is drawn in front of everything.
    """

    def __init__(self, outdoor: Outdoor, rig: Rig, seed: int = 0) -> None:
        for key, names in ("lens_drops", outdoor.lens_drops), ("lens_insects", outdoor.lens_insects):
            for name in set(names) - set(rig.names):
                raise InputError(f"outdoor.{key}: the rig has no camera '{name}'. Choose from {', '.join(rig.names)}.")
        self._outdoor, self._rig, self._seed = outdoor, rig, seed
        rngs = iter(np.random.default_rng([8, seed]).spawn(7))  # one each, so that no condition alters another
        self._shake = RandomOscillation(next(rngs), 3, outdoor.shake_hz)
        self._exposure = RandomOscillation(next(rngs), len(rig.cameras), _EXPOSURE_DRIFT_HZ)
        self._drop_path = RandomOscillation(next(rngs), 2 * len(rig.cameras), _DROP_HZ)
        self._insect_path = RandomOscillation(next(rngs), 2 * len(rig.cameras), _INSECT_HZ)
        intensities = (RAIN, outdoor.rain, next(rngs)), (SNOW, outdoor.snow, next(rngs))
        self._precipitation = [Precipitation(kind, intensity, rng) for kind, intensity, rng in intensities if intensity]
        self._canopy = Canopy(outdoor.shadow_strength, next(rngs)) if outdoor.shadow_strength else None

    def compute_rotation_rad(self, time_s: float) -> NDArray[np.float64]:
        """The rotation vector of the shaken rig's frame from the steady one's."""
        return np.radians(self._outdoor.shake_deg) * self._shake.compute_values(time_s)

    def compute_light_tile(self, time_s: float) -> Floats | None:
        """The shadows for `project_light_tile`, or None if there are none."""
        return self._canopy.compute_light_tile(time_s) if self._canopy else None

    def apply_conditions(
        self, frame_set: FrameSet, *, has_shadows: bool = False, capture_times_s: Sequence[float] | None = None
    ) -> FrameSet:
        """Views must be 8-bit. `has_shadows` says that their renderer has already applied `compute_light_tile`.

        Cameras that are not synchronised sample the shake at their own `capture_times_s`.
        """
        outdoor, time_s = self._outdoor, frame_set.time_ns / 1e9
        if outdoor == Outdoor(shadow_strength=outdoor.shadow_strength * has_shadows):
            return frame_set
        tile = None if has_shadows else self.compute_light_tile(time_s)
        particles = [each.compute_shapes(time_s) for each in self._precipitation]
        rotations_rad = map(self.compute_rotation_rad, capture_times_s or [time_s] * len(frame_set.views))
        views = [
            None if view is None else self._apply_to_view(view, index, frame_set.time_ns, tile, particles, rotation)
            for index, (view, rotation) in enumerate(zip(frame_set.views, rotations_rad, strict=True))
        ]
        depth_mm, depth_colour = frame_set.depth_mm, frame_set.depth_colour
        if outdoor.shake_deg:
            rotation = self.compute_rotation_rad(time_s)
            depth_mm, depth_colour = (
                None if image is None else _rotate_image(image, self._rig.depth_camera, rotation, cv2.INTER_NEAREST)
                for image in (depth_mm, depth_colour)
            )
        return replace(frame_set, views=views, depth_mm=depth_mm, depth_colour=depth_colour)

    def _apply_to_view(
        self, view: NDArray, index: int, time_ns: int, tile: Floats | None, particles: list[Shapes], rotation: NDArray
    ) -> NDArray:
        outdoor, time_s, name = self._outdoor, time_ns / 1e9, self._rig.names[index]
        geometry = _compute_geometry(self._rig.cameras[index], get_image_size(view))
        planes = np.moveaxis(np.atleast_3d(view), 2, 0).astype(np.float32, order="C")
        if tile is not None:
            planes *= project_light_tile(tile, geometry.camera, geometry.rays, compute_mid_depth_mm(self._rig))
        for plane in planes:
            for shapes in particles:
                points = project_points(shapes.points_mm, shapes.points_mm, geometry.lens, 0.0, 0.0)
                draw_blades(plane, plane, points, shapes.colour[:, 0].copy(), shapes.style, False)
            if outdoor.shake_deg:
                plane[:] = _rotate_image(plane, geometry.camera, rotation, cv2.INTER_CUBIC)
            if name in outdoor.lens_drops:  # a drop is a lens, which shows the scene inverted and blurred
                refracted = cv2.GaussianBlur(plane[::-1, ::-1], (0, 0), _DROP_BLUR * len(plane))
                _blend_disc(
                    plane, refracted, self._drop_path.compute_values(time_s).reshape(-1, 2)[index], _DROP_RADIUS
                )
            if name in outdoor.lens_insects:
                position = self._insect_path.compute_values(time_s).reshape(-1, 2)[index]
                _blend_disc(plane, _INSECT_LEVEL, position, _INSECT_RADIUS)
        if outdoor.exposure_drift:
            planes *= np.float32(np.exp(outdoor.exposure_drift * self._exposure.compute_values(time_s)[index]))
        if outdoor.night_noise:
            offset = np.random.default_rng([9, self._seed, abs(time_ns), index]).integers(_NOISE_OFFSET_COUNT)
            unit_noise = _generate_noise_pool(planes.size)[offset:][: planes.size].reshape(planes.shape)
            planes += np.float32(outdoor.night_noise) * unit_noise
        return cv2.merge([cv2.convertScaleAbs(cv2.max(plane, 0.0)) for plane in planes])


@lru_cache(maxsize=64)
def _compute_geometry(camera: Camera, size: Size) -> _CameraGeometry:
    scaled = camera.scale_to_size(size)
    rays = scaled.unproject_pixels(scaled.make_pixel_grid()).astype(np.float32)
    return _CameraGeometry(scaled, rays, pack_lens_parameters(scaled))


@lru_cache(maxsize=2)
def _generate_noise_pool(pixel_count: int) -> Floats:
    return np.random.default_rng(9).standard_normal(pixel_count + _NOISE_OFFSET_COUNT, np.float32)


def _rotate_image(image: NDArray, camera: Camera, rotation_rad: NDArray, interpolation: int) -> NDArray:
    """The image after the camera has turned about its own centre. Distortion is neglected, as the angle is small."""
    size = get_image_size(image)
    matrix = camera.scale_to_size(size).matrix
    homography = matrix @ cv2.Rodrigues(rotation_rad)[0] @ np.linalg.inv(matrix)
    return cv2.warpPerspective(image, homography, size, flags=interpolation, borderMode=cv2.BORDER_REFLECT)


def _blend_disc(plane: Floats, content: NDArray | float, position: NDArray, radius: float) -> None:
    """Blend `content` into `plane` within a soft disc, which is `position * _PATH_RMS` view heights from the centre."""
    height, width = plane.shape
    x, y = (np.arange(side, dtype=np.float32) / height - side / height / 2 for side in (width, height))
    distances = np.hypot(x - float(position[0] * _PATH_RMS), y[:, None] - float(position[1] * _PATH_RMS))
    plane += np.clip((radius - distances) / _EDGE_WIDTH + 0.5, 0, 1) * (content - plane)
