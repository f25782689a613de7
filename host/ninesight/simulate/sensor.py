"""One simulated camera, which renders the scene's shapes over the room."""

from dataclasses import dataclass
from functools import lru_cache

import cv2
import numpy as np

from ninesight.simulate.raster import Floats, Shapes, draw_blades, draw_limbs, pack_lens_parameters, project_points
from ninesight.simulate.room import Room, draw_room
from ninesight.simulate.shadows import project_light_tile
from ninesight_calibration.camera import Camera

LUMA = np.array([[0.299, 0.587, 0.114]], np.float32)
BLUR_STEP_S, MAX_BLUR_STEPS = 0.004, 8


@dataclass(frozen=True)
class SceneState:
    """The moving shapes at `time_s`, with the velocity of each point."""

    time_s: float
    limbs: Shapes
    limb_velocity_mm_s: Floats
    blades: Shapes
    blade_velocity_mm_s: Floats
    light_tile: Floats | None  # the shadows on the room and the people


class Sensor:
    """Holds a camera's background and response, which all takes in the same room share."""

    def __init__(self, camera: Camera, room: Room, colour: bool) -> None:
        self.camera, self._lens = camera, pack_lens_parameters(camera)
        self._channel_weights = np.eye(3, dtype=np.float32) if colour else LUMA
        self._rays = rays = camera.unproject_pixels(camera.make_pixel_grid()).astype(np.float32)
        room_image, self._room_depth_mm = draw_room(camera, rays, room)
        self._room_planes: Floats = np.ascontiguousarray(cv2.split(cv2.transform(room_image, self._channel_weights)))
        tangent2 = np.einsum("yxk,yxk->yx", rays, rays) - 1
        self.response = (camera.gain * (1 + camera.vignetting * tangent2)).ravel()

    def draw_scene(
        self, state: SceneState, time_s: float, readout_s: float = 0.0, write_depth: bool = False
    ) -> tuple[Floats, Floats]:
        """(channels, height, width) irradiance and depth, near `state.time_s`. `write_depth` adds the blades' depth."""
        limbs, blades = state.limbs, state.blades
        timing = time_s - state.time_s, readout_s / self.camera.resolution[1]
        ends = project_points(limbs.points_mm, state.limb_velocity_mm_s, self._lens, *timing)
        points = project_points(blades.points_mm, state.blade_velocity_mm_s, self._lens, *timing)
        planes = self._room_planes.copy()
        for plane, weights in zip(planes, self._channel_weights, strict=True):
            depth_mm = self._room_depth_mm.copy()
            draw_limbs(plane, depth_mm, ends, limbs.colour @ weights, limbs.style, self.camera.focal_px[0])
            if state.light_tile is not None:
                plane *= project_light_tile(state.light_tile, self.camera, self._rays, depth_mm)
            draw_blades(plane, depth_mm, points, blades.colour @ weights, blades.style, write_depth)
        return planes, depth_mm

    def integrate_exposure(self, state: SceneState, time_s: float, exposure_s: float, readout_s: float) -> Floats:
        """The mean irradiance over an exposure centred on `time_s`."""
        step_count = min(int(exposure_s / BLUR_STEP_S) + 1, MAX_BLUR_STEPS)
        times_s = [time_s + exposure_s * ((step + 0.5) / step_count - 0.5) for step in range(step_count)]
        planes = [self.draw_scene(state, capture_s, readout_s)[0] for capture_s in times_s]
        return planes[0] if step_count == 1 else np.mean(planes, axis=0)


@lru_cache(maxsize=2)
def create_sensors(cameras: tuple[Camera, ...], room: Room, colour: bool) -> list[Sensor]:
    return [Sensor(camera, room, colour) for camera in cameras]
