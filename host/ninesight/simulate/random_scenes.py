"""Domain randomisation: about a second of a random rig before random people, backgrounds, light and occluders."""

from dataclasses import dataclass

import cv2
import numpy as np
from numpy.typing import NDArray

from ninesight.focus.arrays import Float32Array
from ninesight.simulate.capsules import draw_capsules
from ninesight.simulate.figure import Figure, sample_figure
from ninesight.simulate.layers import (
    Layer,
    composite_layer,
    sample_clutter,
    sample_foliage,
    sample_lattice,
    sample_shadows,
    sample_wall,
)
from ninesight.simulate.random_poses import sample_joints
from ninesight.simulate.skeleton import Array, Joint
from ninesight_calibration.rig import Rig

_GRIDS = {(3, 3): 0.72, (1, 1): 0.12, (2, 2): 0.05, (2, 3): 0.04, (1, 3): 0.02, (1, 5): 0.02, (4, 4): 0.03}
_MARGIN_PX = 44  # of a layer around the view, for parallax and sway
_VELOCITY_STEP_S = 0.01


@dataclass(frozen=True)
class RandomPerson:
    joints_mm: Array  # (frames, 17, 3) in the rig frame
    body_scale: float  # height over 1750 mm
    figure: Figure  # at each frame's time, and then `_VELOCITY_STEP_S` later


