"""Synthetic occlusion, so that a model trained on clean takes recognises gestures behind a real occluder."""

import cv2
import numpy as np
from numpy.typing import NDArray

from ninesight.features.volumes import VOLUME_SHAPE, NormalizedVolume
from ninesight.focus.arrays import Float32Array, UInt8Array


def add_synthetic_occlusion(volume: NormalizedVolume, rng: np.random.Generator) -> NormalizedVolume:
    """Add an occluder's residue after fusion: semi-opaque blobs or bars, and more noise where few rays pass."""
    pattern = _generate_smooth_noise(rng, *np.exp(rng.uniform(0.7, 2.5, 2)))
    opacity = np.clip(pattern / 2 + rng.uniform(0.1, 0.5), 0, 0.95)
    noise = np.stack([_generate_smooth_noise(rng, 0.8, 0.8) for _ in range(8)])[rng.integers(0, 8, VOLUME_SHAPE[0])]
    video = volume.video + opacity * (rng.uniform(40, 210) - volume.video)
    video = video + noise * rng.uniform(0.5, 2.5) * (0.5 + opacity)
    motion_mask = volume.motion_mask * cv2.blur((opacity < 0.75).astype(np.float32), (5, 5))
    return NormalizedVolume(_round_to_uint8(video), _round_to_uint8(motion_mask))


def _generate_smooth_noise(rng: np.random.Generator, sigma_x_px: float, sigma_y_px: float) -> Float32Array:
    """Blurred Gaussian noise with mean 0 and standard deviation 1."""
    noise = cv2.GaussianBlur(rng.standard_normal(VOLUME_SHAPE[1:], np.float32), (0, 0), sigma_x_px, None, sigma_y_px)
    return (noise - noise.mean()) / noise.std()


def _round_to_uint8(values: NDArray) -> UInt8Array:
    return np.clip(values + 0.5, 0, 255).astype(np.uint8)
