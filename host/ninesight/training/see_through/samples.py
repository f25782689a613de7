"""Training samples: the networks' features at random points of a synthetic clip, with the true values."""

from collections.abc import Iterator
from itertools import cycle, islice
from typing import NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray

from ninesight.focus.arrays import Float32Array, UInt8Array
from ninesight.focus.clear.network import Networks
from ninesight.focus.clear.tracker import SceneTracker
from ninesight.focus.geometry import DepthPlanes
from ninesight.training.see_through.scenes import GRID_OFFSETS, RIG, SIZE, SyntheticClip, SyntheticFrame

_POINTS_PER_ITERATION = 500
_MOVING_POINT_COUNT = 80  # a hand matters more than its area suggests


class PointSamples(NamedTuple):
    """The first axis is the point. Errors are grey levels minus the true grey level."""

    ray_features: UInt8Array  # (points, views, features)
    ray_errors: Float32Array  # (points, views)
    view_weights: Float32Array  # (points, views), 0 where there is no ray
    opacities: Float32Array  # (points, views)
    neighbourhood_errors: Float32Array  # (points, 1)
    pixel_features: UInt8Array  # (points, features)
    candidate_errors: Float32Array  # (points, candidates)


def sample_clip(
    clip: SyntheticClip, networks: Networks, iteration_count: int, rng: np.random.Generator
) -> Iterator[PointSamples]:
    """Play `clip` forwards and backwards through `networks`, and sample each iteration that classifies rays."""
    valid_mask = np.full((len(RIG.cameras), *SIZE[::-1]), 255, np.uint8)
    tracker = SceneTracker(DepthPlanes(RIG, SIZE), valid_mask, RIG.reference, RIG.working_distance_mm[0], networks)
    frames = cycle(clip.frames + clip.frames[-2:0:-1])
    iterations = (
        frame
        for frame in frames
        for is_key_frame in tracker.iterate_frame(frame.channels, clip.present, clip.depth_mm)
        if is_key_frame
    )
    for frame in islice(iterations, iteration_count):
        pixels = rng.integers(frame.unoccluded.size, size=_POINTS_PER_ITERATION)
        if frame.moving_mask.any():
            pixels[:_MOVING_POINT_COUNT] = rng.choice(np.flatnonzero(frame.moving_mask), _MOVING_POINT_COUNT)
        yield _sample_points(clip, frame, tracker, *np.divmod(pixels, SIZE[0]))


def _sample_points(
    clip: SyntheticClip, frame: SyntheticFrame, tracker: SceneTracker, ys: NDArray, xs: NDArray
) -> PointSamples:
    positions = (np.stack([xs, ys], 1) - GRID_OFFSETS[:, None] * frame.disparities_px[ys, xs, None]).astype(np.float32)
    levels = [
        cv2.remap(view, xy[:, :1], xy[:, 1:], cv2.INTER_LINEAR)
        for view, xy in zip(tracker.views, positions, strict=True)
    ]
    is_valid = ((positions >= 0) & (positions <= np.array(SIZE) - 1)).all(2).T & clip.present
    columns, rows = np.rint(positions).clip(0, np.array(SIZE) - 1).astype(int).T
    rays = np.arange(len(positions)), rows, columns
    true_levels = frame.unoccluded[ys, xs, None] * np.float32(tracker.scale)
    return PointSamples(
        np.moveaxis(tracker.features, 0, 3)[rays],
        np.hstack(levels) - true_levels,
        is_valid * (255 * tracker.view_weights),
        frame.opacities[rays] / np.float32(255),
        tracker.scene.neighbourhood[ys, xs, None] - true_levels,
        tracker.filter.features[:, ys, xs].T,
        tracker.filter.candidates[:, ys, xs].T - true_levels,
    )
