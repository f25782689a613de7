"""Sub-pixel corner refinement by point symmetry (after Schoeps et al., "Why having 10,000 parameters...", CVPR 2020).

In the board's plane, a chessboard corner is invariant under a 180-degree rotation, regardless of blur, gamma or bloom.
Board coordinates are in squares.
"""

from collections.abc import Callable

import cv2
import numpy as np
from numpy.typing import NDArray
from scipy.ndimage import map_coordinates

from ninesight_calibration.board import Board

Points = NDArray[np.float64]
Warp = Callable[[Points], Points]

WINDOW_RADIUS_PX = 15
MAX_ASYMMETRY = 0.4  # relative to the patch's standard deviation; a higher value indicates occlusion or glare
SATURATION_LEVEL = 252


def fit_warp(coordinates: Points, pixels: Points) -> Warp:
    """Fit a map from board coordinates to pixels: a homography, plus a cubic polynomial for the lens distortion."""
    homography = cv2.findHomography(coordinates, pixels)[0]
    centre, radius = coordinates.mean(axis=0), np.ptp(coordinates, axis=0).max() / 2

    def apply_homography(points: Points) -> Points:
        return np.asarray(cv2.perspectiveTransform(points.reshape(1, -1, 2), homography), float).reshape(points.shape)

    def compute_monomials(points: Points) -> Points:
        x, y = np.moveaxis((points - centre) / radius, -1, 0)
        xx, yy = x * x, y * y
        return np.stack([np.ones_like(x), x, y, xx, x * y, yy, xx * x, xx * y, x * yy, yy * y], axis=-1)

    if len(coordinates) < 24:
        return apply_homography
    design, residuals_px = compute_monomials(coordinates), pixels - apply_homography(coordinates)
    coefficients = np.linalg.solve(design.T @ design + 1e-3 * np.eye(10), design.T @ residuals_px)
    return lambda points: apply_homography(points) + compute_monomials(points) @ coefficients


def sample_bilinear(image: NDArray, pixels: Points) -> Points:
    return np.asarray(map_coordinates(image, [pixels[..., 1], pixels[..., 0]], float, order=1, mode="nearest"))


def refine_corners(
    image: NDArray[np.float32], board: Board, warp: Warp, coordinates: Points, pixels: Points
) -> tuple[Points, NDArray[np.bool_]]:
    """Return the refined `pixels` of the corners at `coordinates`, and a validity mask. `image` is lightly smoothed."""
    square_px = np.median(np.linalg.norm(warp(coordinates + 0.5) - warp(coordinates - 0.5), axis=1)) / np.sqrt(2)
    radius = float(np.clip(WINDOW_RADIUS_PX / square_px, 0.3, 0.45))  # in squares
    half = int(np.clip(radius * square_px / 1.3, 4, 12))
    steps = np.linspace(-radius, radius, 2 * half + 1)
    window = np.stack(np.meshgrid(steps, steps), axis=-1)
    weight = np.clip(1.2 - (window**2).sum(axis=-1) / radius**2, 0, 1)
    if board.dictionary:
        # Mask the markers, which may be printed off centre. If the margin is under 4 px, include their black borders.
        margin = (1 - board.marker_mm / board.square_mm) / 2
        border = (1 - 2 * margin) / (board.marker_dictionary.markerSize + 2)
        weight *= np.abs(window).min(axis=-1) < (0.65 * margin if margin * square_px > 4 else margin + 0.3 * border)

    offsets_px = warp(coordinates[:, None, None] + window) - warp(coordinates)[:, None, None]
    x_step_px = (offsets_px[:, half, half + 1] - offsets_px[:, half, half - 1]) / 2
    y_step_px = (offsets_px[:, half + 1, half] - offsets_px[:, half - 1, half]) / 2
    refined_px = pixels.copy()
    for _ in range(8):
        patch = sample_bilinear(image, refined_px[:, None, None] + offsets_px)
        asymmetry = patch - patch[:, ::-1, ::-1]
        gradient_y, gradient_x = np.gradient(patch + patch[:, ::-1, ::-1], axis=(1, 2))
        # The last two parameters model an illumination gradient across the patch.
        jacobian = np.stack([gradient_x, gradient_y, patch * window[..., 0], patch * window[..., 1]], axis=-1)
        jacobian = jacobian.reshape(len(pixels), -1, 4)
        weighted = jacobian.swapaxes(1, 2) * weight.ravel()
        step = np.linalg.solve(
            weighted @ jacobian + 1e-6 * np.eye(4), -weighted @ asymmetry.reshape(len(pixels), -1, 1)
        )
        step = step[:, :2, 0].clip(-1.5, 1.5)
        refined_px += step[:, :1] * x_step_px + step[:, 1:] * y_step_px
        if np.percentile(np.abs(step), 90) < 0.003:
            break

    def average_window(values: Points) -> Points:
        return np.asarray((values * weight).sum(axis=(1, 2)) / weight.sum())

    contrast = np.abs(average_window(patch * np.sign(window[..., 0] * window[..., 1])))
    deviation = np.sqrt(average_window((patch - average_window(patch)[:, None, None]) ** 2))
    outline_px = refined_px[:, None] + offsets_px[:, [0, half, half, -1], [half, 0, -1, half]]
    is_inside = ((outline_px >= 0) & (outline_px <= np.array(image.shape[::-1]) - 1)).all(axis=(1, 2))
    has_converged = (np.abs(step).max(axis=1) < 0.1) & (np.linalg.norm(refined_px - pixels, axis=1) < 0.3 * square_px)
    is_symmetric = np.sqrt(average_window(asymmetry**2)) < MAX_ASYMMETRY * deviation
    return refined_px, is_inside & has_converged & (contrast > 0.25 * deviation) & is_symmetric


def measure_brightness(image: NDArray[np.float32], coordinates: Points, pixels: Points) -> Points:
    """Return the mean level over one square's area around each corner, which is blur-invariant; NaN if saturated."""
    steps = np.linspace(-0.5, 0.5, 13)
    window = np.stack(np.meshgrid(steps, steps), axis=-1).reshape(-1, 2)
    patch = sample_bilinear(image, fit_warp(coordinates, pixels)(coordinates[:, None] + window))
    weight = np.cos(np.pi * window).prod(axis=1)
    return np.where(patch.max(axis=1) < SATURATION_LEVEL, patch @ weight / weight.sum(), np.nan)
