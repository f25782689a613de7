"""Estimates the image motion that all views share, by aligning small patches with their running means.

Each patch has its own gain, so exposure and soft shadows do not matter. Its weight is inversely proportional to its
recent residual, so people and fluttering leaves have little influence. The last axis of every array is the patch index,
along which the kernels vectorise.
"""

import numpy as np
from numpy.typing import NDArray

from ninesight.common.jit import float32, kernel, uint64
from ninesight.focus.arrays import BoolArray, Float32Array, UInt8Array
from ninesight.tracking.half_size import halve_views

# x and y in pixels, and roll in radians about the image centre: from a point of the reference to that of a view.
type ImageMotion = NDArray[np.float64]

_PATCH_PX = 4  # small enough to fit between leaves
_SIDE_PX = _PATCH_PX + 2  # with a border for the gradients
_PATCH_COUNTS = (800, 256, 200)  # in all views together, at full, half and quarter size
_MAX_ITERATIONS, _CONVERGED_PX = 5, 0.04
_SEARCH_OFFSETS_PX = np.mgrid[-4:5, -4:5].reshape(2, -1).T  # at quarter size
_SEARCH_PATCH_COUNT = 48
_MIN_MATCH_FRACTION = 0.5  # at quarter size; below it, the iterations restart from an exhaustive search
_NOISE_VARIANCE = 1.0  # in squared grey levels
_POSITION_VARIANCE = 0.1**2  # in squared pixels; it bounds the weight of a high-contrast patch
_OCCLUDED_PRIOR = 0.004  # relative to an unoccluded patch
_TILE_GRID = (4, 3)
_R2_SEQUENCE_STEPS = np.array([[0.7548776662], [0.5698402910]])  # low discrepancy: any prefix fills a square evenly
MIN_SIDE_PX = 2 * _SIDE_PX * 2 ** (len(_PATCH_COUNTS) - 1)

# Rows of a layout: the view index, the top left pixel, and the patch centre's offset from the image centre.
_CAMERA, _LEFT, _TOP, _X_OFFSET, _Y_OFFSET = range(5)
# Rows of the statistics: the sums of gradient products, the variance of the texture, the expected squared residual.
_XX, _XY, _YY, _CONTRAST, _VARIANCE = range(5)


class ImagePyramid:
    """(cameras, height, width) grey views at each level of the estimator."""

    def __init__(self, views: UInt8Array, present: BoolArray) -> None:
        self.levels, self.present = [views], present
        for _ in _PATCH_COUNTS[1:]:
            self.levels.append(halve_views(self.levels[-1]))


class ImageMotionEstimator:
    """For rectified views of `shape` (cameras, height, width), whose sides are at least MIN_SIDE_PX."""

    def __init__(self, shape: tuple[int, ...]) -> None:
        self._levels = [_PatchLevel(shape, index, count) for index, count in enumerate(_PATCH_COUNTS)]

    def estimate_motion(self, pyramid: ImagePyramid, initial_motion: ImageMotion) -> ImageMotion:
        """The motion of the views from the reference, within about 20 px of `initial_motion`."""
        finest, middle, coarsest = self._levels
        motion, match_fraction = coarsest.refine_motion(pyramid, initial_motion)
        candidates = [motion]
        if match_fraction < _MIN_MATCH_FRACTION:
            candidates += [coarsest.refine_motion(pyramid, coarsest.search_translation(pyramid, initial_motion))[0]]
        candidates = [middle.refine_motion(pyramid, each)[0] for each in candidates]
        if match_fraction < _MIN_MATCH_FRACTION:  # only the finest level resolves the gaps between swaying leaves
            candidates += [initial_motion]
        candidates = [finest.refine_motion(pyramid, each)[0] for each in candidates]
        return min(candidates, key=lambda each: finest.measure_cost(pyramid, each)) if candidates[1:] else candidates[0]

    def count_votes(self, pyramid: ImagePyramid, first: ImageMotion, second: ImageMotion) -> NDArray[np.float64]:
        """(2, tiles): in each tile of the view, the prior weight of the patches that fit that motion far better."""
        level = self._levels[0]
        errors = np.array([level.measure_errors(pyramid, motion) for motion in (first, second)])
        is_better = 2 * (errors + _NOISE_VARIANCE) < errors[::-1]
        return np.array([np.bincount(level.tiles, level.priors * each, np.prod(_TILE_GRID)) for each in is_better])

    def update_reference(self, pyramid: ImagePyramid, motion: ImageMotion, rate: float) -> None:
        """Blend views that have moved by `motion` into the reference. The first updates are averaged equally."""
        for level in self._levels:
            level.update_patches(pyramid, motion, rate)

    def update_priors(self, ray_weights: UInt8Array, motion: ImageMotion, rate: float) -> None:
        """Prefer patches that are unoccluded according to `ray_weights`, whose frame has moved by `motion`."""
        pyramid = ImagePyramid(ray_weights, np.ones(len(ray_weights), bool))
        for level in self._levels:
            level.update_priors(pyramid, motion, rate)


