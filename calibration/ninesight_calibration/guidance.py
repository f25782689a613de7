"""Operator guidance: each camera's sharpness and overlap, and the next board pose."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import cv2
import numpy as np
from numpy.typing import NDArray

from ninesight_calibration.board import Board
from ninesight_calibration.bundle import FloatArray, PoseDetections
from ninesight_calibration.camera import Camera, Size
from ninesight_calibration.detection import BoardDetection
from ninesight_calibration.initial_estimate import estimate_board_pose
from ninesight_calibration.observations import CalibrationObservations

MIN_POSE_COUNT, MAX_POSE_COUNT = 12, 30
MIN_ZONE_COVERAGE = 0.3
MIN_TILT = np.sin(np.radians(17))
# A pose is novel if it exceeds any of these.
NOVEL_TILT, NOVEL_COVERAGE, NOVEL_DISTANCE_RATIO = np.sin(np.radians(12)), 0.025, 1.25
# The edge nearest the rig, and the direction of the board's normal. The operator faces the cameras, so the left of
# the image is the operator's right.
TILT_DIRECTIONS = {"left": (1, 0), "right": (-1, 0), "top": (0, -1), "bottom": (0, 1)}


def measure_sharpness(image: NDArray[np.uint8]) -> float:
    """Return the ratio of fine to coarse band-pass energy, which is nearly independent of exposure and contrast."""
    fine, middle, coarse = (cv2.GaussianBlur(image.astype(np.float32), (0, 0), sigma) for sigma in (0.8, 1.6, 3.2))
    return float(cv2.norm(fine, middle, cv2.NORM_L2SQR) / (cv2.norm(middle, coarse, cv2.NORM_L2SQR) + 1))


def measure_motion_px(board: Board, pose: PoseDetections, previous_pose: PoseDetections) -> float:
    """Return the median over cameras of the corners' displacement; infinity if no camera detected both poses."""
    displacements_px = []
    for current, previous in zip(pose, previous_pose, strict=True):
        if current and previous:
            candidates_px = [np.inf]
            for permutation in board.symmetry_permutations:
                ids, rows, previous_rows = np.intersect1d(permutation[current.ids], previous.ids, return_indices=True)
                if len(ids):
                    offsets_px = current.pixels[rows] - previous.pixels[previous_rows]
                    candidates_px.append(np.linalg.norm(offsets_px, axis=1).mean())
            displacements_px.append(min(candidates_px))
    return float(np.median(displacements_px)) if displacements_px else np.inf


def select_guide_camera(board: Board, pose: PoseDetections) -> int | None:
    """Return the index of the camera to which instructions refer: oriented like the majority, and central."""
    indices = np.array([index for index, detection in enumerate(pose) if detection])
    if not len(indices):
        return None
    homographies = np.array([_fit_homography(board, detection) for detection in pose if detection])
    x_axes = homographies[:, :2, 0]
    is_aligned = x_axes @ x_axes.T > 0
    is_upright = is_aligned[is_aligned.sum(axis=1).argmax()]
    centres_px = homographies[is_upright, :2, 2]
    return int(indices[is_upright][np.linalg.norm(centres_px - np.median(centres_px, axis=0), axis=1).argmin()])


def measure_overlap(board: Board, detection: BoardDetection, guide: BoardDetection, size: Size) -> tuple[float, str]:
    """Return the fraction of the guide's view that a camera covers at the board's distance, and where to turn it."""
    return max(
        _intersect_views(replace(detection, ids=permutation[detection.ids]), guide, size)
        for permutation in board.symmetry_permutations
    )


def _intersect_views(detection: BoardDetection, guide: BoardDetection, size: Size) -> tuple[float, str]:
    ids, rows, guide_rows = np.intersect1d(detection.ids, guide.ids, return_indices=True)
    if len(ids) < 3:
        return 0.0, ""
    guide_from_view = cv2.estimateAffinePartial2D(detection.pixels[rows], guide.pixels[guide_rows], method=cv2.LMEDS)[0]
    bounds = np.array([[(0, 0), (size[0], 0), size, (0, size[1])]], np.float32)
    outline = cv2.transform(bounds, guide_from_view)
    fraction = cv2.intersectConvexConvex(bounds[0], outline[0])[0] / (size[0] * size[1])
    x, y = outline[0].mean(axis=0) / size - 0.5
    return fraction, ("left" if x > 0 else "right") if abs(x) > abs(y) else ("up" if y > 0 else "down")


