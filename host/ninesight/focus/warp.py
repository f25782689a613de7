"""Bilinear warps between calibrated cameras.

Gathering each pixel's neighbours individually is slow. The cameras of an array are nearly identical, so along a short
run of pixels the displacement changes by less than one pixel, and the whole run is interpolated from the same 3x3
shifted rows with SIMD instructions.
"""

from functools import cached_property, lru_cache
from typing import Any

import cv2
import numpy as np
from numba.core.cgutils import alloca_once
from numba.core.types import CPointer
from numba.extending import intrinsic
from numpy.typing import NDArray

from ninesight.common.jit import float32, inline, kernel, uint16, uint64
from ninesight.focus.arrays import Float32Array, UInt8Array
from ninesight.focus.sampling import ACCUMULATOR_TYPES
from ninesight_calibration.camera import Camera

_LANE_COUNT = 16  # the maximum run length
_PAD_PX = _LANE_COUNT + 2
_BAND_ROWS = 4
_BAND_PAD_ROWS = _BAND_ROWS + 3
_FIXED_ONE = 4096  # one pixel, in fixed point
_INVALID_PX = -1e7  # replaces NaN, for a point that the source camera cannot project


class PlaneWarp:
    """Maps the source camera's image of the plane at `depth_mm` to the target camera's pixels."""

    def __init__(self, source: Camera, target: Camera, depth_mm: float, valid_mask: NDArray | None = None) -> None:
        self._size = target.resolution
        self._knot_px, origins_mm, directions = _compute_knot_rays(target)
        knots_px = source.project_points(origins_mm + depth_mm * directions)
        knots = np.moveaxis(knots_px, 2, 1).astype(np.float32, order="C")
        self._run_px, self._run_starts = _split_into_runs(knots, self._knot_px, self._size[0], *source.resolution)
        # 0 where the source has no ray.
        self.valid_mask = np.empty(self._size[::-1], np.uint8) if valid_mask is None else valid_mask
        self.valid_mask.fill(255)
        _clear_invalid_pixels(self._run_starts, self._knot_px, self._run_px, *source.resolution, self.valid_mask)

    def __call__(self, image: NDArray, out: NDArray | None = None) -> NDArray:
        out = np.empty(self._size[::-1] + image.shape[2:], image.dtype) if out is None else out
        padded = np.atleast_3d(cv2.copyMakeBorder(image, 2, 2, _PAD_PX, _PAD_PX, cv2.BORDER_REPLICATE))
        accumulator_type = ACCUMULATOR_TYPES[image.dtype]
        _warp_image(padded, self._run_starts, self._knot_px, self._run_px, accumulator_type, out.reshape(len(out), -1))
        return out


class BandWarp(PlaneWarp):
    """A faster `PlaneWarp`, in which bands of four rows share their taps if that moves no sample by 0.1 px."""

    @cached_property
    def _can_share_taps(self) -> bool:
        slopes = np.diff(self._run_starts, axis=0) / self._knot_px - np.array([[0], [1]], np.float32)
        return self._run_px == _LANE_COUNT and bool(abs(slopes).max() < 0.1 / ((_BAND_ROWS - 1) / 2))

    def __call__(self, image: NDArray, out: NDArray | None = None) -> NDArray:
        if not self._can_share_taps:
            return super().__call__(image, out)
        out = np.empty(self._size[::-1] + image.shape[2:], image.dtype) if out is None else out
        padding = _BAND_PAD_ROWS, _BAND_PAD_ROWS, _PAD_PX, _PAD_PX
        padded = np.atleast_3d(cv2.copyMakeBorder(image, *padding, cv2.BORDER_REPLICATE))
        _warp_bands(padded, self._run_starts, self._knot_px, ACCUMULATOR_TYPES[image.dtype], out.reshape(len(out), -1))
        return out


@lru_cache(maxsize=4)
def _compute_knot_rays(camera: Camera) -> tuple[int, NDArray, NDArray]:
    """A knot spacing over which distortion is nearly linear; each knot's ray as its point at z = 0 and step per mm."""
    knot_px = 8 if camera.resolution[0] < 640 else 16
    xs, ys = (np.arange(0.0, side + _LANE_COUNT + 2 * knot_px, knot_px) for side in camera.resolution)
    rays = camera.unproject_pixels(np.stack(np.meshgrid(xs, ys), axis=-1))
    directions = rays / rays[..., 2:]
    return knot_px, camera.position_mm - camera.position_mm[2] * directions, directions


