"""Find the grid of a microlens array in an integral image, and extract the elemental images.

The image repeats at the lenses' pitch, but the scene in it repeats at that pitch plus its parallax. So the
autocorrelation gives only the grid's type, rotation and approximate pitch, and the lenses' borders give the rest.
"""

import cv2
import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel, PositiveFloat, PositiveInt
from scipy import fft

from ninesight.objects.lattice import estimate_lattice, make_no_grid_error
from ninesight_calibration.errors import InputError

_MAX_PARALLAX = 0.15  # the difference between the scene's period and the pitch, as a fraction of the pitch
_MAX_BORDER_RATIO = 0.8  # of a border's brightness to that of a lens's centre
_MAX_OVERHANG = 0.1  # of a lens beyond the image's edge, as a fraction of the pitch


class LensGrid(BaseModel, frozen=True):
    """Positions are x, y, with integers at pixel centres."""

    pitch_px: tuple[PositiveFloat, PositiveFloat]
    offset_px: tuple[float, float]  # the centre of the top left complete lens
    rotation_deg: float  # clockwise, as the image is displayed
    rows: PositiveInt
    cols: PositiveInt

    def extract_elemental_images(self, image: NDArray) -> NDArray:
        """(rows * cols, height, width[, 3]) upright elemental images, row by row, at about the image's scale."""
        size = np.rint(self.pitch_px).astype(int)
        axes = _make_rotation_matrix(np.radians(self.rotation_deg)) * self.pitch_px / size
        image_from_mosaic = np.column_stack([axes, self.offset_px - axes @ (size - 1) / 2])
        mosaic = _warp_image(image, image_from_mosaic, size * (self.cols, self.rows), cv2.INTER_CUBIC)
        cells = mosaic.reshape(self.rows, size[1], self.cols, size[0], *image.shape[2:]).swapaxes(1, 2)
        return cells.reshape(-1, *cells.shape[2:])


