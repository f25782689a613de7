"""Leaf shadows and sun patches, cast by a swaying canopy outside the view."""

import cv2
import numpy as np

from ninesight.simulate.oscillation import RandomOscillation
from ninesight.simulate.raster import Floats
from ninesight_calibration.camera import Camera

_TEXEL_MM, _TILE_TEXELS = 16.0, 256
_FEATURE_SIGMAS_MM = (45.0, 110.0)  # of the canopy's layers: twigs, and branches
_PENUMBRA_MM = 50.0  # cast by the sun's disc from about 6 m
_SHADED_THRESHOLD = 0.5  # in standard deviations; the two layers then shade about half of the area
_SWAY_MM, _SWAY_HZ, _DRIFT_MM_S = 70.0, 0.5, 30.0
_SUN_SLOPE = (0.3, -0.6)  # x and y offset of the pattern for each mm of depth


class Canopy:
    def __init__(self, strength: float, rng: np.random.Generator) -> None:
        self._strength = strength
        self._layers = [_generate_opacity_tile(rng, sigma_mm) for sigma_mm in _FEATURE_SIGMAS_MM]
        self._sway = RandomOscillation(rng, 2 * len(self._layers), _SWAY_HZ)
        self._velocities_mm_s = rng.normal(0, _DRIFT_MM_S, (len(self._layers), 2))

    def compute_light_tile(self, time_s: float) -> Floats:
        """The fraction of the light that passes, as a periodic texture for `project_light_tile`."""
        offsets_mm = _SWAY_MM * self._sway.compute_values(time_s).reshape(-1, 2) + self._velocities_mm_s * time_s
        first, second = (
            cv2.warpAffine(layer, np.c_[np.eye(2), offset], layer.shape, borderMode=cv2.BORDER_WRAP)
            for layer, offset in zip(self._layers, offsets_mm / _TEXEL_MM % _TILE_TEXELS, strict=True)
        )
        return 1 - np.float32(self._strength) * np.maximum(first, second)


def project_light_tile(tile: Floats, camera: Camera, rays: Floats, depth_mm: Floats | float) -> Floats:
    """The light on the surface at `depth_mm` along each of a camera's (height, width, 3) `rays`."""
    columns, rows = (
        (camera.position_mm[axis] + depth_mm * (rays[..., axis] / rays[..., 2] + _SUN_SLOPE[axis])) / _TEXEL_MM
        for axis in range(2)
    )
    for texels in columns, rows:  # `remap` wraps correctly, but is far slower outside the tile
        texels -= np.floor(texels / _TILE_TEXELS) * _TILE_TEXELS
    return np.asarray(cv2.remap(tile, columns, rows, cv2.INTER_LINEAR, borderMode=cv2.BORDER_WRAP), np.float32)


def _generate_opacity_tile(rng: np.random.Generator, sigma_mm: float) -> Floats:
    """Thresholded low-pass noise. Filtering in the frequency domain makes it periodic."""
    frequencies = np.fft.fftfreq(_TILE_TEXELS, _TEXEL_MM)
    response = np.exp(-2 * (np.pi * sigma_mm) ** 2 * (frequencies**2 + frequencies[:, None] ** 2))
    noise = np.fft.ifft2(np.fft.fft2(rng.standard_normal(response.shape)) * response).real
    return np.clip((noise / noise.std() - _SHADED_THRESHOLD) * sigma_mm / _PENUMBRA_MM + 0.5, 0, 1).astype(np.float32)
