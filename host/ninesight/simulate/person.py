"""The people in a scene: their positions, movements and ground truth."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.interpolate import PchipInterpolator

from ninesight.simulate.body import ARM_LIMB_COUNT, KNUCKLE_LIMB, SHOULDER_HEIGHT_MM, Array, Body
from ninesight.simulate.movements import FIDGETS, GESTURES, NONE_LABEL, REST_POSE, get_key_poses
from ninesight.simulate.raster import Floats
from ninesight.simulate.room import FLOOR_MM
from ninesight.simulate.scene import Scene

POSES_PER_S = 120  # computed in batches of one second, which is much faster, and interpolated
WALK_AMPLITUDE_MM, WALK_PERIOD_S, STRIDE_PERIOD_S = 2000.0, 14.0, 1.2  # of a walking bystander


@dataclass(frozen=True)
class MovementAnnotation:
    """One movement, from when the hand leaves its rest pose until it returns."""

    label: str  # "none" for a fidget
    start_s: float
    end_s: float
    hand: str
    depth_mm: float  # of the hand, the median over the movement
    subject: int


class Person:
    def __init__(
        self,
        scene: Scene,
        subject: int,
        movements: Sequence[str],
        offset_mm: float,
        distance_mm: float | None,
        walking: bool = False,
    ) -> None:
        subject_rng, take_rng = np.random.default_rng([1, subject]), np.random.default_rng([2, subject, scene.seed])
        self.body = Body(subject_rng)
        tempo, size = subject_rng.uniform(0.85, 1.15), subject_rng.uniform(0.85, 1.12)
        style = subject_rng.uniform(-1, 1, 7) * (0.07, 0.09, 0.06, 0.15, 0.2, 0.1, 0.1)
        self.distance_mm = distance_mm or take_rng.uniform(*scene.subject_range_mm)
        self._offset_mm, self._walking = offset_mm + take_rng.uniform(-60, 60), walking
        self._yaw_rad, self._phases = take_rng.uniform(-0.15, 0.15), take_rng.uniform(0, 2 * np.pi, 4)
        self._cached_limbs: tuple[int, Floats] | None = None

        keyframes: list[dict[float, Sequence[float]]] = [{-1.0: REST_POSE, 0.0: REST_POSE} for _ in range(2)]
        spans, start_s = [], scene.margin_s
        for requested_name in movements:
            name = str(take_rng.choice(list(FIDGETS))) if requested_name == NONE_LABEL else requested_name
            is_left_hand = bool(take_rng.uniform() < {"right": 0, "left": 1, "either": 0.5}[scene.hand])
            natural_s = (GESTURES | FIDGETS)[name].duration_s * tempo * take_rng.uniform(0.92, 1.08)
            end_s = start_s + (scene.gesture_s or natural_s / scene.speed)
            time_fractions, poses = np.split(get_key_poses(name, is_left_hand), [1], axis=1)
            if name in GESTURES:  # a fidget must touch the body, so no personal style is applied
                centre = poses[:, :2].mean(axis=0)
                poses[:, :2] = centre + (poses[:, :2] - centre) * size * take_rng.uniform(0.93, 1.07)
                poses += style
            poses[:, :3] += take_rng.normal(0, 0.02, 3) + take_rng.normal(0, 0.012, (len(poses), 3))
            times_s = start_s + (end_s - start_s) * time_fractions[:, 0] ** take_rng.uniform(0.92, 1.08)
            keyframes[is_left_hand] |= {start_s: REST_POSE, **dict(zip(times_s, poses, strict=True)), end_s: REST_POSE}
            spans.append((name if name in GESTURES else NONE_LABEL, start_s, end_s, is_left_hand))
            start_s = end_s + scene.pause_s * take_rng.uniform(0.85, 1.15)
        self._arm_splines = [PchipInterpolator(list(arm), list(arm.values())) for arm in keyframes]

        self.annotations = []
        for label, start_s, end_s, is_left_hand in spans:
            depth_mm = np.median(
                self._compute_limbs_at_times(np.linspace(start_s, end_s, 21))[
                    :, is_left_hand * ARM_LIMB_COUNT + KNUCKLE_LIMB, 1, 2
                ]
            )
            hand = "left" if is_left_hand else "right"
            self.annotations.append(MovementAnnotation(label, start_s, end_s, hand, float(depth_mm), subject))

    def compute_limbs(self, time_s: float) -> Floats:
        """(limbs, 2, 3) in the rig frame."""
        second, step = divmod(time_s * POSES_PER_S, POSES_PER_S)
        if self._cached_limbs is None or self._cached_limbs[0] != second:
            self._cached_limbs = (
                int(second),
                self._compute_limbs_at_times(second + np.linspace(0, 1, POSES_PER_S + 1)).astype(np.float32),
            )
        index = min(int(step), POSES_PER_S - 1)
        before, after = self._cached_limbs[1][index : index + 2]
        return before + np.float32(step - index) * (after - before)

    def compute_hand_mm(self, time_s: float) -> Floats:
        """The middle knuckle's position, for the hand whose movement is nearest to `time_s`."""
        nearest = min(
            self.annotations, key=lambda movement: max(movement.start_s - time_s, time_s - movement.end_s), default=None
        )
        return self.compute_limbs(time_s)[
            ARM_LIMB_COUNT * (nearest is not None and nearest.hand == "left") + KNUCKLE_LIMB, 1
        ]

    def _compute_limbs_at_times(self, times_s: Array) -> Array:
        poses = np.stack([arm(times_s.clip(arm.x[0], arm.x[-1])) for arm in self._arm_splines], axis=1)
        sway = np.sin(times_s[:, None] * (0.9, 0.37, 0.6, 2 * np.pi / WALK_PERIOD_S) + self._phases)
        x_mm = self._offset_mm + 5 * sway[:, 0] + 8 * sway[:, 1]
        yaw_rad, stride_rad = self._yaw_rad + 0.02 * sway[:, 2], np.zeros_like(times_s)
        if self._walking:
            x_mm += WALK_AMPLITUDE_MM * sway[:, 3]
            yaw_rad = np.pi / 2 * np.tanh(5 * np.cos(2 * np.pi * times_s / WALK_PERIOD_S + self._phases[3]))
            stride_rad = 0.35 * np.sin(2 * np.pi * times_s / STRIDE_PERIOD_S)
            poses[..., 2] += stride_rad[:, None] * (-0.8, 0.8)
        right, up, forward = np.moveaxis(self.body.compute_limbs(poses, stride_rad), -1, 0)
        # The trunk leans away from an arm that reaches out.
        lean = 0.035 * (poses[:, 1, 0] - poses[:, 0, 0])[:, None, None]
        right = right + lean * np.maximum(up + 550, 0)
        sin, cos = np.sin(yaw_rad)[:, None, None], np.cos(yaw_rad)[:, None, None]
        x = x_mm[:, None, None] - cos * right + sin * forward
        z = self.distance_mm + 8 * sway[:, 2, None, None] - sin * right - cos * forward
        return np.stack([x, FLOOR_MM - SHOULDER_HEIGHT_MM * self.body.scale - up, z], axis=-1)


def create_people(scene: Scene) -> list[Person]:
    """Every person in the scene, starting with the subject."""
    people = []
    subject, separation_mm = scene.subject or 0, 430.0 * bool(scene.partner)
    distance_mm = scene.distance_mm
    if scene.partner and not distance_mm:  # far enough for both to be in view
        distance_mm = scene.range_mm[1] if scene.range_mm else 2700
    if scene.subject is not None:
        people.append(Person(scene, subject, scene.gestures, scene.offset_mm - separation_mm, distance_mm))
    if scene.partner:
        people.append(Person(scene, subject + 1000, scene.partner, scene.offset_mm + separation_mm, distance_mm))
    if scene.bystander:
        walking = scene.bystander == "walking"
        bystander_offset_mm = 0 if walking else scene.offset_mm + (-750 if scene.offset_mm > 0 else 750)
        bystander_distance_mm = max((person.distance_mm for person in people), default=2300) + (500 if walking else 250)
        people.append(Person(scene, subject + 2000, (), bystander_offset_mm, bystander_distance_mm, walking))
    return people
