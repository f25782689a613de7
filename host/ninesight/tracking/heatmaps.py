"""Keypoints from heatmaps, with a fixed-lag hidden Markov model that chooses between a heatmap's modes.

Heatmaps are (keypoints, rows, columns) in a window that follows the neck. The neighbouring frames only select a mode;
the position comes from the frame's own heatmap, so a fast wave keeps its amplitude.
"""

from collections.abc import Sequence
from functools import cache

import numpy as np
from numpy.typing import NDArray

from ninesight.focus.arrays import Float32Array
from ninesight.tracking.poses import Keypoint

# A keypoint's move between analysed frames, as a mixture: (weight, deviation in cells of 60 mm).
_TRANSITIONS = ((0.5, 1.0), (0.5, 2.5))
_JUMP_DENSITY = 2e-4
_NEIGHBOUR_EXPONENT = 0.6  # below 1, as the network's errors in consecutive frames are correlated
_HANGING_HAND_CELLS, _HANGING_SIGMA_CELLS, _HANGING_PRIOR_GAIN = (3.5, 10.0), 2.5, 4.0  # outward, down
_OFFSETS = np.array([(x, y) for y in (-1, 0, 1) for x in (-1, 0, 1)])


def compute_likelihood(heatmaps: Float32Array) -> Float32Array:
    """Divide out the network's prior that hands hang: counted in every frame, it would override a faint raised hand."""
    return heatmaps / _make_prior(*heatmaps.shape[1:])


def propagate_belief(heatmaps: Float32Array) -> Float32Array:
    """The weight that `heatmaps` give to each cell of an adjacent frame."""
    _, row_count, column_count = heatmaps.shape
    heatmaps = normalize_heatmaps(heatmaps)
    density = np.full_like(heatmaps, _JUMP_DENSITY)
    for weight, sigma in _TRANSITIONS:
        density += weight * _make_blur_matrix(row_count, sigma) @ heatmaps @ _make_blur_matrix(column_count, sigma)
    return density**_NEIGHBOUR_EXPONENT


def compute_posterior(filtered: Float32Array, later: Sequence[Float32Array]) -> Float32Array:
    """The backward pass: combine a frame's forward belief with the likelihoods of the frames after it."""
    backward = np.ones_like(filtered)
    for likelihood in reversed(later):
        backward = propagate_belief(likelihood * backward)
    return normalize_heatmaps(filtered * backward)


def normalize_heatmaps(heatmaps: Float32Array) -> Float32Array:
    return heatmaps / heatmaps.sum(axis=(1, 2), keepdims=True)


def locate_keypoints(
    heatmaps: Float32Array, posterior: Float32Array, depth_maps: Float32Array
) -> tuple[NDArray, NDArray, NDArray]:
    """Each keypoint's x, y in cells, its depth, and the heatmap's mass in the 3x3 cells around the posterior's mode."""
    count, row_count, column_count = heatmaps.shape
    blurred = _make_blur_matrix(row_count, 0.7) @ posterior @ _make_blur_matrix(column_count, 0.7)
    rows, columns = np.divmod(blurred.reshape(count, -1).argmax(axis=1), column_count)
    cells = np.column_stack([columns.clip(1, column_count - 2), rows.clip(1, row_count - 2)])[:, None] + _OFFSETS
    patches = np.arange(count)[:, None], cells[..., 1], cells[..., 0]
    masses = heatmaps[patches].sum(axis=1)
    weights = heatmaps[patches] / masses[:, None]
    return (weights[..., None] * cells).sum(axis=1), (weights * depth_maps[patches]).sum(axis=1), masses.clip(0, 1)


@cache
def _make_prior(row_count: int, column_count: int) -> Float32Array:
    prior = np.ones((len(Keypoint), row_count, column_count), np.float32)
    y, x = np.arange(row_count)[:, None] - (row_count - 1) / 2, np.arange(column_count) - (column_count - 1) / 2
    for hand, side in ((Keypoint.LEFT_HAND, -1), (Keypoint.RIGHT_HAND, 1)):
        squared_cells = (x - side * _HANGING_HAND_CELLS[0]) ** 2 + (y - _HANGING_HAND_CELLS[1]) ** 2
        prior[hand] += _HANGING_PRIOR_GAIN * np.exp(-squared_cells / (2 * _HANGING_SIGMA_CELLS**2))
    return prior


@cache
def _make_blur_matrix(size: int, sigma: float) -> Float32Array:
    distances = np.arange(size) - np.arange(size)[:, None]
    return (np.exp(np.maximum(-0.5 * (distances / sigma) ** 2, -20)) / (sigma * np.sqrt(2 * np.pi))).astype(np.float32)
