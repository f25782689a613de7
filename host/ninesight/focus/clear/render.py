"""Renders the tracked scene at the views' size, colour and bit depth.

A pixel is `detail * focal + remainder`. `focal` is the weighted mean of the full-size views on the focal plane, and
the other two are upscaled from the reduced scene.
"""

import cv2
import numpy as np
from numpy.typing import NDArray

from ninesight.common.jit import float32, kernel, uint64
from ninesight.focus.arrays import Float32Array, UInt8Array, get_image_size, stack_vertically
from ninesight.focus.clear.moments import WEIGHT, decode_weight
from ninesight.focus.clear.scene import FILL_WEIGHT, interpolate_neighbourhood
from ninesight.focus.clear.stream import ReducedStream
from ninesight.focus.registration import Images, PlaneRegistration
from ninesight.focus.sampling import (
    ACCUMULATOR_TYPES,
    VIEW,
    ShiftPlan,
    align_views,
    plan_shifts,
    prepare_row_sampling,
    sample_bilinear,
)
from ninesight_calibration.camera import Size

_MIN_FOCAL_FRACTION = 0.125  # so that the requested plane is always the sharpest
_HALF_DETAIL_WEIGHT = 0.5  # in rays: with this much on the focal plane, a pixel gets half of its detail
_CHROMA_STRIDE = 2


