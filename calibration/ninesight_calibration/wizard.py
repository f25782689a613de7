"""The calibration wizard's state machine. It does no I/O and reads no clock, so any front end can display it."""

from collections import defaultdict, deque
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from enum import StrEnum
from functools import partial

import numpy as np
from numpy.typing import NDArray

from ninesight_calibration import guidance
from ninesight_calibration.board import Board
from ninesight_calibration.bundle import PoseDetections
from ninesight_calibration.detection import (
    BoardDetection,
    convert_to_grey8,
    describe_visible_board,
    detect_board,
    is_mirrored,
)
from ninesight_calibration.errors import InputError
from ninesight_calibration.observations import CalibrationObservations, Crop
from ninesight_calibration.rig import DEPTH_CAMERA, Rig
from ninesight_calibration.solver import MIN_POSES, CalibrationJob, CalibrationResult, calibrate_rig
from ninesight_calibration.working_distance import WorkingDistanceEstimator

Views = Sequence[NDArray | None]

DISCOVERY_TIMEOUT_NS = 1_500_000_000  # for late cameras, and the depth sensor, to connect
MOTION_INTERVAL_NS = 200_000_000  # the minimum interval between two motion measurements
# In image widths per second. At 8 px/s of 1024, free-running cameras disagree by about the corner noise.
MAX_BOARD_SPEED = 0.008
WALK_DELAY_NS = 10_000_000_000  # for a single operator to walk from the terminal to the gesture position
EXTRA_POSE_COUNT = 5  # requested after a weak or failed solution
BOARD_SEARCH_INTERVAL = 20  # consecutive image sets without a detection, between searches for a different board
MIN_OVERLAP, MIN_RELATIVE_SHARPNESS = 0.6, 0.6


class WizardStep(StrEnum):
    CAMERAS = "cameras"
    AIM = "aim"
    POSES = "poses"
    SOLVE = "solve"
    VERIFY = "verify"
    DISTANCE = "distance"
    DONE = "done"


_INITIAL_INSTRUCTIONS = {
    WizardStep.CAMERAS: "Waiting for the cameras.",
    WizardStep.AIM: "Stand the board as far away as all cameras still detect it. Aim, focus and lock each one.",
    WizardStep.POSES: "Hold the board in front of the cameras, near enough to fill a third of the view.",
    WizardStep.SOLVE: "Solving.",
    WizardStep.VERIFY: "To verify, hold the board still in a new position, squarely facing all the cameras.",
    WizardStep.DISTANCE: "Put the board down.",
    WizardStep.DONE: "Done.",
}


@dataclass(frozen=True)
class CameraStatus:
    name: str
    size: tuple[int, int]
    corners: int = 0  # detected in the latest image
    sharpness: float | None = None  # relative to the larger of its recent maximum and the cameras' median
    overlap: float | None = None  # fraction of the guide camera's view
    zones: list[list[float]] = field(default_factory=list)  # 3x3 coverage fractions of its image
    advice: str = ""


@dataclass(frozen=True)
class WizardStatus:
    """Everything that a front end displays. `dataclasses.asdict` of it is JSON-serializable."""

    step: WizardStep
    instruction: str
    action: str  # what `advance_step` would do now; empty if it would do nothing
    notes: list[str]
    cameras: list[CameraStatus]
    poses: int
    progress: float  # of this step, from 0 to 1
    target: tuple[float, float] | None  # the next board position, as fractions of an upright image's size


