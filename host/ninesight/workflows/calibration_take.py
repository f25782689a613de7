"""Detects the calibration board in the images of a take, and synchronises the cameras by its motion."""

import logging
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import islice
from pathlib import Path

import numpy as np
from joblib import Parallel, delayed
from numpy.typing import NDArray

from ninesight.common.frames import FrameSet
from ninesight.takes import Take, open_take
from ninesight.takes.take import sample_indices
from ninesight_calibration.board import Board
from ninesight_calibration.bundle import PoseDetections
from ninesight_calibration.camera import Size
from ninesight_calibration.detection import BoardDetection, describe_visible_board, detect_board, is_mirrored
from ninesight_calibration.errors import InputError
from ninesight_calibration.observations import CalibrationObservations
from ninesight_calibration.rig import DEPTH_CAMERA
from ninesight_calibration.synchronization import BoardTrack, estimate_offset_frames

MAX_SEARCHED_SETS = 240
MAX_POSES = 80  # passed to the solver
log = logging.getLogger(__name__)

Views = Sequence[NDArray | None]
ProgressTracker = Callable[[Iterable[FrameSet], str, int], Iterable[FrameSet]]


def read_observations(
    path: Path,
    board: Board,
    check_cameras: Callable[[CalibrationObservations], None] = lambda observations: None,
    progress: ProgressTracker = lambda frame_sets, *_: frame_sets,
) -> tuple[CalibrationObservations, Callable[[int], Views]]:
    """Return the detections, and a function that reads one pose's views. `check_cameras` runs before the search."""
    # Intrinsics belong to the sensor's pixels, whereas an EXIF orientation changes as the camera is tilted.
    take = open_take(path, timed=False, apply_exif=False)
    set_indices = range(0, len(take), -(-len(take) // MAX_SEARCHED_SETS))
    _check_board(take, board)
    observations = _search_take(take, board, set_indices, check_cameras, progress)
    camera_indices = range(len(take.names))
    if undetected_indices := [index for index in camera_indices if not observations.count_detections(index)]:
        _check_mirroring(take, board, undetected_indices, sample_indices(len(take), 24))

    tracks = [
        BoardTrack(
            board,
            observations.sizes[index],
            {set_index: pose[index] for set_index, pose in zip(set_indices, observations.poses, strict=True)},
            len(take),
            partial(_detect_frames, take, board, index),
        )
        for index in camera_indices
    ]
    reference_index = max(camera_indices, key=observations.count_detections)
    offsets = [
        0 if index == reference_index else estimate_offset_frames(tracks[reference_index], track, set_indices.step)
        for index, track in enumerate(tracks)
    ]
    selected = _select_static_poses(observations.poses) if len(set_indices) > MAX_POSES else range(len(set_indices))
    columns = [[observations.poses[row][index] for row in selected] for index in range(len(observations.names))]
    for index, offset in enumerate(offsets):
        if offset:
            columns[index] = tracks[index].resample_detections([set_indices[row] + offset for row in selected])
            log.warning(
                "%s: by the board's motion, %s has a time offset of %+g frames from %s. Calibration corrects for it.",
                *(path, take.names[index], round(-offset, 2), take.names[reference_index]),
            )

    def read_pose_views(pose_index: int) -> Views:
        indices = [round(set_indices[selected[pose_index]] + offset) for offset in offsets]
        return [
            next(take.read_views(camera_index, [index])) if 0 <= index < len(take) else None
            for camera_index, index in enumerate(indices)
        ]

    return replace(observations, poses=[list(pose) for pose in zip(*columns, strict=True)]), read_pose_views


def _search_take(
    take: Take,
    board: Board,
    set_indices: range,
    check_cameras: Callable[[CalibrationObservations], None],
    progress: ProgressTracker,
) -> CalibrationObservations:
    """Return one pose for each of `set_indices`."""
    names, sizes, poses = [*take.names, DEPTH_CAMERA], dict[str, Size](), list[PoseDetections]()

    def describe_cameras() -> CalibrationObservations:
        present = [name for name in names if name in sizes]
        return CalibrationObservations(board, present, [sizes[name] for name in present], crops=take.crops)

    frame_sets = islice(take.frame_sets(), 0, None, set_indices.step)
    with Parallel(-1, prefer="threads") as parallel:
        for frame_set in progress(frame_sets, "Finding the board", len(set_indices)):
            views = [*frame_set.views, frame_set.depth_colour]
            for name, view in zip(names, views, strict=True):
                if view is not None and sizes.setdefault(name, view.shape[1::-1]) != view.shape[1::-1]:
                    raise InputError(
                        f"Mixed resolutions: {name} has images of {sizes[name][0]}x{sizes[name][1]} and of "
                        f"{view.shape[1]}x{view.shape[0]}. Keep one mode and orientation, and capture them again."
                    )
            if sizes.keys() >= set(take.names):
                check_cameras(describe_cameras())
            poses.append(parallel(delayed(_detect_if_present)(view, board) for view in views))
    if absent_names := [name for name in take.names if name not in sizes]:
        raise InputError(f"{', '.join(absent_names)} has no image in the searched frames. Record the take again.")
    return replace(describe_cameras(), poses=[pose[: len(sizes)] for pose in poses])


def _detect_if_present(view: NDArray | None, board: Board) -> BoardDetection | None:
    return None if view is None else detect_board(view, board)


def _detect_frames(
    take: Take, board: Board, camera_index: int, set_indices: Sequence[int]
) -> Iterator[BoardDetection | None]:
    return (_detect_if_present(view, board) for view in take.read_views(camera_index, set_indices))


def _check_mirroring(take: Take, board: Board, camera_indices: Iterable[int], set_indices: Sequence[int]) -> None:
    mirrored_names = [
        take.names[index]
        for index in camera_indices
        if board.dictionary
        and any(view is not None and is_mirrored(view, board) for view in take.read_views(index, set_indices))
    ]
    if mirrored_names:
        raise InputError(
            f"The images of {', '.join(mirrored_names)} are mirrored. Turn off the camera's horizontal or vertical "
            "flip (both together are a rotation, which is fine), or print the board unmirrored."
        )


def _check_board(take: Take, board: Board) -> None:
    """Identify a wrong or mirrored board from a few images, because searching all of them would be slow."""
    set_indices, camera_indices = sample_indices(len(take), 7)[-5:], range(len(take.names))
    streams = [take.read_views(index, set_indices) for index in camera_indices[len(take.names) // 2 :][:2]]
    descriptions: list[str | None] = []
    for view in (view for views in zip(*streams, strict=True) for view in views if view is not None):
        description = describe_visible_board(view, board) if descriptions else None
        if (description is None or description not in descriptions) and detect_board(view, board):
            return
        descriptions.append(description)
    _check_mirroring(take, board, camera_indices, set_indices)
    # A partly visible correct board also appears smaller, but rarely by the same amount in many images.
    for description, count in Counter(filter(None, descriptions)).most_common(1):
        if count >= len(descriptions) / 3:
            raise InputError(f"Wrong board: the images show {description}, which is not {board}. Correct --board.")


def _select_static_poses(poses: Sequence[PoseDetections]) -> list[int]:
    """Return the index of the frame set with the least board motion in each of MAX_POSES intervals."""

    def measure_motion_px(index: int) -> float:
        pairs = zip(poses[index], poses[index - 1], strict=True)
        distances_px = [
            np.linalg.norm(current.pixels.mean(axis=0) - previous.pixels.mean(axis=0))
            for current, previous in pairs
            if current and previous
        ]
        return float(np.median(distances_px)) if distances_px else np.inf

    detected = [index for index, pose in enumerate(poses) if any(pose)]
    return [
        int(min(interval, key=measure_motion_px)) for interval in np.array_split(detected, MAX_POSES) if len(interval)
    ]