class _PatchLevel:
    """The reference patches at one level of the pyramid."""

    def __init__(self, shape: tuple[int, ...], index: int, count: int) -> None:
        self._index, self._motion_unit = index, np.array([2**index, 2**index, 1.0])
        size = np.array(shape[:0:-1])[:, None] / 2**index
        unit_positions = (0.5 + np.arange(count) * _R2_SEQUENCE_STEPS) % 1
        corners_px = np.floor(unit_positions * (np.floor(size) - _SIDE_PX))
        layout = [np.arange(count) % shape[0], corners_px, corners_px + (_SIDE_PX - size) / 2]
        self._layout = np.vstack(layout).astype(np.float32)
        self.tiles = np.ravel_multi_index(tuple((unit_positions.T * _TILE_GRID).astype(int).T), _TILE_GRID)
        self.priors, self._prior_update_count = np.ones(count, np.float32), 0
        self._means = np.zeros((_SIDE_PX, _SIDE_PX, count), np.float32)
        self._gradients = np.zeros((2, _PATCH_PX, _PATCH_PX, count), np.float32)
        self._statistics = np.zeros((_VARIANCE + 1, count), np.float32)
        self._mean_errors, self._update_counts = np.zeros((2, count), np.float32)

    def refine_motion(self, pyramid: ImagePyramid, motion: ImageMotion) -> tuple[ImageMotion, float]:
        """The improved motion, and the fraction of the textured patches that it aligns."""
        views, motion = pyramid.levels[self._index], motion / self._motion_unit
        reference = self._means, self._gradients, self._statistics, self.priors
        match_fraction = _refine_motion(views, pyramid.present, self._layout, *reference, motion)
        return motion * self._motion_unit, match_fraction

    def measure_errors(self, pyramid: ImagePyramid, motion: ImageMotion) -> Float32Array:
        """Each patch's mean squared residual; NaN if no view shows it."""
        views, motion = pyramid.levels[self._index], motion / self._motion_unit
        return _compute_residuals(views, pyramid.present, self._layout, self._means, motion)[1]

    def measure_cost(self, pyramid: ImagePyramid, motion: ImageMotion) -> float:
        """The robust loss that `refine_motion` minimises, as a weighted mean over the visible patches."""
        losses = np.log1p(self.measure_errors(pyramid, motion) / np.maximum(self._statistics[_VARIANCE], 1))
        return float(np.nansum(self.priors * losses) / (self.priors @ np.isfinite(losses) + 1e-9))

    def search_translation(self, pyramid: ImagePyramid, motion: ImageMotion) -> ImageMotion:
        """`motion` plus the whole-pixel translation that has the least mean RMS residual."""
        # One patch for each pair of a translation and a searched patch, so that one kernel call tests them all.
        layout = np.tile(self._layout[:, :_SEARCH_PATCH_COUNT], len(_SEARCH_OFFSETS_PX))
        layout[[_LEFT, _TOP]] += _SEARCH_OFFSETS_PX.T.repeat(_SEARCH_PATCH_COUNT, axis=1)
        means, motion = (
            np.tile(self._means[..., :_SEARCH_PATCH_COUNT], len(_SEARCH_OFFSETS_PX)),
            motion / self._motion_unit,
        )
        errors = _compute_residuals(pyramid.levels[self._index], pyramid.present, layout, means, motion)[1]
        residuals = np.sqrt(errors).reshape(len(_SEARCH_OFFSETS_PX), -1)
        counts = np.isfinite(residuals).sum(axis=1)
        costs = np.where(counts, np.nansum(residuals, axis=1) / np.maximum(counts, 1), np.inf)
        return (motion + np.append(_SEARCH_OFFSETS_PX[costs.argmin()], 0)) * self._motion_unit

    def update_patches(self, pyramid: ImagePyramid, motion: ImageMotion, rate: float) -> None:
        views, errors = pyramid.levels[self._index], self.measure_errors(pyramid, motion)
        samples, is_visible = _sample_patches(views, pyramid.present, self._layout, motion / self._motion_unit, 1)
        self._update_counts += is_visible
        rates = is_visible * np.maximum(rate, 1 / np.maximum(self._update_counts, 1))
        self._mean_errors += rates * (np.fmax(errors, 0) - self._mean_errors)
        self._means += rates * (samples - self._means)
        _compute_statistics(self._means, self._gradients, self._statistics)
        gradient_power = (self._statistics[_XX] + self._statistics[_YY]) / _PATCH_PX**2
        self._statistics[_VARIANCE] = _NOISE_VARIANCE + _POSITION_VARIANCE * gradient_power + self._mean_errors

    def update_priors(self, pyramid: ImagePyramid, motion: ImageMotion, rate: float) -> None:
        ray_weights, motion = pyramid.levels[self._index], motion / self._motion_unit
        samples, is_visible = _sample_patches(ray_weights, pyramid.present, self._layout, motion, 0)
        self._prior_update_count += 1
        priors = _OCCLUDED_PRIOR + (samples.mean(axis=(0, 1)) / 255) ** 4
        self.priors += is_visible * max(rate, 1 / self._prior_update_count) * (priors - self.priors)


