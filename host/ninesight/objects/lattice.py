"""Estimate a lattice's type, rotation and approximate pitch from an image's autocorrelation."""

import cv2
import numpy as np
from numpy.typing import NDArray
from scipy import fft, ndimage

from ninesight_calibration.errors import InputError

_MIN_PITCH_PX = 5
_MAX_SIDE_PX = 1536  # the side of the largest image that is correlated
_MIN_CORRELATION = 0.15  # relative to the autocorrelation at zero lag
_MAX_CANDIDATES = 200


def estimate_lattice(grey: NDArray) -> tuple[NDArray, float]:
    """Return the approximate period along x and y, and the rotation in radians."""
    height, width = grey.shape
    top, left = max(height - _MAX_SIDE_PX, 0) // 2, max(width - _MAX_SIDE_PX, 0) // 2
    basis = _find_basis_vectors(grey[top : top + _MAX_SIDE_PX, left : left + _MAX_SIDE_PX])
    if basis is None and (scale := _MAX_SIDE_PX / max(grey.shape)) < 1 and min(grey.shape) * scale > 1:
        basis = _find_basis_vectors(cv2.resize(grey, None, fx=scale, fy=scale, interpolation=cv2.INTER_AREA))
        basis = None if basis is None else basis / scale
    if basis is None:
        raise make_no_grid_error()
    skew_deg = abs(np.degrees(np.angle(basis[0] / basis[1])) % 180 - 90)
    if 25 < skew_deg < 35 and np.ptp(abs(basis)) < 0.1 * abs(basis[0]):
        raise InputError("the lens grid is hexagonal, and only square grids can be sliced. Use a square lens array.")
    if skew_deg > 5 or abs(basis).max() > 2 * abs(basis).min():
        raise make_no_grid_error()
    horizontal_first = basis[np.argsort(abs(basis.imag / abs(basis)))]
    return abs(horizontal_first), float(np.angle(np.sum((basis / abs(basis)) ** 4)) / 4)


def _find_basis_vectors(grey: NDArray) -> NDArray[np.complex128] | None:
    """Return the two shortest translations, as x + iy, that map the image's edges onto themselves."""
    if min(grey.shape) < 4 * _MIN_PITCH_PX or not np.ptp(grey):
        return None
    correlation = _compute_autocorrelation(cv2.GaussianBlur(np.sqrt(grey), (0, 0), max(1, min(grey.shape) / 600)))
    origin = complex(correlation.shape[1] // 2, correlation.shape[0] // 2)

    def sample_correlation(lags: NDArray | complex) -> NDArray:
        """Lags out of range return 1, so that a grid of few lenses is not penalized."""
        positions = origin + np.atleast_1d(lags)
        return ndimage.map_coordinates(correlation, [positions.imag, positions.real], order=0, cval=1)

    def refine_peak(lag: complex) -> complex | None:
        """Return the sub-pixel position of the peak within 2 px of `lag`."""
        x, y = round((origin + lag).real), round((origin + lag).imag)
        if not (3 <= x < correlation.shape[1] - 3 and 3 <= y < correlation.shape[0] - 3):
            return None
        x, y = np.add(cv2.minMaxLoc(correlation[y - 2 : y + 3, x - 2 : x + 3])[3], (x - 2, y - 2))
        dx, dy = (
            np.clip((c - a) / max(2 * (2 * b - a - c), 1e-9), -1, 1)
            for a, b, c in (correlation[y, x - 1 : x + 2], correlation[y - 1 : y + 2, x])
        )
        return complex(x + dx, y + dy) - origin

    y, x = np.nonzero((correlation == cv2.dilate(correlation, np.ones((5, 5)))) & (correlation > _MIN_CORRELATION))
    lags = x + 1j * y - origin
    lags = lags[(abs(lags) >= _MIN_PITCH_PX - 0.5) & (lags.real + 0.7 * lags.imag > 0)]  # the other half is symmetric
    # A straight edge correlates at every lag along it, so it also correlates at half the lag.
    lags = lags[
        sample_correlation(lags / 2)
        < np.minimum(0.75 * sample_correlation(lags), sample_correlation(lags) - _MIN_CORRELATION)
    ]
    lags = lags[sample_correlation(lags) > 0.4 * sample_correlation(lags).max(initial=0)]
    lags = lags[np.argsort(abs(lags))[:_MAX_CANDIDATES]]
    heights = sample_correlation(lags)
    a, b = lags[:, None], lags[None]
    is_suppressed = ((abs(a - b) < 0.25 * abs(a)) & (heights > heights[:, None])).any(axis=1)
    heights[is_suppressed] = 0
    # In a lattice, the sum and the difference of two vectors are lattice vectors too.
    scores = np.minimum(
        np.minimum.outer(heights, heights), 2 * np.minimum(sample_correlation(a + b), sample_correlation(a - b))
    )
    scores[
        (sample_correlation((a - b) / 2) > 0.85 * sample_correlation(a - b))
        | (sample_correlation((a + b) / 2) > 0.85 * sample_correlation(a + b))
    ] = 0
    # Require a reduced basis. Stripes have none, as their shortest vector would lie along them.
    scores[abs((a * b.conj()).real) > 0.6 * np.minimum(abs(a), abs(b)) ** 2] = 0
    if scores.max(initial=0) < _MIN_CORRELATION:
        return None
    lengths = np.where(scores > 0.65 * scores.max(), abs(a) + abs(b), np.inf)
    basis = []
    for vector in lags[list(np.unravel_index(lengths.argmin(), lengths.shape))]:
        multiple = 1
        while (peak := refine_peak(multiple * vector)) is not None and sample_correlation(peak) > _MIN_CORRELATION / 2:
            vector, multiple = peak / multiple, multiple + max(multiple // 2, 1)
        basis.append(vector)
    return np.array(basis)


def _compute_autocorrelation(grey: NDArray) -> NDArray[np.float32]:
    """Return the gradient's autocorrelation for lags up to 0.6 of the image size, with 1 at the centre (zero lag)."""
    height, width = grey.shape
    lag_y, lag_x = (np.arange(-int(0.6 * side), int(0.6 * side) + 1) for side in grey.shape)
    padded = [fft.next_fast_len(int(1.6 * side) + 1, real=True) for side in grey.shape]
    gradients = [
        (gradient - gradient.mean()) / (gradient.std() + 1e-9) for gradient in np.gradient(grey)
    ]  # equal weight in x and y
    power = sum(abs(fft.rfft2(gradient, padded)) ** 2 for gradient in gradients)
    sums = fft.irfft2(power, padded)[np.ix_(lag_y, lag_x)]
    overlap = np.outer(1 - abs(lag_y) / height, 1 - abs(lag_x) / width)
    return (sums / overlap / max(sums.max(), 1e-9)).astype(np.float32)


def make_no_grid_error() -> InputError:
    return InputError(
        f"no square lens grid was found. It needs at least 2x2 lenses, each {_MIN_PITCH_PX} px or more across; "
        "if the scene is dark or cluttered, give `objects slice` a flat field with --flat."
    )
