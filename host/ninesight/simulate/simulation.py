"""Renders a scene with a rig, and provides the ground truth."""

from collections.abc import Iterator
from dataclasses import replace

import cv2
import numpy as np
from numpy.typing import NDArray

from ninesight.common.frames import FrameSet
from ninesight.simulate.kinect import simulate_depth_frame
from ninesight.simulate.occluders import Occluder, OccluderGeometry
from ninesight.simulate.outdoor_effects import OutdoorEffects
from ninesight.simulate.person import create_people
from ninesight.simulate.raster import Floats, Shapes, expose_image
from ninesight.simulate.scene import Scene
from ninesight.simulate.sensor import SceneState, Sensor, create_sensors
from ninesight_calibration.errors import InputError
from ninesight_calibration.rig import DEPTH_CAMERA, Rig

VELOCITY_STEP_S = 0.004
MAX_EXTRAPOLATION_S = 0.005  # within this interval, cameras extrapolate one shared scene state
NOISE_OFFSET_COUNT = 1 << 16  # new samples would cost more than rendering, so frames slice one noise pool
NO_LIMBS = Shapes(*(np.zeros(shape, np.float32) for shape in ((0, 2, 3), (0, 3), (0, 5))))
NO_BLADES = Shapes(*(np.zeros(shape, np.float32) for shape in ((0, 3, 3), (0, 3), (0, 2))))


