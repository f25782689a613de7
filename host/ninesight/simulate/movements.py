"""Gestures and fidgets, as key poses of the right arm.

A pose has seven values: the wrist's position relative to the shoulder in arm lengths (outward, up, forward), the
hand's rotation from the forearm's axis to upright, the palm's rotation from forward to inward (in right angles), and
the curl of the index finger and of the other fingers. A keyframe is a fraction of the movement's duration followed by
a pose. The arm is at REST_POSE before and after a movement.
"""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

NONE_LABEL = "none"
REST_POSE = (0.1, -0.97, 0.1, 0, 1.2, 0.3, 0.4)


@dataclass(frozen=True)
class Movement:
    duration_s: float
    keyframes: tuple[tuple[float, ...], ...]

    def reverse_time(self) -> Movement:
        return Movement(self.duration_s, tuple((1 - keyframe[0], *keyframe[1:]) for keyframe in self.keyframes[::-1]))


def _cycle_poses(start: float, end: float, count: int, *poses: tuple[float, ...]) -> tuple[tuple[float, ...], ...]:
    return tuple(
        (time_fraction, *poses[index % len(poses)])
        for index, time_fraction in enumerate(np.linspace(start, end, count))
    )


_INWARD_SWIPE = Movement(
    1.7,
    (
        (0.15, 0.35, -0.62, 0.4, 0.1, 0.9, 0.15, 0.2),
        (0.32, 0.55, -0.08, 0.52, 0.5, 0.4, 0, 0),
        (0.50, -0.02, -0.02, 0.72, 0.6, 0.5, 0, 0),
        (0.68, -0.58, -0.08, 0.55, 0.5, 0.9, 0, 0),
        (0.85, -0.25, -0.65, 0.45, 0.1, 1.2, 0.15, 0.2),
    ),
)
_LIFTED_POSE = (0.2, -0.55, 0.5, 0.1, 0.8, 0.2, 0.25)

GESTURES = {
    "wave": Movement(
        2.1,
        (
            (0.12, *_LIFTED_POSE),
            *_cycle_poses(0.27, 0.75, 5, (0.55, 0.1, 0.4, 0.3, 0, 0, 0), (0.14, 0.2, 0.44, 0.3, 0, 0, 0)),
            (0.88, *_LIFTED_POSE),
        ),
    ),
    "swipe_left": _INWARD_SWIPE,  # towards the performer's own left
    "swipe_right": _INWARD_SWIPE.reverse_time(),
    "circle": Movement(
        2.3,
        _cycle_poses(
            0.22,
            0.78,
            9,
            *(
                (0.1 + 0.36 * np.sin(angle), 0.08 - 0.36 * np.cos(angle), 0.68, 0.5, 0.3, 0, 1)
                for angle in np.arange(8) * np.pi / 4
            ),
        ),
    ),
    "push": Movement(
        1.9,
        (
            (0.14, *_LIFTED_POSE),
            *_cycle_poses(0.3, 0.7, 3, (0.2, -0.08, 0.36, 1, 0, 0.8, 0.8), (0.02, 0.08, 0.95, 1, 0, 0, 0)),
            (0.86, *_LIFTED_POSE),
        ),
    ),
    "raise": Movement(
        2.0,
        (
            (0.2, 0.8, -0.45, 0.15, 0, 0.3, 0.1, 0.1),
            (0.36, 0.85, 0.25, 0.2, 0.1, 0, 0, 0),
            (0.54, 0.35, 0.62, 0.25, 0.5, 0, 0, 0),
            (0.7, 0.25, 0.15, 0.42, 0.6, 0, 1, 1),
            (0.85, *_LIFTED_POSE),
        ),
    ),
}
# The left arm keeps a swipe's direction by mirroring the opposite one.
MIRRORED_GESTURES = {"swipe_left": "swipe_right", "swipe_right": "swipe_left"}

FIDGETS = {
    "scratch_head": Movement(
        2.6,
        (
            (0.15, 0.05, -0.45, 0.45, 0, 1, 0.3, 0.4),
            *_cycle_poses(
                0.33, 0.68, 4, (-0.05, 0.25, 0.2, 0.1, 1.3, 0.6, 0.6), (-0.06, 0.28, 0.19, 0.1, 1.3, 0.3, 0.3)
            ),
            (0.85, 0.05, -0.45, 0.45, 0, 1, 0.3, 0.4),
        ),
    ),
    "check_watch": Movement(2.2, _cycle_poses(0.3, 0.7, 2, (-0.3, -0.38, 0.5, 0, 0.4, 0.8, 0.9))),
    "hand_on_hip": Movement(2.4, _cycle_poses(0.25, 0.75, 2, (0.08, -0.68, 0.1, 0, 1.6, 0.3, 0.3))),
    "brush_shirt": Movement(
        1.9, _cycle_poses(0.28, 0.75, 4, (-0.18, -0.48, 0.3, 0, 1.8, 0.1, 0.1), (-0.12, -0.66, 0.3, 0, 1.8, 0.1, 0.1))
    ),
}
DEFAULT_GESTURES = ("wave", "swipe_left", "swipe_right")


def get_key_poses(name: str, left_hand: bool) -> NDArray[np.float64]:
    """(keyframes, 8): the fraction of the duration, then the pose."""
    return np.array((GESTURES | FIDGETS)[MIRRORED_GESTURES.get(name, name) if left_hand else name].keyframes)
