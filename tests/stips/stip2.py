"""The points of Laptev's STIP 2.0, computed at every pixel and frame, and the measure of agreement with them."""

import cv2
import numpy as np
from scipy import ndimage

from tests.stips.oracle import filter_axis


def _smooth_volume(volume, sigma2, tau2):
    frames = [cv2.GaussianBlur(frame, (0, 0), sigma2**0.5, borderType=cv2.BORDER_REPLICATE) for frame in volume]
    return filter_axis(np.stack(frames), tau2, 0)


def _compute_response(video, sigma2, tau2):
    volume = _smooth_volume(video / np.float32(255), sigma2, tau2)
    gx, gy = (
        np.stack([cv2.Sobel(frame, -1, *order, borderType=cv2.BORDER_REPLICATE) for frame in volume]) * sigma2**0.5 / 2
        for order in ((1, 0), (0, 1))
    )
    gt = np.gradient(volume, axis=0) * tau2**0.5
    products = gx * gx, gy * gy, gt * gt, gx * gy, gx * gt, gy * gt
    xx, yy, tt, xy, xt, yt = (_smooth_volume(product, 2 * sigma2, 2 * tau2) for product in products)
    return xx * yy * tt + 2 * xy * xt * yt - xx * yt**2 - yy * xt**2 - tt * xy**2 - 0.0005 * (xx + yy + tt) ** 3


def compute_stip2_points(video):
    """t, y, x (from 0), sigma2 and tau2."""
    points = []
    for zoom in 1, 2, 4:
        for sigma2, tau2, first_frame in (4, 2, 7), (4, 4, 9), (8, 2, 7), (8, 4, 9):
            response = _compute_response(video, sigma2, tau2)
            is_peak = (response == ndimage.maximum_filter(response, 3)) & (response > 1e-9)
            peaks = np.argwhere(is_peak[first_frame:-1, 5:-5, 5:-5]) + np.array([first_frame, 5, 5])
            points += [(t, y * zoom, x * zoom, sigma2 * zoom**2, tau2) for t, y, x in peaks]
        video = np.stack([cv2.GaussianBlur(frame, (3, 3), 0)[::2, ::2] for frame in video])
    return np.array(points)


def match_points(actual, expected):
    """Whether each pair of (t, y, x, sigma2, tau2) rows is at the same scale, within 2 sigma and 2 frames."""
    differences = actual[:, None] - expected
    is_near = np.hypot(differences[..., 1], differences[..., 2]) <= 2 * expected[:, 3] ** 0.5
    return is_near & (abs(differences[..., 0]) <= 2) & (differences[..., 3:] == 0).all(axis=-1)


def measure_agreement(matched):
    """The smaller of the two lists' fractions of matched points."""
    return min(matched.any(axis=0).mean(), matched.any(axis=1).mean())