def find_grid(image: NDArray) -> LensGrid:
    """Return the grid of complete lenses in an integral image or a flat field, or raise InputError."""
    grey = (image.mean(axis=2) if image.ndim == 3 else image).astype(np.float32)
    grey -= grey.min()
    approximate_px, angle = estimate_lattice(grey)
    size, rotation = np.array(grey.shape[::-1]), _make_rotation_matrix(angle)
    centre = (size - 1) / 2
    upright = _warp_image(grey, np.column_stack([rotation, centre - rotation @ centre]), size, cv2.INTER_LINEAR)
    margins_px = abs(np.sin(angle)) * size[::-1] / 2  # left empty by the rotation

    lines = upright, upright.T
    peaks = [np.quantile(values[:: len(values) // 512 + 1], 0.95, axis=0) for values in lines]
    floor = 0.05 * grey.mean()
    attenuations = [-np.log(values.mean(axis=0) + floor) for values in lines]
    modulations = [np.quantile(abs(np.diff(attenuation)), 0.95) for attenuation in attenuations]
    if min(modulations) < 0.03 * max(modulations):  # the jagged edges of slanted stripes are a lattice too
        raise make_no_grid_error()
    pitch_px, border_px = _fit_comb(attenuations, approximate_px)
    on_borders = np.mean([_average_at_lines(*values) for values in zip(peaks, pitch_px, border_px, strict=True)])
    interior_level = np.mean([np.quantile(values, 0.75) for values in peaks])
    has_borders = on_borders < _MAX_BORDER_RATIO * interior_level

    tile_px = _find_tile_size(size, approximate_px) if margins_px.max() < 1.5 else None
    if tile_px is not None:
        on_tiles = np.mean([_average_at_lines(peak, tile, -0.5) for peak, tile in zip(peaks, tile_px, strict=True)])
        has_drift = abs(pitch_px / tile_px - 1) @ size > 3  # then seams between tiles are not lens borders
        if (
            not has_borders
            or on_tiles < on_borders + 0.05 * interior_level
            or (has_drift and _has_seams(grey, tile_px))
        ):
            cols, rows = size // tile_px
            return _make_grid(tile_px, (tile_px - 1) / 2, 0, rows, cols)
    if not has_borders:
        pitch_px, border_px = _fit_comb([_measure_edge_profile(values) for values in lines], approximate_px)
        border_px += 0.5

    tolerance_px = _MAX_OVERHANG * pitch_px - margins_px
    first_px = border_px + np.ceil((-0.5 - tolerance_px - border_px) / pitch_px) * pitch_px
    cols, rows = ((size - 0.5 + tolerance_px - first_px) // pitch_px).astype(int)
    if min(rows, cols) < 2:
        raise make_no_grid_error()
    return _make_grid(pitch_px, centre + rotation @ (first_px + pitch_px / 2 - centre), angle, rows, cols)


def apply_flat_field(image: NDArray, flat: NDArray, dark: NDArray | float = 0) -> NDArray:
    """Return `(image - dark) / (flat - dark)`, scaled to the level of the lens centres, in the dtype of `image`."""
    response = flat.astype(np.float32) - dark
    white_level = np.quantile(response, 0.95)
    if white_level <= 0:
        raise InputError("the flat field is no brighter than the dark frame. Take it of an evenly lit white surface.")
    level = (
        (image.astype(np.float32) - dark) * white_level / np.maximum(response, 0.1 * white_level)
    )  # borders hold only noise
    return np.rint(level.clip(0, np.iinfo(image.dtype).max)).astype(image.dtype)


def _make_grid(pitch_px: NDArray, offset_px: NDArray, angle: float, rows: int, cols: int) -> LensGrid:
    pitch, offset = np.round([pitch_px, offset_px], 4).tolist()
    rotation_deg = float(np.round(np.degrees(angle), 4))
    return LensGrid(pitch_px=pitch, offset_px=offset, rotation_deg=rotation_deg, rows=rows, cols=cols)


def _fit_comb(profiles: list[NDArray], approximate_px: NDArray) -> tuple[NDArray, NDArray]:
    """Return for x and y the pitch whose harmonics have the most power, and the position of one ridge."""
    lens_count = max(len(profile) / approximate for profile, approximate in zip(profiles, approximate_px, strict=True))
    if np.ptp(approximate_px) < _MAX_PARALLAX * approximate_px.mean():
        approximate_px = np.full(2, approximate_px.mean())
    scales = np.arange(1 - _MAX_PARALLAX, 1 + _MAX_PARALLAX, 0.02 / lens_count / approximate_px.max())
    powers = []
    for profile, approximate in zip(profiles, approximate_px, strict=True):
        slope = np.diff(profile) * np.hanning(len(profile) + 1)[1:-1] ** 0.5
        power = abs(fft.rfft(slope, 64 * len(profile))) ** 2
        cycles = np.arange(1, max(approximate / 2.5, 2))[:, None] / (approximate * scales)
        powers.append(np.interp(cycles, fft.rfftfreq(64 * len(profile)), power).sum(axis=0))
    # The scale is chosen jointly, then refined by up to 1% per axis, to allow for a tilted array.
    is_near_peak = abs(scales - scales[np.argmax(powers[0] + powers[1])]) < 0.01
    pitch_px = approximate_px * [scales[is_near_peak][power[is_near_peak].argmax()] for power in powers]
    return pitch_px, np.array([_find_ridge_px(*values) for values in zip(profiles, pitch_px, strict=True)])


def _find_ridge_px(profile: NDArray, pitch_px: float) -> float:
    """Return the centroid of the peak of the profile, folded at `pitch_px`."""
    phases = np.arange(256) / 256
    folded = np.array([_average_at_lines(profile, pitch_px, phase * pitch_px) for phase in phases])
    weights = (folded - (0.6 * folded.max() + 0.4 * folded.min())).clip(0)
    return float(np.angle(weights @ np.exp(2j * np.pi * phases)) / (2 * np.pi) * pitch_px)


def _average_at_lines(profile: NDArray, pitch_px: float, first_px: float) -> float:
    positions = np.arange(first_px % pitch_px, len(profile) - 1, pitch_px)
    return float(np.interp(positions, np.arange(len(profile)), profile).mean()) if len(positions) else 0.0


def _find_tile_size(size: NDArray, approximate_px: NDArray) -> NDArray[np.int64] | None:
    """Return the size of equal tiles that divide the image exactly, as in a synthetic mosaic."""
    divisors = [
        [
            tile
            for tile in range(int(approximate * (1 - _MAX_PARALLAX)) + 1, int(approximate * (1 + _MAX_PARALLAX)) + 1)
            if not side % tile
        ]
        for side, approximate in zip(size, approximate_px, strict=True)
    ]
    pairs = [np.array((x, y)) for x in divisors[0] for y in divisors[1] if x == y or np.ptp(approximate_px) > 0.1 * x]
    return min(pairs, key=lambda pair: abs(pair - approximate_px).sum(), default=None)


def _measure_edge_profile(lines: NDArray) -> NDArray:
    """Return the mean edge strength between each column and the next."""
    return np.sqrt(abs(np.diff(lines))).mean(axis=0)


def _has_seams(grey: NDArray, tile_px: NDArray) -> bool:
    edge_profiles = [_measure_edge_profile(lines) for lines in (grey, grey.T)]
    before, on, after = (
        sum(_average_at_lines(values, tile, shift - 1) for values, tile in zip(edge_profiles, tile_px, strict=True))
        for shift in (-1, 0, 1)
    )
    return on > 1.1 * max(before, after)


def _warp_image(image: NDArray, image_from_output: NDArray, size: NDArray, interpolation: int) -> NDArray:
    flags = interpolation | cv2.WARP_INVERSE_MAP
    return cv2.warpAffine(image, image_from_output, size.tolist(), flags=flags, borderMode=cv2.BORDER_REPLICATE)


def _make_rotation_matrix(angle: float) -> NDArray:
    return np.array([[np.cos(angle), -np.sin(angle)], [np.sin(angle), np.cos(angle)]])
