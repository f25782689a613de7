"""Converts examples to the hand that was not recorded, without reversing the direction of a gesture."""

import re
from collections.abc import Callable, Mapping, Sequence

import numpy as np

from ninesight.features.points import WEIGHT, Points, X, Y, get_flow_cells, mirror_points, reverse_points_in_time
from ninesight.focus.arrays import Float32Array

type PointTransform = Callable[[Points], Points]

_DIRECTION_PATTERN = re.compile(r"left|right|clockwise|(?<![a-z])[ac]?cw(?![a-z])", re.IGNORECASE)
# As fractions of the total flow.
_MIN_NET_FLOW = 0.045  # horizontal flow and rotation combined
_MIN_SWIPE_FLOW = 0.07  # horizontal flow alone
# Cosine similarities to another label.
_OPPOSITE_SIMILARITY = 0.5  # above this for the time-reversed gesture, that label is its opposite
_CONFLICT_SIMILARITY = 0.65  # above this for the transformed gesture, it would be mistaken for that label


def select_hand_transforms(
    points_by_label: Mapping[str, Sequence[Points]], encode_points: Callable[[Points], Float32Array]
) -> dict[str, PointTransform]:
    """The transform that converts each label's examples to the other hand. Labels without a safe one are omitted."""

    def compute_mean_vector(point_sets: Sequence[Points]) -> Float32Array:
        return np.mean([encode_points(points) for points in point_sets], axis=0)

    def resembles_other_label(label: str, transform: PointTransform, min_similarity: float) -> bool:
        vector = compute_mean_vector([transform(points) for points in points_by_label[label]])
        similarities = {other: _compute_cosine(vector, mean) for other, mean in mean_vectors.items()}
        own_similarity = similarities.pop(label)
        return max(similarities.values(), default=0) > max(min_similarity, own_similarity)

    mean_vectors = {label: compute_mean_vector(point_sets) for label, point_sets in points_by_label.items()}
    transforms: dict[str, PointTransform] = {}
    for label, point_sets in points_by_label.items():
        horizontal_flow, rotation = np.mean([_measure_net_flow(points) for points in point_sets], axis=0)
        names_direction = bool(_DIRECTION_PATTERN.search(label))
        # Many gestures rise along one path and fall along another, so net flow alone does not imply a direction.
        is_directed = np.hypot(horizontal_flow, rotation) > _MIN_NET_FLOW and (
            names_direction
            or abs(horizontal_flow) > _MIN_SWIPE_FLOW
            or resembles_other_label(label, reverse_points_in_time, _OPPOSITE_SIMILARITY)
        )
        transform = _mirror_and_reverse_points if is_directed else mirror_points
        if (is_directed or not names_direction) and not resembles_other_label(label, transform, _CONFLICT_SIMILARITY):
            transforms[label] = transform
    return transforms


def is_time_reversed(transform: PointTransform) -> bool:
    return transform is _mirror_and_reverse_points


def _mirror_and_reverse_points(points: Points) -> Points:
    """Mirroring inverts a swipe's or a circle's direction and time reversal restores it, so only the hand changes."""
    return mirror_points(reverse_points_in_time(points))


def _measure_net_flow(points: Points) -> tuple[float, float]:
    """The two flow components that mirroring negates: horizontal flow, and rotation about the centroid."""
    right, down, left, up, _ = (get_flow_cells(points)[:, 1] ** 2).mean(axis=(1, 2, 3)).T
    weights = points[:, WEIGHT] ** 2 / (points[:, WEIGHT] ** 2).sum()
    x, y = points[:, X] - weights @ points[:, X], points[:, Y] - weights @ points[:, Y]
    rms_radius = (weights @ (x * x + y * y) + 1e-9) ** 0.5
    return weights @ (right - left), weights @ (x * (down - up) - y * (right - left)) / rms_radius


def _compute_cosine(a: Float32Array, b: Float32Array) -> float:
    return float(a @ b / (np.linalg.norm(a) * np.linalg.norm(b) + 1e-9))