class Simulation:
    """A lazy sequence of frame sets. They include depth if `rig.depth` is set.

    `events` lists the movements of every person, sorted by `start_s`.
    """

    def __init__(self, scene: Scene, rig: Rig) -> None:
        for name in {name for name, _, _ in scene.dropouts} - {*rig.names, DEPTH_CAMERA}:
            raise InputError(f"dropouts: the rig has no camera '{name}'. Choose from {', '.join(rig.names)}.")
        self.scene, self.rig = scene, rig
        self.outdoor_effects = OutdoorEffects(scene.outdoor, rig, scene.seed)
        self._people = create_people(scene)
        events = [event for person in self._people for event in person.annotations]
        events.sort(key=lambda event: event.start_s)
        self.duration_s = scene.duration_s or max((event.end_s for event in events), default=1.0) + scene.margin_s
        self.events = [event for event in events if event.end_s <= self.duration_s]
        self._occluder = None
        if scene.occluder and scene.cover:
            geometry = OccluderGeometry(scene.occluder_mm, scene.occluder_width_mm)
            self._occluder = Occluder(scene.occluder, scene.cover, scene.wind, rig, scene.seed, geometry)
        self._sensors = create_sensors((*rig.cameras, *filter(None, [rig.depth])), scene.room_layout, scene.colour)
        self._limb_colour = np.concatenate([NO_LIMBS.colour, *(person.body.colour for person in self._people)])
        self._limb_style = np.concatenate([NO_LIMBS.style, *(person.body.style for person in self._people)])

        rng, count = np.random.default_rng([6, scene.seed]), len(rig.cameras)
        non_reference_mask = np.arange(count) != rig.reference  # the reference camera defines the stream's clock
        self._clock_error_s = non_reference_mask * rng.normal(0, scene.clock_error_s, count)
        self._phase = scene.free_running * non_reference_mask * rng.uniform(-0.5, 0.5, count)
        self._drift = scene.free_running * non_reference_mask * rng.uniform(-1e-4, 1e-4, count)
        self._depth_phase = rng.uniform(-0.5, 0.5)
        pixel_count = max(len(sensor.response) for sensor in self._sensors)
        self._noise_pool = rng.standard_normal(pixel_count + NOISE_OFFSET_COUNT, np.float32)
        self._cached_kinect_frame: tuple[int, NDArray[np.uint16], NDArray[np.uint8] | None] | None = None

    def __len__(self) -> int:
        return max(round(self.duration_s * self.scene.fps), 1)

    def __iter__(self) -> Iterator[FrameSet]:
        return (self[frame] for frame in range(len(self)))

    def __getitem__(self, frame: int) -> FrameSet:
        frame, scene = range(len(self))[frame], self.scene
        time_s, rng = frame / scene.fps, self._create_rng(0, frame)
        state = self._compute_state(time_s)
        views: list[NDArray | None] = []
        capture_times_s = self.exposure_times_s(frame)
        for sensor, capture_s in zip(self._sensors, capture_times_s, strict=False):
            if rng.random() < scene.frame_loss or self._is_in_dropout(sensor.camera.name, time_s):
                views.append(None)
                continue
            camera_state = state if abs(capture_s - time_s) < MAX_EXTRAPOLATION_S else self._compute_state(capture_s)
            planes = sensor.integrate_exposure(camera_state, capture_s, scene.exposure_s, scene.rolling_shutter_s)
            views.append(self._expose_planes(sensor, planes, capture_s, scene.noise, rng))
        has_depth = self.rig.depth is not None and not self._is_in_dropout(DEPTH_CAMERA, time_s)
        frame_set = FrameSet(round(time_s * 1e9), views, *(self._render_kinect_frame(time_s) if has_depth else ()))
        return self.outdoor_effects.apply_conditions(
            frame_set, has_shadows=True, capture_times_s=capture_times_s if scene.free_running else None
        )

    def exposure_times_s(self, frame: int) -> list[float]:
        """The true exposure time of each camera, for the frame set at index `frame`."""
        phase = (self._phase + self._drift * frame + 0.5) % 1 - 0.5
        return list(map(float, (frame + phase) / self.scene.fps + self._clock_error_s))

    def clear_view(self, time_s: float) -> NDArray[np.uint8]:
        """The reference view without the occluder and noise. Of the outdoor conditions, it shows only shadows."""
        sensor, scene = self._sensors[self.rig.reference], self.scene
        state = replace(self._compute_state(time_s), blades=NO_BLADES, blade_velocity_mm_s=NO_BLADES.points_mm)
        planes = sensor.integrate_exposure(state, time_s, scene.exposure_s, scene.rolling_shutter_s)
        return self._expose_planes(sensor, planes, time_s, 0.0, self._create_rng(0, 0))

    def true_depth_mm(self, time_s: float) -> Floats:
        """The depth of each pixel of the reference view, including the occluder."""
        return self._sensors[self.rig.reference].draw_scene(self._compute_state(time_s), time_s, write_depth=True)[1]

    def hand_mm(self, time_s: float) -> Floats:
        """The (x, y, depth) of the subject's gesturing hand, in the rig frame."""
        if self.scene.subject is None:
            raise InputError("hand_mm: scene.subject is None, so there is no hand. Set a subject.")
        return self._people[0].compute_hand_mm(time_s)

    def _create_rng(self, stream: int, frame: int) -> np.random.Generator:
        return np.random.default_rng([7, self.scene.seed, self.scene.subject or 0, stream, frame])

    def _is_in_dropout(self, camera: str, time_s: float) -> bool:
        return any(name == camera and start_s <= time_s < end_s for name, start_s, end_s in self.scene.dropouts)

    def _compute_state(self, time_s: float) -> SceneState:
        times_s = time_s, time_s + VELOCITY_STEP_S
        limbs_mm, next_limbs_mm = (
            np.concatenate([NO_LIMBS.points_mm, *(person.compute_limbs(t) for person in self._people)]) for t in times_s
        )
        order = np.argsort(-limbs_mm[:, 0, 2] - limbs_mm[:, 1, 2])
        limbs = Shapes(limbs_mm[order], self._limb_colour[order], self._limb_style[order])
        blades, next_blades = (self._occluder.compute_shapes(t) if self._occluder else NO_BLADES for t in times_s)
        blade_velocity_mm_s = (next_blades.points_mm - blades.points_mm) / VELOCITY_STEP_S
        limb_velocity_mm_s = (next_limbs_mm - limbs_mm)[order] / VELOCITY_STEP_S
        light_tile = self.outdoor_effects.compute_light_tile(time_s)
        return SceneState(time_s, limbs, limb_velocity_mm_s, blades, blade_velocity_mm_s, light_tile)

    def _sample_noise(self, count: int, rng: np.random.Generator) -> Floats:
        return self._noise_pool[rng.integers(NOISE_OFFSET_COUNT) :][:count]

    def _expose_planes(
        self, sensor: Sensor, planes: Floats, time_s: float, noise: float, rng: np.random.Generator
    ) -> NDArray:
        scene = self.scene
        light = max((switch for switch in scene.switches if switch[0] <= time_s), default=(0, scene.light))[1]
        levels = [
            expose_image(plane.ravel(), sensor.response, self._sample_noise(plane.size, rng), light, scene.gain, noise)
            for plane in planes
        ]
        channels = [level.reshape(planes.shape[1:]) for level in levels]
        return cv2.merge(channels) if scene.colour else channels[0]

    def _render_kinect_frame(self, time_s: float) -> tuple[NDArray[np.uint16], NDArray[np.uint8] | None]:
        """The depth and colour images nearest to `time_s`, at `scene.depth_fps`."""
        scene, sensor = self.scene, self._sensors[-1]
        frame = max(round(time_s * scene.depth_fps - self._depth_phase), 0)
        if self._cached_kinect_frame is None or self._cached_kinect_frame[0] != frame:
            capture_s, rng = (frame + self._depth_phase) / scene.depth_fps, self._create_rng(1, frame)
            planes, true_mm = sensor.draw_scene(self._compute_state(capture_s), capture_s, write_depth=True)
            unit_noise = self._sample_noise(true_mm.size, rng).reshape(true_mm.shape)
            depth_mm = simulate_depth_frame(true_mm, sensor.camera.focal_px[0], unit_noise, rng)
            colour = self._expose_planes(sensor, planes, capture_s, scene.noise, rng) if scene.colour else None
            self._cached_kinect_frame = frame, depth_mm, colour
        return self._cached_kinect_frame[1:]
