"""The default model's input: the strongest STIPs of a volume, each with its position, time and optical flow."""

import numpy as np
from numpy.typing import NDArray

from ninesight.features.parameters import DEFAULT_POINTS, PointParameters
from ninesight.features.volumes import VOLUME_SHAPE, NormalizedVolume
from ninesight.focus.arrays import Float32Array, UInt8Array
from ninesight.stips.descriptors import CELL_COUNT, DESCRIPTOR_LENGTH, HOF_BINS, HOG_BINS
from ninesight.stips.detect import StipSettings, detect_stips

# One row per point: its weight; its layer; t, y and x from -0.5 to 0.5; the square roots of HOF over a wide and a
# narrow patch. HOG is omitted, because it describes the person and the background more than the gesture.
Points = NDArray[np.float32]
WEIGHT, LAYER, T, Y, X, FLOW = range(6)
POINT_COLUMN_COUNT = FLOW + 2 * CELL_COUNT * HOF_BINS


def extract_points(volume: NormalizedVolume, parameters: PointParameters = DEFAULT_POINTS) -> Points:
    """The points of two layers, by descending weight: the volume, and the volume minus its static background.

    The first layer keeps the body's outline. The second has neither the background nor the occluder's residue.
    """
    background = np.sort(volume.video[::4], axis=0)[len(volume.video) // 8]
    foreground = (volume.video - background.astype(np.int16)) * (volume.motion_mask >> 1) >> 7
    layers = (np.clip(base + foreground, 0, 255).astype(np.uint8) for base in (background, 128))
    points = np.vstack(
        [_extract_layer_points(index, video, volume.motion_mask, parameters) for index, video in enumerate(layers)]
    )
    return points[np.argsort(-points[:, WEIGHT], kind="stable")]


def get_flow_cells(points: Points) -> Float32Array:
    """The HOF columns as (points, patch, x, y, t, bin). The bins are right, down, left, up and static."""
    return points[:, FLOW:].reshape(-1, 2, 3, 3, 2, HOF_BINS)


def mirror_points(points: Points) -> Points:
    return _flip_axis(points, X, get_flow_cells(points)[:, :, ::-1, :, :, [2, 1, 0, 3, 4]])


def flip_points_vertically(points: Points) -> Points:
    return _flip_axis(points, Y, get_flow_cells(points)[:, :, :, ::-1, :, [0, 3, 2, 1, 4]])


def reverse_points_in_time(points: Points) -> Points:
    return _flip_axis(points, T, get_flow_cells(points)[:, :, :, :, ::-1, [2, 3, 0, 1, 4]])


def _extract_layer_points(
    layer: int, video: UInt8Array, motion_mask: UInt8Array, parameters: PointParameters
) -> Points:
    settings = StipSettings(
        parameters.threshold, parameters.levels, parameters.tau2, parameters.still_px, parameters.patch_sigmas
    )
    stips = detect_stips(video, settings)
    stips = stips[motion_mask[tuple(stips.points[:, :3].astype(int).T)] >= 128]
    stips = stips[np.argsort(-stips.responses, kind="stable")[: parameters.max_points_per_layer]]
    flow = stips.descriptors.reshape(-1, 2, DESCRIPTOR_LENGTH)[:, :, CELL_COUNT * HOG_BINS :]
    flow = np.sqrt(flow.reshape(-1, POINT_COLUMN_COUNT - FLOW))
    weights = (stips.responses / stips.responses[:1]) ** parameters.weight_exponent
    positions = stips.points[:, :3] / (np.array(VOLUME_SHAPE) - 1) - 0.5
    return np.column_stack([weights, np.full(len(stips), layer), positions, flow]).astype(np.float32)


def _flip_axis(points: Points, column: int, flipped_cells: Float32Array) -> Points:
    """A copy of `points` with the coordinate in `column` negated and the HOF replaced by `flipped_cells`."""
    flipped = np.hstack([points[:, :FLOW], flipped_cells.reshape(-1, POINT_COLUMN_COUNT - FLOW)])
    flipped[:, column] *= -1
    return flipped