def sample_rig(rng: np.random.Generator) -> Rig:
    """An exact grid at the resolution that recognition uses, with a lens to suit its working distance."""
    rows, cols = list(_GRIDS)[rng.choice(len(_GRIDS), p=list(_GRIDS.values()))]
    zoom = 1.0 if rng.random() < 0.7 else rng.uniform(0.85, 3.2)
    pitch_mm = rng.uniform(65, 95) if rng.random() < 0.7 else rng.uniform(45, 130)
    is_long_range = zoom > 1.5 and rng.random() < 0.5
    if is_long_range:
        pitch_mm = rng.uniform(110, 220) * 2 / max(rows - 1, cols - 1, 2)
    width = int(rng.choice([160, 160, 160, 192]))
    reach = rng.uniform(1, 1.7) if rng.random() < 0.12 else 1.0  # beyond what the lens resolves well
    return Rig(
        rows=rows,
        cols=cols,
        pitch_mm=(pitch_mm, pitch_mm),
        focal_length_mm=6 * zoom * rng.uniform(0.85, 1.12) * 160 / width,
        sensor_mm=(4.8, 3.6),
        resolution=(width, width * 3 // 4),
        working_distance_mm=(1350 * zoom * (1 + is_long_range * rng.uniform(0, 0.5)), 3200 * zoom * reach),
    )


def sample_neck_offset(rng: np.random.Generator) -> Array:
    """x, y from the view's centre, as fractions of its width and height."""
    return rng.normal((0, -0.08), (0.2, 0.12)).clip((-0.52, -0.45), (0.52, 0.3))


class RandomScene:
    """`render_views` gives the rectified grey views of each frame, and `people` the truth."""

    def __init__(self, rng: np.random.Generator, frame_count: int) -> None:
        self._rng, self.rig = rng, sample_rig(rng)
        self.times_s = np.arange(frame_count) / rng.choice([12.5, 15, 15, 15, 20])
        self._focal_px, self._centre_px = self.rig.ideal.focal_px[0], np.array(self.rig.ideal.centre_px)
        self._shape, camera_count = self.rig.resolution[::-1], len(self.rig.cameras)
        person_count = rng.choice(4, p=[0.06, 0.52, 0.33, 0.09])
        self.people = sorted((self._sample_person() for _ in range(person_count)), key=lambda it: -_get_depth_mm(it))
        # A person on a screen or a poster has no relief.
        self._flat_mm = _get_depth_mm(self.people[0]) if person_count == 1 and rng.random() < 0.15 else None
        self._layers = [*self._sample_surroundings(), *self._sample_occluders()]
        self._sway = rng.uniform((1.5, 0), (7, 7), (len(self._layers), 2, 2))  # rate in rad/s and phase, in x and y

        self.present = rng.random(camera_count) > (0.25 if rng.random() < 0.1 else 0)
        self.present[rng.integers(camera_count)] = True
        self._gains = np.exp(rng.normal(0, 0.05, camera_count)) * np.exp(rng.normal(-0.05, 0.2))
        self._mount_errors_px = rng.normal(0, rng.choice([0.03, 0.08, 0.15, 0.3]), (camera_count, 2))
        self._clock_errors_s = rng.uniform(-1, 1, camera_count) * (0.016 if rng.random() < 0.15 else 0)
        self._shake_px = rng.normal(0, rng.uniform(0, 0.5), (frame_count, 2)) * (rng.random() < 0.2)
        self._exposure_s = rng.uniform(0.01, 0.035) * (rng.random() < 0.3)
        self._blur_px = rng.uniform(0.35, 0.9) * (rng.random() < 0.4)
        self._jpeg_quality = int(rng.integers(50, 95)) if rng.random() < 0.15 else None
        self._particle_count = int(rng.uniform(5, 90)) * (rng.random() < 0.07)  # of rain or snow, in each view
        self._streak_px = rng.normal((0, 1), 0.3) * rng.uniform(0, 12)
        noise_level = np.exp(rng.uniform(-0.9, 1.0 if rng.random() < 0.85 else 1.9))
        self._noise = rng.standard_normal(3 * self._shape[0] * self._shape[1], np.float32) * np.float32(noise_level)

    def render_views(self, frame: int) -> NDArray[np.uint8]:
        """(cameras, height, width), black for a camera that is not `present`."""
        views = np.zeros((len(self.present), *self._shape), np.uint8)
        angles_rad = self._sway[..., 0] * self.times_s[frame] + self._sway[..., 1]
        sways_px = np.sin(angles_rad) * (1, 0.4) * np.array([[layer.sway_px] for layer in self._layers])
        layers = [(layer.depth_mm, layer, sway_px) for layer, sway_px in zip(self._layers, sways_px, strict=True)]
        people = [(_get_depth_mm(person) - 300, person, sways_px[0]) for person in self.people]
        elements: list[tuple[float, Layer | RandomPerson, Array]] = [*layers, *people]
        elements.sort(key=lambda element: -element[0])
        for camera, offset_mm in enumerate(self.rig.offsets_mm):
            if not self.present[camera]:
                continue
            image = np.zeros(self._shape, np.float32)
            parallax_px_mm, error_px = offset_mm * self._focal_px, self._mount_errors_px[camera] + self._shake_px[frame]
            for depth_mm, element, sway_px in elements:
                if isinstance(element, RandomPerson):
                    self._draw_person(image, element.figure, frame, camera, parallax_px_mm, error_px)
                else:
                    shift_px = parallax_px_mm / min(depth_mm, self._flat_mm or np.inf) - error_px + sway_px
                    composite_layer(image, element.planes, _MARGIN_PX + shift_px[0], _MARGIN_PX + shift_px[1])
            if self._particle_count:
                self._draw_precipitation(image)
            views[camera] = self._read_out(image, self._gains[camera])
        return views

    def _sample_person(self) -> RandomPerson:
        rng, (near_mm, far_mm) = self._rng, self.rig.working_distance_mm
        depth_mm = rng.uniform(1.35 * near_mm, far_mm) if rng.random() < 0.8 else rng.uniform(near_mm, 1.3 * far_mm)
        body_scale = rng.uniform(0.88, 1.1) if rng.random() < 0.8 else rng.uniform(0.62, 1.2)
        neck_px = sample_neck_offset(rng) * self.rig.resolution
        times_s = np.concatenate([self.times_s, self.times_s + _VELOCITY_STEP_S])
        joints_mm = body_scale * sample_joints(rng, times_s) + np.append(neck_px / self._focal_px, 1) * depth_mm
        joints_mm[..., 2] = joints_mm[..., 2].clip(400)
        return RandomPerson(joints_mm[: len(self.times_s)], body_scale, sample_figure(rng, joints_mm, body_scale))

    def _sample_surroundings(self) -> list[Layer]:
        rng, (near_mm, far_mm) = self._rng, self.rig.working_distance_mm
        shape = self._shape[0] + 2 * _MARGIN_PX, self._shape[1] + 2 * _MARGIN_PX
        depths_mm = [_get_depth_mm(person) for person in self.people] or [rng.uniform(near_mm, far_mm)]
        wall_mm = (depths_mm[0] + 300) / rng.uniform(0.15, 1)
        layers = [Layer(wall_mm, sample_wall(rng, shape, rng.uniform(10, 25)))]
        if rng.random() < 0.3:
            clutter = sample_clutter(rng, shape, int(rng.integers(3, 25)), depths_mm[0] / self._focal_px)
            layers.append(Layer(rng.uniform(depths_mm[0], wall_mm), clutter))
        if rng.random() < 0.1:  # a bush in the working distance
            bush = sample_foliage(rng, shape, rng.uniform(0.03, 0.3), rng.uniform(3, 10))
            layers.append(Layer(rng.uniform(depths_mm[-1] - 400, wall_mm), bush, rng.uniform(0, 5)))
        if self.people and rng.random() < 0.1:  # a gate or a counter that hides the legs
            planes, depth_mm = sample_wall(rng, shape, 12), depths_mm[-1] - 450
            edge_mm = self.people[-1].joints_mm[0, Joint.NECK, 1] + rng.uniform(330, 750)
            planes[:, : max(int(shape[0] / 2 + edge_mm * self._focal_px / depths_mm[-1]), 0)] = 0
            layers.append(Layer(depth_mm, planes))
        for shadow_mm, probability in ((wall_mm - 1, 0.15), (depths_mm[-1] - 310, 0.22)):
            if rng.random() < probability:
                layers.append(Layer(shadow_mm, sample_shadows(rng, shape), rng.uniform(0, 9)))
        return layers

    def _sample_occluders(self) -> list[Layer]:
        rng, near_mm, camera_count = self._rng, self.rig.working_distance_mm[0], len(self.rig.cameras)
        if rng.random() < (0.7 if camera_count == 1 else 0.17):
            return []
        shape = self._shape[0] + 2 * _MARGIN_PX, self._shape[1] + 2 * _MARGIN_PX
        cover = rng.triangular(0.05, 0.6, 0.8) * min(0.15 + camera_count / 10, 1)
        sway_px = rng.choice([0, 0.4, 0.8, 1.5, 3]) * rng.uniform(0.6, 1.4)
        # A distant range leaves room for an occluder far in front of it, whose elements then appear larger.
        nearness = rng.uniform(0.4, 1) if near_mm > 2000 else 1.0
        min_depth_mm = self._focal_px * abs(self.rig.offsets_mm).max() / (_MARGIN_PX - 4)
        if rng.random() < 0.12:
            lattice = sample_lattice(rng, shape, 0.85 * cover, rng.uniform(4, 22) / nearness)
            return [Layer(max(near_mm * nearness * rng.uniform(0.5, 0.92), min_depth_mm), lattice, sway_px / 4)]
        layer_count, leaf_px = rng.choice([1, 2, 2, 3, 4]), np.exp(rng.uniform(np.log(2), np.log(11))) / nearness
        layers = []
        for depth_mm in np.maximum(near_mm * nearness * rng.uniform(0.48, 0.96, layer_count), min_depth_mm):
            planes = sample_foliage(rng, shape, 1 - (1 - cover) ** (1 / layer_count), leaf_px)
            planes *= np.float32(min(rng.uniform(0.8, 1.5), 1))  # translucent leaves
            layers.append(Layer(depth_mm, planes, sway_px))
        return layers

    def _draw_person(
        self, image: Float32Array, figure: Figure, frame: int, camera: int, parallax_px_mm: Array, error_px: Array
    ) -> None:
        ends_mm, later_mm = figure.ends_mm[frame], figure.ends_mm[frame + len(self.times_s)]
        order = np.argsort(-ends_mm[:, 0, 2] - ends_mm[:, 1, 2])
        ends_mm, step_mm, styles = ends_mm[order], (later_mm - ends_mm)[order], figure.styles[frame, order]
        exposures = []
        for delay_s in self._exposure_s * np.array([-1 / 3, 0, 1 / 3]) if self._exposure_s else (0,):
            ends = ends_mm + step_mm * np.float32((delay_s + self._clock_errors_s[camera]) / _VELOCITY_STEP_S)
            depths_mm = ends[..., 2:].clip(200)
            shifts_px = self._centre_px + error_px - parallax_px_mm / (self._flat_mm or depths_mm)
            ends[..., :2] = ends[..., :2] * self._focal_px / depths_mm + shifts_px
            exposures.append(image.copy())
            depth_buffer = np.full(self._shape, np.inf, np.float32)
            draw_capsules(exposures[-1], depth_buffer, ends, styles, figure.textures, figure.shading, self._focal_px)
        image[:] = sum(exposures[1:], exposures[0]) / len(exposures)

    def _draw_precipitation(self, image: Float32Array) -> None:
        """Particles near the lenses, so that no two cameras or frames show the same ones."""
        starts_px = self._rng.uniform(0, self.rig.resolution, (self._particle_count, 1, 2))
        streaks_px = (starts_px + np.outer((0, 1), self._streak_px)).astype(np.int32)
        opacity = np.zeros(self._shape, np.uint8)
        cv2.polylines(opacity, list(streaks_px), False, 110, 1, cv2.LINE_AA)
        image += opacity / np.float32(255) * (230 - image)

    def _read_out(self, image: Float32Array, gain: float) -> NDArray:
        blurred = cv2.GaussianBlur(image, (3, 3), self._blur_px) if self._blur_px else image
        noise = self._noise[self._rng.integers(2 * image.size) :][: image.size].reshape(image.shape)
        view = cv2.addWeighted(blurred, gain, noise, 1, 0, dtype=cv2.CV_8U)
        if self._jpeg_quality is None:
            return view
        encoded = cv2.imencode(".jpg", view, [cv2.IMWRITE_JPEG_QUALITY, self._jpeg_quality])[1]
        return np.asarray(cv2.imdecode(encoded, cv2.IMREAD_GRAYSCALE))


def _get_depth_mm(person: RandomPerson) -> float:
    return float(person.joints_mm[len(person.joints_mm) // 2, Joint.NECK, 2])
