"""Estimate and remove the time offsets between recordings, from the motion of the board.

Each camera alone gives a trajectory of the board in its own frame. At the true offset, and only there, one rigid
transform maps a camera's trajectory onto the reference camera's. Times are frame indices, and may be fractional.
"""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace

import cv2
import numpy as np
from numpy.typing import NDArray
from scipy.interpolate import CubicSpline, barycentric_interpolate

from ninesight_calibration.board import Board
from ninesight_calibration.bundle import FloatArray
from ninesight_calibration.camera import Camera, Size
from ninesight_calibration.detection import BoardDetection
from ninesight_calibration.initial_estimate import estimate_board_pose

MIN_SHARED_FRAMES = 6
MAX_RELATIVE_ERROR = 0.15  # of an accepted alignment, as a fraction of the trajectory's extent
MIN_ERROR_REDUCTION = 2  # the factor by which an offset must beat the simpler hypothesis
_INTRINSICS_FRAME_COUNT, _REFINEMENT_FRAME_COUNT, _MAX_REFINEMENTS = 16, 16, 5

Detector = Callable[[Sequence[int]], Iterable[BoardDetection | None]]  # of one camera, at increasing frame indices


class BoardTrack:
    """One camera's detections by frame index. Frames that were not searched yet are searched on demand."""

    def __init__(
        self,
        board: Board,
        size: Size,
        detections: dict[int, BoardDetection | None],
        frame_count: int,
        detect_frames: Detector,
    ) -> None:
        self._board, self._size, self._frame_count, self._detect_frames = board, size, frame_count, detect_frames
        self._detections = dict(sorted(detections.items()))
        self._camera: Camera | None = None
        self._points_mm: dict[int, FloatArray] = {}

    @property
    def detected_indices(self) -> list[int]:
        return sorted(index for index, detection in self._detections.items() if detection)

    def search_frames(self, indices: Iterable[int]) -> None:
        missing = sorted({int(index) for index in indices if 0 <= index < self._frame_count} - self._detections.keys())
        if missing:
            self._detections |= dict(zip(missing, self._detect_frames(missing), strict=True))

    def resample_detections(self, times: Sequence[float]) -> list[BoardDetection | None]:
        """Return the detection at each time. Between frames, corners are interpolated from the four nearest."""
        supports = [
            [round(time)] if time == round(time) else [int(np.floor(time)) + step for step in (0, 1, -1, 2)]
            for time in times
        ]
        self.search_frames(index for support in supports for index in support)
        return [self._interpolate_detection(time, support) for time, support in zip(times, supports, strict=True)]

    def fit_trajectory(self) -> Callable[[FloatArray], FloatArray]:
        """Return a function from times to (times, 2, 3) points: the board's centre, and a point on its normal.

        Neither depends on the numbering of a chessboard's corners. They are NaN next to a frame without a detection.
        """
        indices = self.detected_indices
        self._camera = self._camera or self._estimate_camera()
        lever_mm = self._board.corners_mm.max()
        for index in set(indices) - self._points_mm.keys():
            if detection := self._detections[index]:
                transform = estimate_board_pose(self._board, self._camera, detection)
                self._points_mm[index] = transform[:3, 3] + np.outer((0, lever_mm), transform[:3, 2])
        spline = CubicSpline(indices, [self._points_mm[index] for index in indices])
        searched = sorted(self._detections)
        is_detected = np.isin(searched, indices)

        def evaluate_trajectory(times: FloatArray) -> FloatArray:
            is_valid = np.interp(times, searched, is_detected, left=0, right=0) == 1
            return np.where(is_valid[:, None, None], spline(times), np.nan)

        return evaluate_trajectory

    def _estimate_camera(self) -> Camera:
        """Calibrate this camera alone, which does not depend on its timing."""
        detections = list(filter(None, self._detections.values()))
        detections = detections[:: -(-len(detections) // _INTRINSICS_FRAME_COUNT)]
        (width, height), corners_mm = self._size, self._board.corners_mm.astype(np.float32)
        _, matrix, distortion, *_ = cv2.calibrateCamera(
            [corners_mm[detection.ids] for detection in detections],
            [detection.pixels.astype(np.float32) for detection in detections],
            self._size,
            np.array([[width, 0, width / 2], [0, width, height / 2], [0, 0, 1]]),
            np.zeros(5),
            flags=cv2.CALIB_USE_INTRINSIC_GUESS
            | cv2.CALIB_FIX_ASPECT_RATIO
            | cv2.CALIB_FIX_K3
            | cv2.CALIB_ZERO_TANGENT_DIST,
        )
        return Camera(
            name="unsynchronised",
            resolution=self._size,
            focal_px=abs(matrix.diagonal()[:2]).tolist(),
            centre_px=matrix[:2, 2].tolist(),
            distortion=np.asarray(distortion, float).ravel().tolist(),
        )

    def _interpolate_detection(self, time: float, support: list[int]) -> BoardDetection | None:
        detections = [detection for index in support if (detection := self._detections.get(index))]
        if len(detections) < len(support):
            return None
        first = detections[0]
        if len(detections) == 1:
            return first
        tracks_px = []
        for detection in detections:
            pixels = np.full((len(self._board.corners_mm), 2), np.nan)
            pixels[detection.ids] = detection.pixels
            candidates = [pixels[permutation][first.ids] for permutation in self._board.symmetry_permutations]
            tracks_px.append(min(candidates, key=lambda candidate: np.nansum(abs(candidate - first.pixels))))
        pixels = barycentric_interpolate(support, np.eye(len(support)), time, rng=0) @ np.swapaxes(tracks_px, 0, 1)
        is_tracked = ~np.isnan(pixels[:, 0])
        return replace(first, pixels=pixels).select_corners(is_tracked) if is_tracked.mean() > 0.8 else None


def estimate_offset_frames(reference: BoardTrack, track: BoardTrack, stride: int) -> float:
    """Return the offset by which frame `i` of `reference` was captured with frame `i + offset` of `track`.

    Both tracks have been searched at every `stride` frames. The result is 0 unless an offset fits clearly better.
    """
    times = np.array(reference.detected_indices, float)
    shared_count = min(len(times), len(track.detected_indices))
    if shared_count < MIN_SHARED_FRAMES:
        return 0
    try:
        reference_mm, trajectory = reference.fit_trajectory()(times), track.fit_trajectory()
    except cv2.error, ValueError:  # degenerate poses, which the solver reports
        return 0
    min_count = max(MIN_SHARED_FRAMES, shared_count // 3)

    def measure_error(offset: float) -> float:
        return _measure_alignment_error(reference_mm, trajectory(times + offset), min_count)

    def minimize_error(candidates: NDArray) -> float:
        return float(min(candidates, key=measure_error))

    step = max(1, stride // 4)
    max_steps = int(max(times[-1], track.detected_indices[-1])) // step
    offset = minimize_error(step * np.arange(-max_steps, max_steps + 1))
    if measure_error(offset) * MIN_ERROR_REDUCTION > measure_error(0):
        offset = 0
    if stride > 1:  # refine on consecutive frames, around a subset of the times
        rows = np.flatnonzero(np.isfinite(trajectory(times + offset)[:, 0, 0]))
        rows = rows[:: len(rows) // _REFINEMENT_FRAME_COUNT + 1]
        times, reference_mm, min_count = times[rows], reference_mm[rows], MIN_SHARED_FRAMES
        for _ in range(_MAX_REFINEMENTS):
            track.search_frames(np.add.outer(times + offset, (-1, 0, 1)).ravel())
            trajectory, previous_offset = track.fit_trajectory(), offset
            offset = minimize_error(offset + np.arange(-step - 1, step + 2))
            if offset == previous_offset:
                break
    fractional_offset = minimize_error(offset + np.arange(-35, 36) / 50)
    if measure_error(fractional_offset) * MIN_ERROR_REDUCTION < measure_error(offset):
        offset = fractional_offset
    error = measure_error(offset)
    return offset if error < MAX_RELATIVE_ERROR and error * MIN_ERROR_REDUCTION < measure_error(0) else 0


def _measure_alignment_error(first_mm: FloatArray, second_mm: FloatArray, min_count: int) -> float:
    """Return the typical residual of the best rigid alignment of two trajectories, relative to their extent."""
    is_shared = np.isfinite(second_mm[:, 0, 0])
    if is_shared.sum() < min_count:
        return np.inf
    extent_mm = np.linalg.norm(first_mm[is_shared] - first_mm[is_shared].mean(axis=0), axis=2).mean()
    first_mm, second_mm = first_mm[is_shared].reshape(-1, 3), second_mm[is_shared].reshape(-1, 3)
    weights = np.ones(len(first_mm))
    for _ in range(3):  # Kabsch's algorithm, reweighted against a wrong board pose
        first, second = (points - np.average(points, 0, weights) for points in (first_mm, second_mm))
        left, _, right = np.linalg.svd(second.T * weights @ first)
        left[:, 2] *= np.linalg.det(left @ right)
        residuals_mm = np.linalg.norm(second @ left @ right - first, axis=1)
        weights = 1 / (residuals_mm + residuals_mm.mean() + 1e-9)
    # A mean, not a median: a board that is held still for most frames shows the offset only in the rest.
    return float(np.minimum(residuals_mm, np.quantile(residuals_mm, 0.95)).mean() / (extent_mm + 1e-9))
