"""Area-averaging resize, shared by node and host so that both produce identical pixels."""

from functools import lru_cache

import numpy as np
from numpy.typing import NDArray

Size = tuple[int, int]  # width, height
_BAND_PX = 32  # input pixels per matrix product: small enough for the cache and for single-threaded BLAS


def downscale_image(image: NDArray, size: Size) -> NDArray:
    """Resize a (height, width[, channels]) image to `size` by area averaging, at any ratio.

    An image that already has that size is returned without a copy.
    """
    (width, height), (input_height, input_width) = size, image.shape[:2]
    if (width, height) == (input_width, input_height):
        return image
    if (2 * width, 2 * height) == image.shape[::-1] and image.dtype == np.uint8:
        return _halve_image(image)

    flat, channels = image.reshape(input_height, -1), image[0, 0].size
    row_bands, row_total = _compute_weight_bands(input_height, height, 1)
    column_bands, column_total = _compute_weight_bands(input_width, width, channels)
    row_sums = np.empty((height, flat.shape[1]), np.float32)
    for source, target, weights in row_bands:
        np.matmul(weights.T, flat[source].astype(np.float32), out=row_sums[target])
    output = np.empty((height, width * channels), np.float32)
    for source, target, weights in column_bands:
        np.matmul(row_sums[:, source], weights, out=output[:, target])
    output /= row_total * column_total
    if image.dtype.kind != "f":
        output += 0.5
    return output.astype(image.dtype).reshape(height, width, *image.shape[2:])


def downscale_depth(depth_mm: NDArray[np.uint16], size: Size) -> NDArray[np.uint16]:
    """Sample the depth at each output pixel's centre. Averaging would create false surfaces at depth edges."""
    (width, height), (input_height, input_width) = size, depth_mm.shape
    if (width, height) == (input_width, input_height):
        return depth_mm
    rows = (2 * np.arange(height) + 1) * input_height // (2 * height)
    columns = (2 * np.arange(width) + 1) * input_width // (2 * width)
    return depth_mm.take(rows, axis=0).take(columns, axis=1)


def _halve_image(grey: NDArray[np.uint8]) -> NDArray[np.uint8]:
    """Downscale by exactly 2, with the same rounding as the general case. Pixel pairs are read as 16-bit words."""
    pairs = np.ascontiguousarray(grey).view(np.uint16)
    sums = pairs >> 8
    sums += pairs & 255
    output = sums[::2] + sums[1::2]
    output += 2
    output >>= 2
    return output.astype(np.uint8)


@lru_cache(maxsize=32)
def _compute_weight_bands(
    input_length: int, output_length: int, channels: int
) -> tuple[list[tuple[slice, slice, NDArray[np.float32]]], int]:
    """Return one axis's overlap weights as (source, target, weights) blocks, and the weight sum per output pixel.

    Weights are integers, so at ordinary ratios 8-bit sums are exact in float32 and equal on every processor.
    """
    divisor = int(np.gcd(input_length, output_length))
    source_width, target_width = output_length // divisor, input_length // divisor
    bands, step = [], max(1, _BAND_PX * output_length // input_length)
    for first in range(0, output_length, step):
        last = min(first + step, output_length)
        start, stop = first * input_length // output_length, -(-last * input_length // output_length)
        sources, targets = np.arange(start, stop)[:, None] * source_width, np.arange(first, last) * target_width
        overlaps = np.minimum(sources + source_width, targets + target_width) - np.maximum(sources, targets)
        weights = np.kron(overlaps.clip(0), np.eye(channels)).astype(np.float32)
        bands.append((slice(start * channels, stop * channels), slice(first * channels, last * channels), weights))
    return bands, target_width