@dataclass(frozen=True)
class BoardPose:
    """The board's approximate pose in the guide camera, before any intrinsics are known."""

    centre: FloatArray  # as fractions of the image's width and height
    tilt: FloatArray  # x and y of its normal
    distance_mm: float

    @classmethod
    def from_detection(cls, board: Board, detection: BoardDetection, size: Size) -> Self:
        camera = Camera(name="guide", resolution=size, focal_px=(size[0],) * 2, centre_px=(size[0] / 2, size[1] / 2))
        transform = estimate_board_pose(board, camera, detection)
        tilt = transform[:2, 2] * np.sign(transform[2, 2])
        return cls(camera.project_points(transform[:3, 3]) / size, tilt, float(transform[2, 3]))


class PoseGuidance:
    """The coverage and tilts that the captured poses lack. Construct a new instance after each capture."""

    def __init__(self, observations: CalibrationObservations, guide_index: int, camera_indices: Sequence[int]) -> None:
        """Only the coverage of the cameras at `camera_indices` is required."""
        self._observations, self._guide_index, self._camera_indices = observations, guide_index, camera_indices
        self._board_poses = list(filter(None, map(self._estimate_pose, observations.poses)))
        tilts = np.reshape([board_pose.tilt for board_pose in self._board_poses], (-1, 2))
        self.missing_tilts = [
            edge for edge, direction in TILT_DIRECTIONS.items() if not (tilts @ direction > MIN_TILT).any()
        ]
        self._coverage_masks = [observations.compute_coverage_map(index) > 0 for index in camera_indices]
        self._zone_coverage = observations.compute_zone_coverage(guide_index)
        self._lacks_coverage = min(map(observations.compute_coverage_fraction, camera_indices)) < MIN_ZONE_COVERAGE

    @property
    def progress(self) -> float:
        pose_count = len(self._observations.poses)
        coverage_progress = np.minimum(self._zone_coverage / MIN_ZONE_COVERAGE, 1).mean()
        progress = (coverage_progress + 1 - len(self.missing_tilts) / 4 + min(pose_count / MIN_POSE_COUNT, 1)) / 3
        return float(
            min(1, max(pose_count / MAX_POSE_COUNT, min(progress, 0.95) if self._lacks_coverage else progress))
        )

    @property
    def target(self) -> tuple[float, float]:
        """The centre of the least covered zone of the guide's image, as fractions of its width and height."""
        row, col = np.unravel_index(np.argmin(self._zone_coverage), self._zone_coverage.shape)
        return float(0.2 + 0.3 * col), float(0.2 + 0.3 * row)

    def is_novel_pose(self, pose: PoseDetections) -> bool:
        """Whether `pose` adds coverage, or differs from every captured pose in tilt or distance."""
        single_pose = replace(self._observations, poses=[pose])
        for index, mask in zip(self._camera_indices, self._coverage_masks, strict=True):
            if ((single_pose.compute_coverage_map(index) > 0) & ~mask).mean() > NOVEL_COVERAGE:
                return True
        current = self._estimate_pose(pose)
        return current is not None and all(
            np.linalg.norm(current.tilt - captured.tilt) > NOVEL_TILT
            or abs(np.log(current.distance_mm / captured.distance_mm)) > np.log(NOVEL_DISTANCE_RATIO)
            for captured in self._board_poses
        )

    def format_instruction(self, pose: PoseDetections) -> str:
        current = self._estimate_pose(pose)
        if current is None:
            return "Bring the board into the middle of the view, facing the cameras."
        x, y = self.target - current.centre
        directions = ["to your left" if x > 0 else "to your right"] if abs(x) > 0.1 else []
        directions += ["down" if y > 0 else "up"] if abs(y) > 0.1 else []
        edge = (self.missing_tilts or list(TILT_DIRECTIONS)[len(self._observations.poses) % 4 :])[0]
        translation = f"Move the board {' and '.join(directions)}" if directions else "Come nearer"
        return f"{translation}, and tilt it 30 degrees, with its {edge} edge toward the cameras."

    def _estimate_pose(self, pose: PoseDetections) -> BoardPose | None:
        detection, size = pose[self._guide_index], self._observations.sizes[self._guide_index]
        return BoardPose.from_detection(self._observations.board, detection, size) if detection else None


def _fit_homography(board: Board, detection: BoardDetection) -> FloatArray:
    return np.asarray(cv2.findHomography(board.corners_mm[detection.ids, :2], detection.pixels)[0], float)
