"""Simulated trajectories with the tracker's errors: performances of random gesture classes, and everyday motion."""

from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from ninesight.features.trajectories import Trajectory
from ninesight.simulate.everyday import GestureSpan, generate_motion, generate_performances
from ninesight.simulate.gesture_classes import GestureClass, sample_gesture_class
from ninesight.training.trajectories.tracker_errors import FPS, simulate_tracking

GESTURES_PER_PERSON, SECONDS_PER_PERSON = 16, 60


def write_dataset(path: Path, class_count: int = 20_000, performance_count: int = 5, everyday_hours: int = 15) -> None:
    """`spans` is (performances, classes, 3): the start and end times within `gestures`, and the side."""
    rng = np.random.default_rng(1)
    classes = [sample_gesture_class(rng) for _ in range(class_count)]
    spans, parts, offset_s = np.zeros((performance_count, class_count, 3)), [], 0.0
    for performance_spans in spans:
        for indices in rng.permutation(class_count).reshape(-1, GESTURES_PER_PERSON):
            trajectory, gestures = track_performances(rng, [classes[index] for index in indices])
            performance_spans[indices] = [
                (offset_s + gesture.start_s, offset_s + gesture.end_s, gesture.is_left_arm) for gesture in gestures
            ]
            parts.append(trajectory.samples.astype(np.float16))
            offset_s += len(trajectory.samples) / FPS
    everyday = [trajectory.samples.astype(np.float16) for trajectory in track_everyday_motion(rng, everyday_hours)]
    is_periodic = [each.is_periodic for each in classes]
    np.savez(path, gestures=np.vstack(parts), spans=spans, is_periodic=is_periodic, everyday=np.vstack(everyday))


def track_performances(
    rng: np.random.Generator, classes: Sequence[GestureClass]
) -> tuple[Trajectory, list[GestureSpan]]:
    motion = generate_performances(rng, classes, FPS)
    return simulate_tracking(rng, motion.joints_mm), motion.gestures


def track_everyday_motion(rng: np.random.Generator, hours: int) -> Iterator[Trajectory]:
    for _ in range(hours * 3600 // SECONDS_PER_PERSON):
        yield simulate_tracking(rng, generate_motion(rng, SECONDS_PER_PERSON, FPS).joints_mm)