@kernel
def _sample_patches(
    views: UInt8Array, present: BoolArray, layout: Float32Array, motion: ImageMotion, border_px: int
) -> tuple[Float32Array, BoolArray]:
    """Bilinear samples of each patch and its border after `motion`, and whether a view contains them."""
    (_, height, width), count, side = views.shape, layout.shape[1], _PATCH_PX + 2 * border_px
    flat_views, is_visible = views.reshape(-1), np.empty(count, np.bool_)
    starts, fractions = np.empty(count, np.uint32), np.empty((2, count), np.float32)
    for i in range(count):
        x = layout[_LEFT, i] + 1 - border_px + motion[0] - motion[2] * layout[_Y_OFFSET, i]
        y = layout[_TOP, i] + 1 - border_px + motion[1] + motion[2] * layout[_X_OFFSET, i]
        camera = int(layout[_CAMERA, i])
        is_visible[i] = present[camera] & (0 <= x < width - side) & (0 <= y < height - side)
        x, y = (x, y) if is_visible[i] else (0.0, 0.0)
        starts[i], fractions[0, i], fractions[1, i] = (
            (camera * height + int(y)) * width + int(x),
            x - int(x),
            y - int(y),
        )
    pixels, samples = np.empty((side + 1, side + 1, count), np.uint8), np.empty((side, side, count), np.float32)
    for row in range(side + 1):
        for column in range(side + 1):
            for i in range(uint64(count)):
                pixels[row, column, i] = flat_views[uint64(row * width + column) + starts[i]]
    for row in range(side):
        for column in range(side):
            for i in range(uint64(count)):
                upper, lower = float32(pixels[row, column, i]), float32(pixels[row + 1, column, i])
                upper += fractions[0, i] * (float32(pixels[row, column + 1, i]) - upper)
                lower += fractions[0, i] * (float32(pixels[row + 1, column + 1, i]) - lower)
                samples[row, column, i] = upper + fractions[1, i] * (lower - upper)
    return samples, is_visible


@kernel
def _compute_residuals(
    views: UInt8Array, present: BoolArray, layout: Float32Array, means: Float32Array, motion: ImageMotion
) -> tuple[Float32Array, Float32Array]:
    """The patches' residuals at their best gains, and their mean squares: NaN without a view or a reference."""
    residuals, is_visible = _sample_patches(views, present, layout, motion, 0)
    sums = np.zeros((3, len(is_visible)), np.float32)
    sample_sums, gains, errors = sums[0], sums[1], sums[2]
    for row in range(_PATCH_PX):
        for column in range(_PATCH_PX):
            for i in range(uint64(len(errors))):
                sample_sums[i] += residuals[row, column, i]
                gains[i] += means[row + 1, column + 1, i]
    for i in range(uint64(len(errors))):
        errors[i] = float32(0) if is_visible[i] & (gains[i] > 0) else float32(np.nan)
        gains[i] /= max(sample_sums[i], float32(1))
    for row in range(_PATCH_PX):
        for column in range(_PATCH_PX):
            for i in range(uint64(len(errors))):
                residual = gains[i] * residuals[row, column, i] - means[row + 1, column + 1, i]
                residuals[row, column, i] = residual
                errors[i] += residual * residual * float32(1 / _PATCH_PX**2)
    return residuals, errors


