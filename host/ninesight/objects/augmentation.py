"""Synthetic training images for the patch network: warped objects, occluders, and objects of no class.

Images are (SIDE_PX, SIDE_PX, channels) float32, from 0 to 255.
"""

import cv2
import numpy as np
from numpy.typing import NDArray

from ninesight.objects.images import SIDE_PX, Images

_CENTRE_PX = (SIDE_PX - 1) / 2
_Y_PX, _X_PX = np.indices((SIDE_PX, SIDE_PX), np.float32) - np.float32(_CENTRE_PX)
# Near the zenith, a change of azimuth is an in-plane rotation, so a fraction of the warps rotates much further.
_ROTATION_RAD, _LARGE_ROTATION_RAD, _LARGE_ROTATION_FRACTION = np.radians(20), np.radians(90), 0.15
_MAX_LOG_SCALE, _MAX_LOG_STRETCH = 0.14, 0.125  # the stretch approximates foreshortening
_MAX_SHIFT_PX = 3  # the network is translation-invariant, so this only varies the sampling phase
_LOG_GAIN_SIGMA = 0.04


def warp_image(image: NDArray, rng: np.random.Generator) -> NDArray[np.float32]:
    """Apply a random affine warp and gain, to imitate a nearby viewpoint.

    Half of the results are mirrored: most objects are nearly symmetric, so this imitates a view of the other side.
    """
    max_angle_rad = _LARGE_ROTATION_RAD if rng.random() < _LARGE_ROTATION_FRACTION else _ROTATION_RAD
    angle_rad, axis_rad, log_stretch, log_scale, *shift_px = rng.uniform(-1, 1, 6) * (
        (max_angle_rad, np.pi, _MAX_LOG_STRETCH, _MAX_LOG_SCALE, _MAX_SHIFT_PX, _MAX_SHIFT_PX)
    )
    scales = np.exp([log_scale + log_stretch, log_scale - log_stretch])
    linear = _make_rotation(angle_rad + axis_rad) * scales @ _make_rotation(-axis_rad) * (rng.choice([-1, 1]), 1)
    matrix = np.column_stack([linear, _CENTRE_PX * (1 - linear.sum(axis=1)) + shift_px])
    return _apply_affine(image, matrix, cv2.BORDER_REPLICATE) * np.float32(np.exp(rng.normal(0, _LOG_GAIN_SIGMA)))


def render_occluder(channel_count: int, rng: np.random.Generator) -> tuple[NDArray, NDArray]:
    """Return the (SIDE_PX, SIDE_PX, 1) opacity and the image of a random occluder: ellipses, blobs or stripes."""
    tint = rng.uniform(0.3, 1.4, 3) if channel_count == 3 and rng.random() < 0.7 else np.ones(channel_count)
    opacity, levels = _render_ellipses(rng) if rng.random() < 0.4 else _render_thresholded_field(rng)
    return opacity[..., None], (levels[..., None] * tint).clip(0, 255).astype(np.float32)


def render_distractor(images: Images, rng: np.random.Generator) -> NDArray[np.float32]:
    """Return an unoccluded object of no class: a random silhouette and texture, on a training image's background."""
    image = images[rng.integers(len(images))]
    background = np.median(image[[0, -1]], axis=(0, 1))
    if rng.random() < 0.7:  # a magnified training image under a random tone curve has natural image statistics
        matrix = cv2.getRotationMatrix2D(rng.uniform(24, 48, 2).tolist(), rng.uniform(0, 360), np.exp(rng.random()))
        grey = _apply_affine(image, matrix, cv2.BORDER_REFLECT).mean(axis=2)
        knots = np.linspace(grey.min(), grey.max() + 1, 3)
        texture = np.dstack([np.interp(grey, knots, rng.uniform(0, 255, 3)) for _ in background])
    else:
        texture = rng.uniform(30, 230, len(background)) + rng.uniform(0, 40) * _render_noise(rng)[..., None]
    radius_px = rng.uniform(22, 40) + rng.uniform(0, 6) * _render_noise(rng, 5, cv2.INTER_CUBIC)
    opacity = (radius_px - np.hypot(_X_PX, _Y_PX)).clip(0, 1)[..., None]
    return np.asarray(background + opacity * (texture - background), np.float32)


