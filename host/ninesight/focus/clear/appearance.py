"""Evidence from histograms that are learnt from the stream itself: what occluded and unoccluded rays look like."""

import cv2
import numpy as np
from numpy.typing import NDArray

from ninesight.common.jit import kernel, uint8, uint64
from ninesight.focus.arrays import UInt8Array, stack_vertically

_SAMPLE_STRIDE = 17
_STEPS_PER_NAT = 28  # log ratios are stored as uint8, in these steps from 128
_SQUARE = np.ones((3, 3), np.uint8)


def compute_appearance_features(
    views: UInt8Array,
    chroma_bins: UInt8Array | None,
    opacities: UInt8Array,
    valid_mask: UInt8Array,
    out: UInt8Array,
) -> float:
    """Write four features to `out`, and return the occluder's mean grey level.

    They are: local contrast; the log frequency of the grey level among occluded rays; and the
    log likelihood ratios of grey level with contrast, and of chroma.
    """
    image, (contrast, frequency, tone_ratio, chroma_ratio) = (
        stack_vertically(views),
        map(stack_vertically, out),
    )
    cv2.morphologyEx(image, cv2.MORPH_GRADIENT, _SQUARE, contrast)
    tone_bins = np.empty_like(image)
    _bin_tones(image.ravel(), contrast.ravel(), tone_bins.ravel())

    def count_rays(bins: UInt8Array) -> NDArray:
        return _count_rays(bins.ravel(), opacities.ravel(), valid_mask.ravel())

    tone_counts = count_rays(tone_bins)
    cv2.LUT(tone_bins, _build_ratio_table(tone_counts), tone_ratio)
    if chroma_bins is None:
        chroma_ratio[:] = 128
    else:
        cv2.LUT(stack_vertically(chroma_bins), _build_ratio_table(count_rays(chroma_bins)), chroma_ratio)
    level_counts = tone_counts[0].reshape(32, 8).sum(axis=1) + 1
    level_frequencies = (level_counts / level_counts.sum()).repeat(8)
    cv2.LUT(image, _encode_log(32 * level_frequencies), frequency)
    return float(level_frequencies @ np.arange(256) / 8)


def compute_chroma_bins(channels: UInt8Array, grey_views: UInt8Array) -> UInt8Array:
    """Each ray's cell in a 16x16 histogram of red and blue relative to grey. `channels` starts with RGB."""
    bins = np.empty_like(grey_views)
    _bin_chroma(channels[0].ravel(), channels[2].ravel(), grey_views.ravel(), bins.ravel())
    return bins


def _build_ratio_table(counts: NDArray) -> UInt8Array:
    occluded, clear = counts / (counts.sum(axis=1, keepdims=True) + 1e-9) + 1e-4
    return _encode_log(occluded / clear)


def _encode_log(values: NDArray) -> UInt8Array:
    return np.clip(128 + _STEPS_PER_NAT * np.log(values), 0, 255).astype(np.uint8)


@kernel
def _count_rays(bins: UInt8Array, opacities: UInt8Array, valid_mask: UInt8Array) -> NDArray:
    """Histograms of occluded and of unoccluded rays. Squared probabilities give little weight to uncertain rays."""
    counts = np.zeros((2, 256))
    for i in range(0, len(bins), _SAMPLE_STRIDE):
        if valid_mask[i]:
            counts[0, bins[i]] += (opacities[i] / 255) ** 2
            counts[1, bins[i]] += (1 - opacities[i] / 255) ** 2
    return counts


@kernel
def _bin_tones(levels: UInt8Array, contrast: UInt8Array, out: UInt8Array) -> None:
    """Write 32 bins of grey level times 8 of contrast to `out`. Also compress `contrast` in place."""
    for i in range(uint64(len(out))):
        contrast[i] = np.int32(np.sqrt(np.float32(np.int32(contrast[i]))) * np.float32(15.9))
        out[i] = uint8(levels[i] & 0xF8) | min(uint8(contrast[i] // uint8(24)), uint8(7))


@kernel
def _bin_chroma(red: UInt8Array, blue: UInt8Array, grey: UInt8Array, out: UInt8Array) -> None:
    for i in range(uint64(len(out))):
        level = np.float32(np.int32(grey[i]))
        scale = np.float32(20) / (level + np.float32(20))
        red_bin = min(
            max((np.float32(np.int32(red[i])) - level) * scale + np.float32(8.5), np.float32(0)), np.float32(15)
        )
        blue_bin = min(
            max((np.float32(np.int32(blue[i])) - level) * scale + np.float32(8.5), np.float32(0)), np.float32(15)
        )
        out[i] = np.int32(red_bin) * 16 + np.int32(blue_bin)
