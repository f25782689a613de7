"""Pixel conversions for stored images and videos, shared by the host's take reader and the node's file source."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray

RANGE_SAMPLE_COUNT = 16  # frames per camera from which a take's intensity range is estimated
_FULL_SCALES = (255, 1023, 4095, 16383, 65535)
_MIN_OCCUPANCY = 0.75  # data that spans this fraction of its bit depth keeps the nominal scale
_UINT8_FACTORS = (257, 256, 16, 4)  # by which 8-bit data is widened to 16, 12 or 10 bits
_MIN_SPAN = 64  # limits the amplification of noise to 4 grey levels per count


class IntensityRange(NamedTuple):
    """The 16-bit values that map to the grey levels 0 and 255."""

    black: int = 0
    white: int = 65535


def estimate_intensity_range(images: Iterable[NDArray]) -> IntensityRange:
    """Find the range that the 16-bit `images` occupy, whatever the sensor's bit depth and offset."""
    low, high, maximum, factors = 65535, 0, 0, [*_UINT8_FACTORS]
    for image in images:
        if image.dtype != np.uint16:
            continue
        maximum = max(maximum, int(image.max()))
        factors = [factor for factor in factors if maximum <= 255 * factor and not (image % factor).any()]
        filtered = cv2.medianBlur(np.ascontiguousarray(image).reshape(len(image), -1), 3)  # removes hot and dead pixels
        valid = filtered[(filtered > 0) & (filtered < 65535)]  # the extremes mark borders and invalid pixels
        if valid.size:
            low, high = min(low, int(valid.min())), max(high, int(valid.max()))
    if high < low:
        return IntensityRange()
    if factors:
        return IntensityRange(0, 255 * factors[0])
    full_scale = next(scale for scale in _FULL_SCALES if high <= scale)
    if high == low or high - low >= _MIN_OCCUPANCY * full_scale:
        return IntensityRange(0, full_scale)
    black = max(min(low, (low + high - _MIN_SPAN) // 2), 0)
    return IntensityRange(black, max(high, black + _MIN_SPAN))


def convert_to_uint8(image: NDArray, intensity_range: IntensityRange | None = None) -> NDArray[np.uint8]:
    """Map `intensity_range`, by default that of `image` itself, linearly to 0..255. An 8-bit image is unchanged."""
    if image.dtype == np.uint8:
        return image
    black, white = intensity_range or estimate_intensity_range([image])
    scale = 255 / (white - black)
    rows = image.reshape(len(image), -1)
    converted = cv2.addWeighted(rows, scale, rows, 0, -black * scale, dtype=cv2.CV_8U)
    return np.asarray(converted.reshape(image.shape), np.uint8)


def composite_alpha(image: NDArray, background: float = 0.0) -> NDArray:
    """Blend an image whose last channel is straight alpha over a uniform `background`, from 0 (black) to 1 (white)."""
    full_scale = np.iinfo(image.dtype).max
    alpha = image[..., -1:] / np.float32(full_scale)
    return np.asarray(np.rint(image[..., :-1] * alpha + background * full_scale * (1 - alpha)).astype(image.dtype))


def apply_display_matrix(image: NDArray, matrix: Sequence[int]) -> NDArray:
    """Rotate and mirror `image` by the nine values of a video's display matrix, to the nearest quarter turn.

    The matrix maps a stored pixel (x, y) to (a x + c y, b x + d y), where a, b, c, d are its values 0, 1, 3 and 4.
    """
    a, b, _, c, d = matrix[:5]
    if abs(b) > abs(a):
        image, a, d = image.swapaxes(0, 1), c, b
    return np.ascontiguousarray(image[:: -1 if d < 0 else 1, :: -1 if a < 0 else 1])
