"""First-person video of a pointing hand that draws a stroke, filmed by a hand-held camera.

Lengths are fractions of the image's geometric mean side, with the origin at its centre and y down.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import cv2
import numpy as np
from numpy.typing import NDArray
from scipy.ndimage import gaussian_filter1d

from ninesight.focus.arrays import Float32Array, UInt8Array
from ninesight_calibration.camera import Size

# Vertices as x + iy, within a square of side 2.
STROKES: dict[str, Sequence[complex]] = {
    "up": (1j, -1j),
    "down": (-1j, 1j),
    "left": (1, -1),
    "right": (-1, 1),
    "circle": tuple(-1j * np.exp(1j * np.linspace(0, 2 * np.pi, 25))),
    "rectangle": (-1 - 0.7j, 1 - 0.7j, 1 + 0.7j, -1 + 0.7j, -1 - 0.7j),
    "check": (-0.9 + 0.1j, -0.4 + 0.8j, 1 - 0.8j),
    "caret": (-0.8 + 0.8j, -0.8j, 0.8 + 0.8j),
    "cross": (-0.8 - 0.8j, 0.8 + 0.8j, 0.8 - 0.8j, -0.8 + 0.8j),
    "star": tuple(-1j * np.exp(0.8j * np.pi * np.arange(-1, 5))),
}
_PATH_RATE_HZ = 120
_SPRITE_SIDE_PX = 192
_MAX_CORNER_COUNT = 8  # a stroke with more vertices is a curve, drawn without slowing at each


@dataclass(frozen=True)
class AirWritingScene:
    vertices: Sequence[complex]
    seed: int = 0
    size: Size = (256, 192)
    fps: float = 30.0
    enters: bool = False  # the hand enters the view before the stroke, and leaves it afterwards
    camera_motion: float = 1.0  # 0 is a tripod, 1 a hand that tries to be still, and 3 a person who walks


def render_air_writing(scene: AirWritingScene, photograph: UInt8Array) -> Iterator[UInt8Array]:
    """Grey frames, with a random crop of the grey `photograph` as the background."""
    rng, unit_px = np.random.default_rng(scene.seed), float(np.sqrt(np.prod(scene.size)))
    centre_px, tip_path = complex(*scene.size) / 2, _sample_tip_path(scene, rng)
    sample_count = len(tip_path)
    drift, tremor, sway = (_sample_noise(rng, sample_count, sigma_s) for sigma_s in (0.7, 0.06, 0.3))
    pan = scene.camera_motion * (0.05 * drift + 0.003 * tremor + 0.015 * sway)
    tip_path = tip_path + pan * rng.uniform(0, 1)  # the hand shares part of the body's motion with the camera
    pan += min(scene.camera_motion, 1) * rng.uniform(0, 0.2) * gaussian_filter1d(tip_path - tip_path[0], 20)
    zoom_and_roll = np.exp(0.02 * scene.camera_motion * _sample_noise(rng, sample_count, 0.5))
    gains = np.exp(0.08 * _sample_noise(rng, sample_count, 0.5).real)
    background, hand = _Background(photograph, scene.size, rng), _Hand(rng)
    exposure_count, noise_level = rng.integers(1, 4), rng.uniform(1, 4)
    for index in np.arange(0, sample_count - 3, _PATH_RATE_HZ / scene.fps).astype(int):
        image = np.zeros(scene.size[::-1], np.float32)
        for k in range(index, index + exposure_count):  # motion blur
            exposure = background.render_view(pan[k] * unit_px, zoom_and_roll[k])
            hand.draw_hand(exposure, centre_px, unit_px, tip_path[k] - pan[k])
            image += exposure * float(gains[k] / exposure_count)
        yield (image + noise_level * rng.standard_normal(image.shape, np.float32)).clip(0, 255).astype(np.uint8)


def _sample_noise(rng: np.random.Generator, count: int, sigma_s: float) -> NDArray[np.complex128]:
    """Smooth noise with a standard deviation of 1 on each axis."""
    sigma, margin = sigma_s * _PATH_RATE_HZ, round(3 * sigma_s * _PATH_RATE_HZ)
    noise = gaussian_filter1d(rng.normal(size=(2, count + 2 * margin)), sigma)[:, margin:-margin]
    return np.array([1, 1j]) @ noise * np.sqrt(2 * np.sqrt(np.pi) * sigma)


def _sample_tip_path(scene: AirWritingScene, rng: np.random.Generator) -> NDArray[np.complex128]:
    vertices = np.array(scene.vertices, complex)
    is_curve = len(vertices) > _MAX_CORNER_COUNT
    vertices += rng.normal(0, 0.02 if is_curve else 0.12, (len(vertices), 2)) @ [1, 1j]
    vertices = vertices * np.exp(1j * rng.normal(0, 0.12)) + vertices.conj() * complex(*rng.normal(0, 0.1, 2))
    vertices = vertices * rng.uniform(0.13, 0.3) + complex(rng.normal(0, 0.07), rng.normal(-0.07, 0.04))
    strokes = [vertices] if is_curve else [vertices[k : k + 2] for k in range(len(vertices) - 1)]
    base_s = rng.uniform(0.3, 0.7)
    durations_s = [
        base_s * (4 if is_curve else 2 if len(strokes) == 1 else 1) * rng.uniform(0.8, 1.25) for _ in strokes
    ]
    pauses_s = rng.uniform(0, 0.5, 2) * (rng.random(2) < 0.7)
    strokes = [vertices[[0, 0]], *strokes, vertices[[-1, -1]]]
    durations_s = [pauses_s[0], *durations_s, pauses_s[1]]
    if scene.enters:
        start, end = rng.normal(0.15, 0.15, 2) + 0.7j
        strokes = [np.array([start, vertices[0]]), *strokes, np.array([vertices[-1], end])]
        durations_s = [rng.uniform(0.35, 0.8), *durations_s, rng.uniform(0.3, 0.6)]
    parts = []
    for stroke, duration_s in zip(strokes, durations_s, strict=True):
        phase = np.linspace(0, 1, round(duration_s * _PATH_RATE_HZ))
        progress = phase - 0.8 * np.sin(2 * np.pi * phase) / (2 * np.pi)
        parts.append(np.interp(progress, np.linspace(0, 1, len(stroke)), stroke))
    path = gaussian_filter1d(np.concatenate(parts), rng.uniform(2, 9), mode="nearest")
    return path + 0.006 * _sample_noise(rng, len(path), 0.15)


def _warp_sprite(
    sprite: NDArray, factor: complex, offset_px: complex, shape: Sequence[int], border: int = 0
) -> NDArray:
    """Apply the similarity z * factor + offset_px."""
    matrix = np.array([[factor.real, -factor.imag, offset_px.real], [factor.imag, factor.real, offset_px.imag]])
    return cv2.warpAffine(sprite, matrix, (shape[1], shape[0]), borderMode=border)


class _Background:
    """The photograph on two depth planes, which gives parallax."""

    def __init__(self, photograph: UInt8Array, size: Size, rng: np.random.Generator) -> None:
        scale = max(np.divide(size, photograph.shape[::-1])) * rng.uniform(1.3, 2.2)
        self._image = cv2.resize(photograph, None, None, scale, scale, cv2.INTER_AREA).astype(np.float32)
        self._shape, self._centre_px = size[::-1], complex(*size) / 2
        self._origin_px = complex(*np.subtract(self._image.shape[::-1], size) * rng.uniform(0.3, 0.7, 2))
        self._near_mask = (cv2.resize(rng.normal(-0.5, 1, (3, 3)), size, interpolation=cv2.INTER_CUBIC) > 0).view("u1")
        self._near_ratio = rng.uniform(1, 1.5)

    def render_view(self, pan_px: complex, factor: complex) -> NDArray:
        offset_px = self._centre_px - (self._centre_px + self._origin_px) * factor
        far, near = (
            _warp_sprite(self._image, factor, offset_px - ratio * pan_px, self._shape, cv2.BORDER_REFLECT)
            for ratio in (1, self._near_ratio)
        )
        return cv2.copyTo(near, _warp_sprite(self._near_mask, 1, -self._near_ratio * pan_px, self._shape), far)


class _Hand:
    """A forearm, a fist and an index finger: shaded sprites of little texture, jointed at the wrist and the knuckle."""

    def __init__(self, rng: np.random.Generator) -> None:
        self._length = rng.uniform(0.3, 0.8)  # from the wrist to the fingertip
        self._elbow = complex(rng.uniform(0.1, 0.7), rng.uniform(1.1, 1.6))
        self._wrist_flexion, self._finger_flexion = rng.uniform(0, 1.2), rng.uniform(0, 0.8)  # radians per unit of x
        self._shadow_depth = rng.uniform(0, 0.3) * (rng.random() < 0.3)
        skin, light = rng.uniform(60, 190), rng.normal(0, 0.5, 2)
        sleeve = rng.uniform(20, 220) if rng.random() < 0.4 else skin
        # Capsules as (start, end, radius), in hand lengths from the distal joint, which is at 0.
        fist = [(0.1 + 0.1j, 0.1 + 0.45j, 0.17), (-0.14 + 0.16j, -0.05 + 0.45j, 0.06)]
        fist += [(x + 0.3j * x - 0.08j, x + 0.15j, 0.05) for x in (0.09, 0.18, 0.26)]
        self._forearm = _draw_capsules([(0.1 + 0j, 0.1 + 0.7j, 0.14), (0.1 + 0.7j, 0.1 + 3j, 0.17)], sleeve, light, rng)
        self._fist = _draw_capsules(fist, skin, light, rng)
        self._finger = _draw_capsules([(0.04j, 0.5j, 0.045)], skin, light, rng)

    def draw_hand(self, image: Float32Array, centre_px: complex, unit_px: float, tip: complex) -> None:
        reach = self._elbow - tip
        length, arm_rotation = self._length * (1.4 / abs(reach)) ** 0.5, reach / abs(reach) / 1j
        fist_rotation = arm_rotation * np.exp(1j * self._wrist_flexion * tip.real)
        finger_rotation = fist_rotation * np.exp(1j * self._finger_flexion * tip.real)
        knuckle = tip + 0.45j * length * finger_rotation
        wrist = knuckle + 0.5j * length * fist_rotation
        for sprite, joint, rotation in (
            (self._forearm, wrist, arm_rotation),
            (self._finger, tip, finger_rotation),
            (self._fist, knuckle, fist_rotation),
        ):
            factor = rotation * length * unit_px / (_SPRITE_SIDE_PX / 2)
            offset_px = centre_px + joint * unit_px - factor * _SPRITE_SIDE_PX / 4 * (1 + 1j)
            colour, alpha = (_warp_sprite(plane, factor, offset_px, image.shape) for plane in sprite)
            if self._shadow_depth:
                image *= 1 - self._shadow_depth * cv2.blur(_warp_sprite(alpha, 1, -0.1 * unit_px, image.shape), (9, 9))
            image += alpha * (colour * float(1 + 0.25 * rotation.imag) - image)


def _draw_capsules(
    capsules: Sequence[tuple[complex, complex, float]], albedo: float, light: NDArray, rng: np.random.Generator
) -> tuple[NDArray, NDArray]:
    """The shaded image and the alpha of a sprite whose origin is a quarter of a side from its top left corner."""
    y, x = (np.mgrid[: 2 * _SPRITE_SIDE_PX, : _SPRITE_SIDE_PX // 2] - _SPRITE_SIDE_PX / 4) / (_SPRITE_SIDE_PX / 2)
    height, positions = np.zeros(x.shape), x + 1j * y
    for start, end, radius in capsules:
        nearest = start + (end - start) * ((positions - start) / (end - start)).real.clip(0, 1)
        height = np.maximum(height, np.sqrt(np.maximum(radius**2 - abs(positions - nearest) ** 2, 0)))
    slopes = np.array(np.gradient(cv2.blur(height, (3, 3)), 2 / _SPRITE_SIDE_PX))
    shading = 0.55 + 0.45 * ((1 + np.tensordot(light, slopes, 1)) / np.sqrt(1 + (slopes**2).sum(axis=0))).clip(0)
    texture = 1 + 0.15 * cv2.GaussianBlur(rng.normal(size=x.shape), (0, 0), 2)
    return (albedo * shading * texture).astype(np.float32), cv2.blur((height > 0).astype(np.float32), (3, 3))