@kernel
def _split_into_runs(
    knots: Float32Array, knot_px: int, target_width: int, width: int, height: int
) -> tuple[int, Float32Array]:
    """The longest run over which the displacement changes by under a pixel, and the runs' source coordinates.

    The coordinates are (knot rows, x and y, runs + 1).
    """
    max_slope = 1e-9  # of the displacement, per target pixel
    for row in range(len(knots)):
        xs, ys = knots[row, 0], knots[row, 1]
        for i in range(len(xs) - 1):
            slopes = abs((xs[i + 1] - xs[i]) / knot_px - 1), abs(ys[i + 1] - ys[i]) / knot_px
            is_near_image = -2 * knot_px < xs[i] < width + knot_px and -2 * knot_px < ys[i] < height + 2 * knot_px
            max_slope = max(max_slope, *slopes) if is_near_image and not np.isnan(slopes[0]) else max_slope
    run_px = 1 + int(min(0.99 / max_slope, _LANE_COUNT - 1))
    run_starts = np.empty((len(knots), 2, (target_width + run_px - 1) // run_px + 1), np.float32)
    for i in range(run_starts.shape[2]):
        knot, fraction = i * run_px // knot_px, i * run_px % knot_px / knot_px
        for row in range(len(knots)):
            for axis in range(2):
                start = knots[row, axis, knot] + fraction * (knots[row, axis, knot + 1] - knots[row, axis, knot])
                run_starts[row, axis, i] = _INVALID_PX if np.isnan(start) else start
    return run_px, run_starts


@kernel
def _interpolate_run_starts(run_starts: Float32Array, knot_px: int, y: float, out: Float32Array) -> None:
    row = int(y) // knot_px
    above, below, fraction = run_starts[row], run_starts[row + 1], float32(y / knot_px - row)
    for axis in range(2):
        for i in range(uint64(out.shape[1])):
            out[axis, i] = above[axis, i] + fraction * (below[axis, i] - above[axis, i])


@kernel
def _clear_invalid_pixels(
    run_starts: Float32Array, knot_px: int, run_px: int, width: int, height: int, valid_mask: UInt8Array
) -> None:
    row_starts, inside = np.empty_like(run_starts[0]), np.empty(run_starts.shape[2], np.bool_)
    xs, ys = row_starts[0], row_starts[1]
    for y in range(len(valid_mask)):
        _interpolate_run_starts(run_starts, knot_px, y, row_starts)
        for i in range(uint64(len(xs))):
            inside[i] = _is_inside_image(xs[i], ys[i], width, height)
        for i in range(len(xs) - 1):
            if not inside[i] & inside[i + 1]:
                run, dx, dy = valid_mask[y, i * run_px : (i + 1) * run_px], xs[i + 1] - xs[i], ys[i + 1] - ys[i]
                run[:] = 0
                for x in range(len(run) if inside[i] | inside[i + 1] else 0):
                    run[x] = 255 * _is_inside_image(xs[i] + x / run_px * dx, ys[i] + x / run_px * dy, width, height)


@inline
def _is_inside_image(x: float, y: float, width: int, height: int) -> bool:
    return (x >= float32(-0.5)) & (x <= float32(width - 0.5)) & (y >= float32(-0.5)) & (y <= float32(height - 0.5))


@kernel
def _quantize_runs(
    starts: Float32Array, run_px: int, nominal_step: int, pad_px: float, last_px: int, out: NDArray[np.uint16]
) -> None:
    """Along one axis, write each run's first tap index, and in fixed point its offset from that tap and its slope."""
    for i in range(uint64(out.shape[1])):
        slope = (starts[i + uint64(1)] - starts[i]) * float32(1 / run_px) - float32(nominal_step)
        slope, start = min(max(slope, float32(-1)), float32(1)), starts[i] + float32(pad_px)
        tap = np.floor(start + min(slope * float32(run_px - 1), float32(0)))
        out[0, i] = np.int32(min(max(tap, float32(0)), float32(last_px)))
        out[1, i] = np.int32((start - tap) * float32(_FIXED_ONE) + float32(_FIXED_ONE / 512))
        out[2, i] = np.int32(slope * float32(_FIXED_ONE))


@inline
def _compute_taps(offset: int, slope: int, lane: int) -> tuple:
    """Three linear interpolation weights that sum to 256."""
    position = uint16(uint16(offset + uint16(slope * lane)) >> 4)
    first, last = uint16(uint16(256) - min(position, uint16(256))), uint16(max(position, uint16(256)) - uint16(256))
    return first, uint16(uint16(256) - first - last), last


@inline
def _filter_row(source: NDArray, index: int, stride: int, taps: tuple, widen: type) -> int:
    """256 times the interpolation of three adjacent pixels."""
    return widen(taps[0] * source[index] + taps[1] * source[index + stride] + taps[2] * source[index + stride + stride])


@inline
def _filter_column(upper: int, middle: int, lower: int, taps: tuple, widen: type) -> int:
    """The rounded interpolation of three results of `_filter_row`."""
    total = _weight_row(upper, taps[0], widen) + _weight_row(middle, taps[1], widen)
    return widen(total + _weight_row(lower, taps[2], widen) + widen(65)) >> 7


@inline
def _weight_row(total: int, row_tap: int, widen: type) -> int:
    # The limit is never reached, but it lets the compiler keep the sum in narrow lanes.
    return min(widen((total * uint16(row_tap << 7)) >> 16), widen(-2))


@intrinsic
def _allocate_on_stack(_: Any, prototype: Any) -> tuple:
    """A band of one run, in the dtype of `prototype`. A heap array would need an alias check that costs a whole run."""
    return CPointer(prototype.dtype)(prototype), lambda context, builder, *_: alloca_once(
        builder, context.get_data_type(prototype.dtype), _BAND_ROWS * _LANE_COUNT
    )


@kernel
def _interpolate_runs(
    source: NDArray,
    x_stride: int,
    y_stride: int,
    runs: NDArray,
    lane_pixels: NDArray,
    run_length: int,
    accumulator_type: NDArray,
    line: NDArray,
) -> None:
    """Write one output row. `runs` is (x and y, 3, runs); `lane_pixels` maps each SIMD lane to its pixel in a run."""
    widen, values = accumulator_type.dtype.type, _allocate_on_stack(line)  # type: ignore[call-arg, var-annotated]
    for run in range(uint64(runs.shape[2])):
        index = uint64(runs[1, 0, run]) * y_stride + uint64(runs[0, 0, run]) * x_stride
        for i in range(uint64(_LANE_COUNT)):
            x_taps = _compute_taps(runs[0, 1, run], runs[0, 2, run], lane_pixels[i])
            y_taps = _compute_taps(runs[1, 1, run], runs[1, 2, run], lane_pixels[i])
            upper = _filter_row(source, index + i, x_stride, x_taps, widen)
            middle = _filter_row(source, index + y_stride + i, x_stride, x_taps, widen)
            lower = _filter_row(source, index + y_stride + y_stride + i, x_stride, x_taps, widen)
            values[i] = _filter_column(upper, middle, lower, y_taps, widen)
        for i in range(uint64(_LANE_COUNT)):
            line[run * run_length + i] = values[i]


@kernel
def _prepare_warp(padded: NDArray, run_starts: Float32Array) -> tuple:
    """The flattened image, its two strides, buffers for a row's run starts and runs, and each lane's pixel in a run."""
    _, width, channels = padded.shape
    row_starts, runs = np.empty_like(run_starts[0]), np.empty((2, 3, run_starts.shape[2] - 1), np.uint16)
    lane_pixels = (np.arange(_LANE_COUNT * channels) // channels).astype(np.uint16)
    return padded.reshape(-1), uint64(channels), uint64(width * channels), row_starts, runs, lane_pixels


@kernel
def _warp_image(
    padded: NDArray, run_starts: Float32Array, knot_px: int, run_px: int, accumulator_type: NDArray, out: NDArray
) -> None:
    height, width, channels = padded.shape
    source, x_stride, y_stride, row_starts, runs, lane_pixels = _prepare_warp(padded, run_starts)
    run_length = run_px * channels
    line = np.empty(out.shape[1] + len(lane_pixels), out.dtype)
    for y in range(len(out)):
        _interpolate_run_starts(run_starts, knot_px, y, row_starts)
        _quantize_runs(row_starts[0], run_px, 1, _PAD_PX, width - _PAD_PX, runs[0])
        _quantize_runs(row_starts[1], run_px, 0, 2, height - 3, runs[1])
        # A colour run spans several vectors. The last is written first, because its unused lanes overlap the next run.
        for first in range((run_length - 1) // _LANE_COUNT * _LANE_COUNT, -1, -_LANE_COUNT):
            lanes = lane_pixels[first:]
            _interpolate_runs(
                source[first:], x_stride, y_stride, runs, lanes, uint64(run_length), accumulator_type, line[first:]
            )
        for i in range(uint64(out.shape[1])):
            out[y, i] = line[i]


@kernel
def _interpolate_band_runs(
    source: NDArray,
    x_stride: int,
    y_stride: int,
    runs: NDArray,
    lane_pixels: NDArray,
    accumulator_type: NDArray,
    lines: NDArray,
) -> None:
    """Like `_interpolate_runs` for _BAND_ROWS rows, which also share their horizontally filtered source rows."""
    widen, values = accumulator_type.dtype.type, _allocate_on_stack(lines)  # type: ignore[call-arg, var-annotated]
    line_length = uint64(runs.shape[2] * _LANE_COUNT) * x_stride
    for run in range(uint64(runs.shape[2])):
        index = uint64(runs[1, 0, run]) * y_stride + uint64(runs[0, 0, run]) * x_stride
        for i in range(uint64(_LANE_COUNT)):
            x_taps = _compute_taps(runs[0, 1, run], runs[0, 2, run], lane_pixels[i])
            y_taps = _compute_taps(runs[1, 1, run], runs[1, 2, run], lane_pixels[i])
            upper = _filter_row(source, index + i, x_stride, x_taps, widen)
            middle = _filter_row(source, index + y_stride + i, x_stride, x_taps, widen)
            for row in range(_BAND_ROWS):
                lower = _filter_row(source, index + uint64(row + 2) * y_stride + i, x_stride, x_taps, widen)
                values[uint64(row * _LANE_COUNT) + i] = _filter_column(upper, middle, lower, y_taps, widen)
                upper, middle = middle, lower
        for row in range(_BAND_ROWS):
            start = uint64(row) * line_length + run * uint64(_LANE_COUNT) * x_stride
            for i in range(uint64(_LANE_COUNT)):
                lines[start + i] = values[uint64(row * _LANE_COUNT) + i]


@kernel
def _warp_bands(
    padded: NDArray, run_starts: Float32Array, knot_px: int, accumulator_type: NDArray, out: NDArray
) -> None:
    height, width, _ = padded.shape
    source, x_stride, y_stride, row_starts, runs, lane_pixels = _prepare_warp(padded, run_starts)
    lines, centre_row = np.empty((_BAND_ROWS, runs.shape[2] * len(lane_pixels)), out.dtype), (_BAND_ROWS - 1) / 2
    flat_lines = lines.reshape(-1)
    for top in range(0, len(out), _BAND_ROWS):
        _interpolate_run_starts(run_starts, knot_px, top + centre_row, row_starts)
        _quantize_runs(row_starts[0], _LANE_COUNT, 1, _PAD_PX, width - _PAD_PX, runs[0])
        _quantize_runs(row_starts[1], _LANE_COUNT, 0, _BAND_PAD_ROWS - centre_row, height - _BAND_ROWS - 2, runs[1])
        for first in range(0, len(lane_pixels), _LANE_COUNT):
            lanes = lane_pixels[first:]
            _interpolate_band_runs(
                source[first:], x_stride, y_stride, runs, lanes, accumulator_type, flat_lines[first:]
            )
        for row in range(min(_BAND_ROWS, len(out) - top)):
            for i in range(uint64(out.shape[1])):
                out[top + row, i] = lines[row, i]
