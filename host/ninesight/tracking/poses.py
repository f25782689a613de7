"""The tracker's output: one `Pose` for each person on each analysed frame."""

from dataclasses import dataclass
from enum import IntEnum

import numpy as np
from numpy.typing import NDArray


class Keypoint(IntEnum):
    """Row index in a pose's arrays.

    Left and right are the image's, by the shoulder that the arm is attached to. For a person who faces the rig,
    `LEFT_HAND` is their anatomical right hand: a low-contrast silhouette does not show which way it faces.
    """

    HEAD = 0  # centre of the head
    NECK = 1  # midpoint of the shoulders
    PELVIS = 2
    LEFT_SHOULDER = 3
    LEFT_ELBOW = 4
    LEFT_HAND = 5  # centre of the palm
    RIGHT_SHOULDER = 6
    RIGHT_ELBOW = 7
    RIGHT_HAND = 8


@dataclass(frozen=True, slots=True, eq=False)
class Pose:
    """One person's keypoints at one time."""

    track_id: int  # constant while the person is tracked, and never reused
    time_s: float  # of the frame that the keypoints describe
    depth_mm: float  # of the torso
    is_depth_measured: bool  # False without parallax or a depth sensor: inferred from the body's apparent size
    confidence: float  # probability that the track is a person
    keypoints_px: NDArray[np.float32]  # (9, 2) x, y in the reference view
    keypoints_mm: NDArray[np.float32]  # (9, 3) x right, y down, z away, in the rig frame; each hand has its own z
    keypoint_confidences: NDArray[np.float32]  # (9,) probability that the keypoint is within 100 mm in x, y
    body_scale: float = 1.0  # apparent size over that of a person 1750 mm tall; 1 unless the depth is measured