def _render_ellipses(rng: np.random.Generator) -> tuple[NDArray, NDArray]:
    """The dead leaves model: overlapping ellipses of similar size, each with its own level. Drawn at twice the size."""
    radius_px, mean_level, level_spread = 2 * 6 ** rng.random(), rng.uniform(20, 220), rng.uniform(0, 50)
    canvas = np.zeros((2 * SIDE_PX, 2 * SIDE_PX, 2), np.uint8)  # opacity, and premultiplied level
    count = int(rng.uniform(0.25, 0.8) * (SIDE_PX / radius_px) ** 2)
    lower = (0, 0, 2.4 * radius_px, radius_px, 0, mean_level - level_spread)
    upper = (2 * SIDE_PX, 2 * SIDE_PX, 5.6 * radius_px, 3 * radius_px, 180, mean_level + level_spread)
    for x, y, length, width, angle_deg, level in rng.uniform(lower, upper, (count, 6)).tolist():
        cv2.ellipse(canvas, ((x, y), (length, width), angle_deg), (255, level), -1)
    layers = cv2.resize(canvas, (SIDE_PX, SIDE_PX), interpolation=cv2.INTER_AREA).astype(np.float32)
    opacity = layers[..., 0] / 255
    return opacity, layers[..., 1] / np.maximum(opacity, 0.01) + rng.uniform(0, 6) * _render_noise(rng)


def _render_thresholded_field(rng: np.random.Generator) -> tuple[NDArray, NDArray]:
    """Blobs from speckle size upward, or stripes from a fine mesh to a half plane."""
    if rng.random() < 0.6:
        field = cv2.GaussianBlur(rng.standard_normal(_X_PX.shape, np.float32), (0, 0), 0.6 * 13 ** rng.random())
    else:
        angle_rad = rng.uniform(0, np.pi) if rng.random() < 0.6 else rng.integers(2) * np.pi / 2
        distance_px = np.cos(angle_rad) * _X_PX + np.sin(angle_rad) * _Y_PX
        field = np.sin(distance_px / 40 ** rng.random() + rng.uniform(0, 2 * np.pi))
    opacity: NDArray = (field > np.quantile(field[::3, ::3], rng.uniform(0.35, 0.8))).astype(np.float32)
    if rng.random() < 0.5:
        opacity = cv2.GaussianBlur(opacity, (3, 3), 0.6)
    return opacity, rng.uniform(0, 255) + rng.choice([0, 10, 30]) * _render_noise(rng)


def _render_noise(rng: np.random.Generator, cell_count: int = 0, interpolation: int | None = None) -> NDArray:
    """Return unit Gaussian noise on a coarse grid, upsampled. The defaults choose the grid and the filter at random."""
    noise = rng.standard_normal((cell_count or int(rng.integers(3, 40)),) * 2, np.float32)
    interpolation = int(rng.integers(3)) if interpolation is None else interpolation  # nearest, linear or cubic
    return cv2.resize(noise, (SIDE_PX, SIDE_PX), interpolation=interpolation)


def _make_rotation(angle_rad: float) -> NDArray:
    return np.array([[np.cos(angle_rad), -np.sin(angle_rad)], [np.sin(angle_rad), np.cos(angle_rad)]])


def _apply_affine(image: NDArray, matrix: NDArray, border_mode: int) -> NDArray:
    warped = cv2.warpAffine(image, matrix, (SIDE_PX, SIDE_PX), flags=cv2.INTER_CUBIC, borderMode=border_mode)
    return warped.reshape(image.shape)
