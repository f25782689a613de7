"""Harris3D, HOG and HOF computed directly from their definitions: whole volumes, plain filters, double precision."""

import cv2
import numpy as np
from scipy import ndimage


def filter_axis(volume, variance, axis, is_derivative=False, mode="nearest"):
    steps = np.arange(-(radius := 2 * round(1.5 * variance**0.5)), radius + 1)
    gaussian = np.exp(-(steps**2) / (2 * variance))
    taps = steps * gaussian / (steps**2 @ gaussian) if is_derivative else gaussian / gaussian.sum()
    return ndimage.correlate1d(volume, taps, axis, mode=mode)


def _compute_histograms(bins, weights, count, t, y, x, sigma, radius_frames):
    cells = np.zeros((3, 3, 2, count))
    for (i, j, k), _ in np.ndenumerate(cells[..., 0]):
        # A cell holds the even pixels inside it.
        xs, ys = (
            slice(*(max(int(np.ceil((centre + 6 * sigma * (n + edge)) / 2)), 0) for edge in (-1.5, -0.5)))
            for centre, n in ((x, i), (y, j))
        )
        cell = slice(max(t + radius_frames * (k - 1), 0), t + radius_frames * k), ys, xs
        cells[i, j, k] = np.bincount(bins[cell].ravel(), weights[cell].ravel(), count)
    cells[cells.sum(axis=-1) == 0] = 1 if count == 4 else np.eye(5)[4]
    return (cells / cells.sum(axis=-1, keepdims=True)).ravel()


class ReferenceScale:
    """One of the twelve scales of a video. Positions are in pixels of the input video."""

    def __init__(self, video, sigma2, tau2, stride=2):
        self.zoom, self.tau2, pyramid_variance = 1, tau2, 0.0
        volume = video / 255
        while sigma2 > 8:
            volume = np.stack([cv2.pyrDown(frame) for frame in volume])
            self.zoom, sigma2, pyramid_variance = 2 * self.zoom, sigma2 / 4, (pyramid_variance + 1) / 4
        self.sigma2, variances = sigma2, (tau2, sigma2 - pyramid_variance, sigma2 - pyramid_variance)
        self.gradient = np.stack([volume] * 3)  # t, y, x
        for component in range(3):
            for axis, variance in enumerate(variances):
                self.gradient[component] = filter_axis(
                    self.gradient[component], variance, axis, is_derivative=axis == component
                )
            self.gradient[component] *= (tau2 if component == 0 else sigma2) ** 0.5
        self.gradient, window_variance = self.gradient[..., ::stride, ::stride], 2 * sigma2 / stride**2
        products = np.einsum("i...,j...->...ij", self.gradient, self.gradient)
        self.in_space = filter_axis(
            filter_axis(products, window_variance, 1, mode="constant"), window_variance, 2, mode="constant"
        )
        moments = filter_axis(self.in_space, 2 * tau2, 0)
        self.response = np.linalg.det(moments) - 0.0005 * np.trace(moments, axis1=-2, axis2=-1) ** 3

    def find_peaks(self, threshold):
        """t, y and x of the maxima among the even pixels."""
        is_peak = (self.response == ndimage.maximum_filter(self.response, 3)) & (self.response > threshold)
        return (np.argwhere(is_peak[1:-1, 1:-1, 1:-1]) + 1) * (1, 2 * self.zoom, 2 * self.zoom)

    def build_descriptor_function(self):
        _, gy, gx = self.gradient
        gradient_bins = np.rint(np.arctan2(gy, gx) / (np.pi / 4)).astype(int) % 4
        space = self.in_space[..., 1:, 1:]
        damping = 2e-6 + 0.01 * np.trace(space, axis1=-2, axis2=-1)
        flow = -np.linalg.solve(space + damping[..., None, None] * np.eye(2), self.in_space[..., 1:, :1])[..., 0]
        down, right = np.moveaxis(flow, -1, 0) * (self.sigma2 / self.tau2) ** 0.5
        direction = np.rint(np.arctan2(down, right) / (np.pi / 2)).astype(int) % 4
        flow_bins = np.where(np.hypot(down, right) <= 0.25, 4, direction)
        votes = (gradient_bins, np.hypot(gx, gy), 4), (flow_bins, np.ones_like(gx), 5)

        def compute_descriptor(t, y, x):
            patch = int(t), y / self.zoom, x / self.zoom, self.sigma2**0.5, round(4 * self.tau2**0.5)
            return np.concatenate([_compute_histograms(*each, *patch) for each in votes])

        return compute_descriptor