def render_scene(stream: ReducedStream, images: Images, registration: PlaneRegistration) -> NDArray:
    stack, valid_mask = registration.stack_images(images)
    height, width, channel_count = (*stack.shape[1:], 1)[:3]
    row_length, indices = width * channel_count, registration.camera_indices
    detail, remainder = _split_scene(stream)
    reduced_height = len(detail)
    # Enlarged weights are constant in blocks, which halves the work. Other rows are interpolated in the kernel.
    block_px = 2 if height >= 2 * reduced_height else 1
    weights = _enlarge_weights(_align_weights(stream), (-(-width // block_px), -(-height // block_px)))
    weights = _repeat_columns(_repeat_columns(stack_vertically(weights), block_px), channel_count)
    out = np.empty((height, row_length), stack.dtype)
    _render_rows(
        stack.reshape(-1),
        np.empty(0, np.uint8) if valid_mask is None else valid_mask.reshape(-1),
        plan_shifts(registration.compute_shifts_px(registration.depth_mm), height, width, channel_count),
        weights.reshape(len(indices), -1, weights.shape[1]),
        block_px,
        np.array([stream.tracker.view_weights[indices], stream.compute_gains()[indices]], np.float32),
        _repeat_columns(cv2.resize(detail, (width, reduced_height)), channel_count),
        cv2.resize(remainder, (width, reduced_height)).reshape(reduced_height, row_length),
        np.array([stream.black_level, np.iinfo(out.dtype).max], np.float32),
        ACCUMULATOR_TYPES[out.dtype],
        out,
    )
    return out.reshape(stack.shape[1:])


def _enlarge_weights(weights: UInt8Array, size: Size) -> UInt8Array:
    return weights if get_image_size(weights[0]) == size else np.array([cv2.resize(each, size) for each in weights])


def _repeat_columns(image: NDArray, count: int) -> NDArray:
    """Like `image.repeat(count, axis=1)`, and twenty times as fast."""
    return image if count == 1 else cv2.merge([image] * count).reshape(len(image), -1)


def _split_scene(stream: ReducedStream) -> tuple[UInt8Array, Float32Array]:
    """Each pixel's detail from 0 to 255, and its remainder in each channel."""
    scene, image = stream.tracker.scene, stream.tracker.filter.image
    nearer_fraction = scene.fractions[scene.depths_mm < scene.depths_mm[0]].sum(axis=0, dtype=np.uint16)
    detail = np.empty_like(image)
    shown = np.empty_like(image)
    planes: list[NDArray] = [image, scene.focal, scene.fractions[0], nearer_fraction, scene.focal_moments[WEIGHT]]
    _apply_focus(*(each.reshape(-1) for each in (*planes, shown, detail)))
    detail = stream.warp_to_reference(detail, 255)
    share, (brightness, channel_scales) = detail * np.float32(1 / 255), stream.compute_level_scales()
    shown, focal = (stream.warp_to_reference(stream.sharpen_image(each), 0) for each in (shown, scene.focal))
    grey = shown - share * focal
    if len(channel_scales) == 1:
        return detail, grey * brightness * channel_scales[0]
    chroma = (stream.warp_to_reference(each, 128) - np.float32(128) for each in _estimate_chroma(stream))
    channels = [
        (grey + 2 * (1 - share) * each) * brightness * scale for each, scale in zip(chroma, channel_scales, strict=True)
    ]
    return detail, cv2.merge(channels)


def _align_weights(stream: ReducedStream) -> UInt8Array:
    """The present views' weights on the focal plane, each the lower of its bilinear and its nearest sample."""
    tracker, weights = stream.tracker, np.zeros_like(stream.tracker.weights)
    plan = tracker.planes.build_shift_plan(tracker.scene.depths_mm[0], stream.present)
    align_views(tracker.weights, tracker.weights, plan, tracker.scratch)
    weights[plan[:, VIEW]] = np.minimum(*tracker.scratch[:2, : len(plan)]).reshape(-1, *weights.shape[1:])
    return np.array([stream.warp_to_reference(weights[index], 255) for index in np.flatnonzero(stream.present)])


def _estimate_chroma(stream: ReducedStream) -> list[UInt8Array]:
    """Half of each channel minus the grey level, from 128. It is sampled sparsely, on each pixel's main plane."""
    tracker, scene = stream.tracker, stream.tracker.scene
    shifts_px = np.array([tracker.planes.compute_shifts_px(each, stream.present) for each in scene.depths_mm])
    sums = _sum_chroma(
        stream.channels,
        tracker.views,
        tracker.weights,
        tracker.scale / tracker.gains,
        np.flatnonzero(stream.present),
        np.nan_to_num(shifts_px).round().astype(np.int64),
        scene.fractions,
    )
    fills = (FILL_WEIGHT * interpolate_neighbourhood(sums[0], total) for total in sums[1:])
    means = ((total + fill) / (sums[0] + FILL_WEIGHT) for total, fill in zip(sums[1:], fills, strict=True))
    return [cv2.resize(cv2.convertScaleAbs(each, alpha=0.5, beta=128), tracker.planes.size) for each in means]


@kernel
def _sum_chroma(
    channels: UInt8Array,
    views: UInt8Array,
    weights: UInt8Array,
    scales: NDArray[np.float64],
    view_indices: NDArray[np.int64],
    shifts_px: NDArray[np.int64],
    fractions: UInt8Array,
) -> Float32Array:
    """(weight and weighted channels, rows, columns) at every _CHROMA_STRIDE pixels."""
    height, width = views.shape[1:]
    sums = np.zeros((1 + len(channels), -(-height // _CHROMA_STRIDE), -(-width // _CHROMA_STRIDE)), np.float32)
    for row in range(sums.shape[1]):
        for column in range(sums.shape[2]):
            y, x, plane = row * _CHROMA_STRIDE, column * _CHROMA_STRIDE, 0
            for other in range(1, len(fractions)):
                plane = other if fractions[other, y, x] > fractions[plane, y, x] else plane
            for k in view_indices:
                source_x, source_y = uint64(x - shifts_px[plane, k, 0]), uint64(y - shifts_px[plane, k, 1])
                if source_x < uint64(width) and source_y < uint64(height) and weights[k, source_y, source_x] > 8:
                    weight, level = weights[k, source_y, source_x] / 255, views[k, source_y, source_x]
                    sums[0, row, column] += weight
                    for c in range(len(channels)):
                        sums[1 + c, row, column] += weight * (
                            min(channels[c, k, source_y, source_x] * scales[k], 255) - level
                        )
    return sums


@kernel
def _apply_focus(
    image: UInt8Array,
    focal: UInt8Array,
    focal_fraction: UInt8Array,
    nearer_fraction: NDArray[np.uint16],
    focal_weight: Float32Array,
    shown: UInt8Array,
    detail: UInt8Array,
) -> None:
    """Blur the all-in-focus `image` with `focal`: wholly before the focal plane, and slightly behind it."""
    for i in range(uint64(len(image))):
        in_focus, nearer = float32(focal_fraction[i]) * float32(1 / 255), float32(nearer_fraction[i]) * float32(1 / 255)
        blur = min(nearer + float32(_MIN_FOCAL_FRACTION) * (float32(1) - in_focus - nearer), float32(1) - in_focus)
        shown[i] = np.int32(float32(image[i]) + blur * (float32(focal[i]) - float32(image[i])) + float32(0.5))
        evidence = focal_weight[i] * focal_weight[i]
        detail[i] = np.int32(
            float32(255) * (in_focus + blur) * evidence / (evidence + float32(_HALF_DETAIL_WEIGHT**2)) + float32(0.5)
        )


@kernel
def _compute_coefficients(
    valid_mask: UInt8Array,
    plan: ShiftPlan,
    rows: tuple[int, int],
    weights: UInt8Array,
    block_row: int,
    view_factors: Float32Array,
    coefficients: Float32Array,
    scale: Float32Array,
) -> None:
    """Write each ray's weight times its gain, and 1 / 255 over their total weight. A ray must exist in both `rows`."""
    row_length, accumulator_type = len(scale), np.empty(0, np.uint16)
    row_weights = np.empty(row_length, np.uint8)
    scale[:] = 1e-12
    for k in range(len(plan)):
        first, _, left, first_count = prepare_row_sampling(plan, k, rows[0], row_length, accumulator_type)
        last, _, _, last_count = prepare_row_sampling(plan, k, rows[1], row_length, accumulator_type)
        view, count = plan[k, VIEW], min(first_count, last_count)
        view_weight, gain = view_factors[0, view], view_factors[1, view]
        for i in range(count):
            row_weights[i] = max(weights[view, block_row, left + i], np.uint8(1))
        for i in range(count if len(valid_mask) else uint64(0)):
            row_weights[i] &= valid_mask[first[0] + i] & valid_mask[last[0] + i]
        for i in range(count):
            weight = view_weight * decode_weight(row_weights[i])
            coefficients[k, left + i] = weight * gain
            scale[left + i] += weight
        if not count:
            coefficients[k] = 0
    for i in range(uint64(row_length)):
        scale[i] = float32(1 / 255) / scale[i]


@kernel
def _render_rows(
    views: NDArray,
    valid_mask: UInt8Array,
    plan: ShiftPlan,
    weights: UInt8Array,
    block_px: int,
    view_factors: Float32Array,
    detail: NDArray,
    remainder: NDArray,
    level_range: Float32Array,
    accumulator_type: NDArray,
    out: NDArray,
) -> None:
    """`view_factors` is each view's weight and gain. `level_range` is the black level and the maximum."""
    widen, (height, row_length), last_row = accumulator_type.dtype.type, out.shape, len(detail) - 1
    total, scale = np.empty(row_length, np.float32), np.empty(row_length, np.float32)
    coefficients, black, maximum = np.empty((len(plan), row_length), np.float32), level_range[0], level_range[1]
    for y in range(height):
        if y % block_px == 0:
            rows = y, min(y + block_px, height) - 1
            _compute_coefficients(valid_mask, plan, rows, weights, y // block_px, view_factors, coefficients, scale)
        total[:] = 0
        for k in range(len(plan)):
            offsets, taps, left, count = prepare_row_sampling(plan, k, y, row_length, accumulator_type)
            is_whole_shift = taps[0] == 256  # as for every warped view
            for i in range(count if is_whole_shift else uint64(0)):
                total[left + i] += coefficients[k, left + i] * (float32(np.int32(views[offsets[0] + i])) - black)
            for i in range(uint64(0) if is_whole_shift else count):
                ray = float32(np.int32(sample_bilinear(views, offsets, taps, i, widen))) * float32(1 / 256)
                total[left + i] += coefficients[k, left + i] * (ray - black)
        source_y = min(max((y + 0.5) * len(detail) / height - 0.5, 0), last_row)
        above, below, fraction = int(source_y), min(int(source_y) + 1, last_row), float32(source_y % 1)
        for i in range(uint64(row_length)):
            share = float32(detail[above, i]) + fraction * (float32(detail[below, i]) - float32(detail[above, i]))
            level = black + remainder[above, i] + fraction * (remainder[below, i] - remainder[above, i])
            level += share * total[i] * scale[i]
            out[y, i] = np.int32(min(max(level, float32(0)), maximum) + float32(0.5))