class CalibrationWizard:
    """Call `process_images` a few times a second, and `advance_step` when the operator confirms the status's action."""

    def __init__(
        self,
        job: CalibrationJob,
        board: Board,
        saved: CalibrationObservations | None = None,
        measure_distance: bool = True,
        measure_motion_depths: Callable[[Rig, Views, Views], Sequence[float]] = lambda *_: (),
        map_function: Callable[..., Iterable] = map,
    ) -> None:
        """`measure_motion_depths` returns the depths in mm of what moved between two sets of views.

        `map_function` runs the detector on each view, and may be a thread pool's `map`.
        """
        self.step = WizardStep.CAMERAS
        self.result: CalibrationResult | None = None
        # Replaced at each capture. To resume later, store it then, and pass it as `saved`.
        self.observations = CalibrationObservations(board, [], [])
        self.held_out_views: Views = []  # the images of the validation pose
        self._job, self._saved_observations, self._should_measure_distance = job, saved, measure_distance
        self._measure_motion_depths, self._map_function = measure_motion_depths, map_function
        self._distance_estimator = WorkingDistanceEstimator()
        self._instruction, self._notes = _INITIAL_INSTRUCTIONS[self.step], list[str]()
        self._latest_images: dict[str, tuple[int, NDArray]] = {}  # by camera name, with their times in ns
        self._camera_change_ns = self._motion_sample_ns = self._walk_end_ns = 0
        self._required_pose_count = self._missed_detection_count = 0
        self._wrong_board_note = ""
        self._pose: PoseDetections = []
        self._previous_pose: PoseDetections = []
        self._views: Views = []
        self._previous_views: Views = []
        self._camera_statuses: dict[str, CameraStatus] = {}
        self._sharpness_history: dict[str, deque[float]] = defaultdict(partial(deque, maxlen=60))
        self._guide_index: int | None = None
        self._pose_guidance: guidance.PoseGuidance | None = None
        self._accepts_weak_result = False

    def process_images(
        self, time_ns: int, images: Mapping[str, NDArray], crops: Mapping[str, Crop] | None = None
    ) -> None:
        """Process one image set, by camera name, with the depth sensor's colour image as `depth`.

        A call takes up to half a second, and several seconds in the step `solve`, so display the status between calls.
        """
        if self.step == WizardStep.CAMERAS:
            self._discover_cameras(time_ns, images, dict(crops or {}))
        elif self.step == WizardStep.SOLVE:
            self._run_solver()
        elif self.step != WizardStep.DONE:
            self._views = self._select_valid_views(images, crops or {})
            if self.step == WizardStep.DISTANCE:
                self._measure_working_distance(time_ns)
                return
            self._pose = list(self._map_function(partial(_detect_if_present, self.observations.board), self._views))
            self._check_board_type()
            if self.step == WizardStep.AIM:
                self._update_aiming_advice()
            else:
                self._capture_pose(self._check_board_motion(time_ns))

    def advance_step(self) -> None:
        if not self._describe_action():
            return
        if self.step == WizardStep.AIM:
            self._enter_step(WizardStep.POSES)
        elif self.step == WizardStep.POSES:
            self._accepts_weak_result = self.result is not None
            self._enter_step(WizardStep.SOLVE)
        elif self.step == WizardStep.VERIFY:
            self._finish_validation()
        elif self.result:
            rig = self.result.rig.model_copy(update={"working_distance_mm": self._get_working_distance_mm()})
            self.result = replace(self.result, rig=rig)
            self._enter_step(WizardStep.DONE)

    def get_status(self) -> WizardStatus:
        cameras = [
            replace(
                self._camera_statuses.get(name) or CameraStatus(name, self.observations.sizes[index]),
                corners=len(detection.ids) if self._pose and (detection := self._pose[index]) else 0,
                zones=self.observations.compute_zone_coverage(index).tolist(),
            )
            for index, name in enumerate(self.observations.names)
        ]
        pose_count, progress, target = len(self.observations.poses), 0.0, None
        if self.step == WizardStep.POSES and self._pose_guidance:
            progress = min(self._pose_guidance.progress, pose_count / max(self._required_pose_count, 1))
            target = self._pose_guidance.target
        elif self.step == WizardStep.DISTANCE:
            progress = self._distance_estimator.progress
        notes = list(filter(None, [*self._notes, self._wrong_board_note]))
        action = self._describe_action()
        return WizardStatus(self.step, self._instruction, action, notes, cameras, pose_count, progress, target)

    def _describe_action(self) -> str:
        match self.step:
            case WizardStep.AIM:
                return "continue, with every lens locked"
            case WizardStep.POSES if len(self.observations.poses) >= MIN_POSES:
                return "continue with this weak result" if self.result and self.result.quality.weak else "solve now"
            case WizardStep.VERIFY:
                return "validate on an earlier pose"
            case WizardStep.DISTANCE:
                return "save, with a working distance of {:.0f} to {:.0f} mm".format(*self._get_working_distance_mm())
        return ""

    def _get_working_distance_mm(self) -> tuple[float, float]:
        return self._distance_estimator.estimate_range_mm() or self._job.working_distance_mm

    def _enter_step(self, step: WizardStep) -> None:
        self.step, self._instruction, self._camera_statuses, self._pose = step, _INITIAL_INSTRUCTIONS[step], {}, []

    def _discover_cameras(self, time_ns: int, images: Mapping[str, NDArray], crops: dict[str, Crop]) -> None:
        """Leave the first step once the set of cameras is valid, and has been stable for DISCOVERY_TIMEOUT_NS."""
        latest = {
            name: entry for name, entry in self._latest_images.items() if time_ns - entry[0] < DISCOVERY_TIMEOUT_NS
        }
        self._latest_images = latest = latest | {name: (time_ns, image) for name, image in images.items()}
        names = sorted(latest, key=lambda name: (name == DEPTH_CAMERA, name))
        sizes = [latest[name][1].shape[1::-1] for name in names]
        if names != self.observations.names:
            self._camera_change_ns = time_ns
        self.observations = replace(self.observations, names=names, sizes=sizes, crops=self.observations.crops | crops)
        self._notes = [f"{name} {fault}" for name in names if (fault := _diagnose_exposure(latest[name][1]))]
        try:
            self._job.check_cameras(self.observations)
        except InputError as error:
            self._notes.append(str(error))
        if self._notes or time_ns - self._camera_change_ns < DISCOVERY_TIMEOUT_NS:
            return
        saved, setup = self._saved_observations, (str(self.observations.board), names, sizes, self.observations.crops)
        if saved and (str(saved.board), saved.names, saved.sizes, saved.crops) == setup:
            self.observations, self._notes = saved, [f"Resumed with {len(saved.poses)} poses."]
            self._enter_step(WizardStep.POSES)
        else:
            self._notes = ["The saved poses are of other cameras or another board. Starting again."] if saved else []
            self._enter_step(WizardStep.AIM)

    def _select_valid_views(self, images: Mapping[str, NDArray], crops: Mapping[str, Crop]) -> Views:
        """Return grey views in the order of the observations, with None for a missing image or a changed mode."""
        views, self._camera_statuses = [], {}
        for name, size in zip(self.observations.names, self.observations.sizes, strict=True):
            view, advice = images.get(name), "no image"
            if view is not None and (view.shape[1::-1], crops.get(name)) != (size, self.observations.crops.get(name)):
                view, advice = None, "its mode changed; set it back"
            self._camera_statuses[name] = CameraStatus(name, size, advice=advice if view is None else "")
            views.append(None if view is None else convert_to_grey8(view))
        return views

    def _check_board_type(self) -> None:
        self._missed_detection_count = 0 if any(self._pose) else self._missed_detection_count + 1
        board, views = self.observations.board, [view for view in self._views if view is not None]
        is_search_due = views and self._missed_detection_count % BOARD_SEARCH_INTERVAL == 0
        if not self._missed_detection_count:
            self._wrong_board_note = ""
        elif is_search_due and (description := describe_visible_board(views[0], board)):
            self._wrong_board_note = f"This looks like {description}, not {board}. Show it whole, or give --board."

    def _update_aiming_advice(self) -> None:
        board, camera_count = self.observations.board, self.observations.array_camera_count
        sharpness_by_index = {
            index: guidance.measure_sharpness(view)
            for index, view in enumerate(self._views[:camera_count])
            if view is not None
        }
        guide_index = guidance.select_guide_camera(board, self._pose[:camera_count])
        guide_detection = None if guide_index is None else self._pose[guide_index]
        for index, sharpness in sharpness_by_index.items():
            name, size = self.observations.names[index], self.observations.sizes[index]
            self._sharpness_history[name].append(sharpness)
            median_sharpness = float(np.median(list(sharpness_by_index.values())))
            relative_sharpness = sharpness / max(*self._sharpness_history[name], median_sharpness, 1e-9)
            advice, overlap = ["focus it"] if relative_sharpness < MIN_RELATIVE_SHARPNESS else [], None
            if (detection := self._pose[index]) and guide_detection:
                overlap, direction = guidance.measure_overlap(board, detection, guide_detection, size)
                advice += [f"turn it {direction}"] if overlap < MIN_OVERLAP else []
            elif (view := self._views[index]) is not None and is_mirrored(view, board):
                advice.append("its image is mirrored: turn off its flip")
            else:
                advice.append("it sees no board")
            self._camera_statuses[name] = CameraStatus(
                name, size, 0, relative_sharpness, overlap, [], "; ".join(advice)
            )

    def _check_board_motion(self, time_ns: int) -> bool:
        """Return whether the board has been stationary since the previous sample, and store this one."""
        if 0 <= time_ns - self._motion_sample_ns < MOTION_INTERVAL_NS:
            return False
        interval_s = min((time_ns - self._motion_sample_ns) / 1e9, 0.6)
        max_motion_px = MAX_BOARD_SPEED * self.observations.sizes[0][0] * interval_s
        previous_pose, self._previous_pose, self._motion_sample_ns = self._previous_pose, self._pose, time_ns
        board = self.observations.board
        return bool(previous_pose) and guidance.measure_motion_px(board, self._pose, previous_pose) < max_motion_px

    def _capture_pose(self, is_stationary: bool) -> None:
        observations, pose, camera_count = self.observations, self._pose, self.observations.array_camera_count
        detection_count = sum(map(bool, pose[:camera_count]))
        is_seen_by_majority = detection_count > camera_count / 2
        if self._guide_index is None and is_seen_by_majority:
            self._guide_index = guidance.select_guide_camera(observations.board, pose[:camera_count])
        if self._guide_index is None:
            return
        indices = [observations.names.index(name) for name in self._job.only] or range(camera_count)
        self._pose_guidance = self._pose_guidance or guidance.PoseGuidance(observations, self._guide_index, indices)
        extended_observations = replace(observations, poses=[*observations.poses, pose])
        if self.step == WizardStep.VERIFY:
            distance_px = min(
                guidance.measure_motion_px(observations.board, pose, other) for other in observations.poses
            )
            if is_stationary and is_seen_by_majority and distance_px > 0.02 * observations.sizes[0][0]:
                self.observations, self.held_out_views = extended_observations, self._views
                self._enter_step(WizardStep.SOLVE)
            return
        self._instruction = self._pose_guidance.format_instruction(pose)
        if detection_count >= min(2, camera_count) and self._pose_guidance.is_novel_pose(pose):
            if not is_stationary:
                self._instruction = "Hold still."
                return
            self.observations = extended_observations
            self._pose_guidance = guidance.PoseGuidance(self.observations, self._guide_index, indices)
            self._instruction = f"Captured. {self._pose_guidance.format_instruction(pose)}"
        if self._pose_guidance.progress == 1 and len(self.observations.poses) >= self._required_pose_count:
            self._enter_step(WizardStep.SOLVE)

    def _run_solver(self) -> None:
        try:
            self.result = calibrate_rig(self.observations, self._job, hold_out_last=bool(self.held_out_views))
            self._notes = list(self.result.quality.weak)
        except InputError as error:
            self.result, self._notes = None, [str(error)]
        if not self.result or (self._notes and not self._accepts_weak_result):
            self._required_pose_count = len(self.observations.poses) + EXTRA_POSE_COUNT
            self.held_out_views, self._pose_guidance = [], None
            self._enter_step(WizardStep.POSES)
        elif self.held_out_views:
            self._finish_validation()
        else:
            self._enter_step(WizardStep.VERIFY)

    def _finish_validation(self) -> None:
        if self.result and self.result.validation:
            self._notes.append(f"Verified: a held-out pose refocuses to {self.result.validation.rms_px:.2f} px.")
        self._enter_step(WizardStep.DISTANCE if self._should_measure_distance else WizardStep.DONE)

    def _measure_working_distance(self, time_ns: int) -> None:
        assert self.result
        self._walk_end_ns = self._walk_end_ns or time_ns + WALK_DELAY_NS
        if (remaining_s := (self._walk_end_ns - time_ns) / 1e9) > 0:
            self._instruction = (
                f"Put the board down, and go to where gestures will be made, within {remaining_s:.0f} s."
            )
            return
        if 0 <= time_ns - self._motion_sample_ns < MOTION_INTERVAL_NS:
            return
        rig = self.result.rig
        views = [self._views[self.observations.names.index(name)] for name in rig.names]
        if self._previous_views:
            self._distance_estimator.add_depths(self._measure_motion_depths(rig, views, self._previous_views))
        self._previous_views, self._motion_sample_ns = views, time_ns
        if self._distance_estimator.has_background:
            self._instruction = "Now wave, at the nearest position for gestures and at the farthest."
        else:
            self._instruction = "Keep still, while the background motion is measured."


def _detect_if_present(board: Board, view: NDArray | None) -> BoardDetection | None:
    return None if view is None else detect_board(view, board)


def _diagnose_exposure(image: NDArray) -> str:
    """Return the fault and its remedy, or an empty string."""
    low_level, high_level = np.percentile(image[::8, ::8], (5, 99.5))
    if high_level < 20:
        return "is dark. Remove its lens cap, or add light."
    return "is saturated. Shade it, or shorten the exposure." if low_level > 245 else ""