@kernel
def _compute_statistics(means: Float32Array, gradients: Float32Array, statistics: Float32Array) -> None:
    """Write the central differences of `means`, and the rows of `statistics` that follow from them."""
    per_pixel = float32(1 / _PATCH_PX**2)
    for i in range(means.shape[2]):
        x_sum = y_sum = level_sum = xx = xy = yy = level_squares = float32(0)
        for row in range(_PATCH_PX):
            for column in range(_PATCH_PX):
                level = means[row + 1, column + 1, i]
                gx = float32(0.5) * (means[row + 1, column + 2, i] - means[row + 1, column, i])
                gy = float32(0.5) * (means[row + 2, column + 1, i] - means[row, column + 1, i])
                gradients[0, row, column, i], gradients[1, row, column, i] = gx, gy
                x_sum, y_sum, level_sum = x_sum + gx, y_sum + gy, level_sum + level
                xx, xy, yy, level_squares = xx + gx * gx, xy + gx * gy, yy + gy * gy, level_squares + level * level
        # A patch's gain absorbs its mean gradient.
        statistics[_XX, i], statistics[_YY, i] = xx - x_sum * x_sum * per_pixel, yy - y_sum * y_sum * per_pixel
        statistics[_XY, i] = xy - x_sum * y_sum * per_pixel
        statistics[_CONTRAST, i] = (level_squares - level_sum * level_sum * per_pixel) * per_pixel


@kernel
def _refine_motion(
    views: UInt8Array,
    present: BoolArray,
    layout: Float32Array,
    means: Float32Array,
    gradients: Float32Array,
    statistics: Float32Array,
    priors: Float32Array,
    motion: ImageMotion,
) -> float:
    """Improve `motion` in place by iteratively reweighted Gauss-Newton steps, and return the match fraction."""
    radius_px, matched_count, textured_count = views.shape[2] / 2, 0, 0
    for _ in range(_MAX_ITERATIONS):
        residuals, errors = _compute_residuals(views, present, layout, means, motion)
        products = np.zeros((2, len(errors)), np.float32)
        for axis in range(2):
            for row in range(_PATCH_PX):
                for column in range(_PATCH_PX):
                    for i in range(uint64(len(errors))):
                        products[axis, i] += gradients[axis, row, column, i] * residuals[row, column, i]
        # The normal equations are damped, since a view of parallel slats constrains only one direction.
        xx, yy, rr = 1.0, 1.0, radius_px**2
        xy = xr = yr = xe = ye = re = 0.0
        matched_count = textured_count = 0
        for i in range(uint64(len(errors))):
            is_textured = (statistics[_CONTRAST, i] > 16 * _NOISE_VARIANCE) & (errors[i] >= 0)
            textured_count += is_textured
            matched_count += is_textured & (errors[i] < 0.5 * statistics[_CONTRAST, i])
            weight = priors[i] / (statistics[_VARIANCE, i] + errors[i]) if errors[i] >= 0 else float32(0)
            gxx, gxy, gyy = weight * statistics[_XX, i], weight * statistics[_XY, i], weight * statistics[_YY, i]
            gxe, gye = weight * products[0, i], weight * products[1, i]
            x_lever, y_lever = -layout[_Y_OFFSET, i], layout[_X_OFFSET, i]
            gxr, gyr = gxx * x_lever + gxy * y_lever, gxy * x_lever + gyy * y_lever
            xx, xy, yy, xr, yr, rr = (
                xx + gxx,
                xy + gxy,
                yy + gyy,
                xr + gxr,
                yr + gyr,
                rr + gxr * x_lever + gyr * y_lever,
            )
            xe, ye, re = xe + gxe, ye + gye, re + gxe * x_lever + gye * y_lever
        # Eliminating the roll leaves a 2x2 system.
        xx, xy, yy = xx - xr * xr / rr, xy - xr * yr / rr, yy - yr * yr / rr
        xe, ye = xe - xr * re / rr, ye - yr * re / rr
        dx, dy = (xy * ye - yy * xe) / (xx * yy - xy * xy), (xy * xe - xx * ye) / (xx * yy - xy * xy)
        roll = -(re + xr * dx + yr * dy) / rr
        motion[0], motion[1], motion[2] = motion[0] + dx, motion[1] + dy, motion[2] + roll
        if max(abs(dx), abs(dy), abs(roll) * radius_px) < _CONVERGED_PX:
            break
    return matched_count / textured_count if textured_count else 1.0
