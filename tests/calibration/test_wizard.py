import json
from dataclasses import asdict

import cv2
import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from ninesight.simulate.calibration_board import BoardRenderer, compute_misregistration_px, generate_true_rig
from ninesight_calibration.board import Board
from ninesight_calibration.observations import CalibrationObservations
from ninesight_calibration.optics import Optics
from ninesight_calibration.wizard import CalibrationWizard, WizardStep
from ninesight_calibration.working_distance import WorkingDistanceEstimator
from tests.calibration.scenarios import BOARD, make_job

TRUTH = generate_true_rig(np.random.default_rng(2), (480, 360), (1, 3), upside_down=[0])
RENDERER = BoardRenderer(TRUTH.cameras, BOARD)
JOB = make_job((1, 3), optics=Optics(10))
# The operator faces the rig, so their left is the rig's +x.
TRANSLATIONS = {"to your left": (1, 0, 0), "to your right": (-1, 0, 0), " up,": (0, -1, 0), " down,": (0, 1, 0)}
TILTS = {"left edge": (0, 0.5, 0), "right edge": (0, -0.5, 0), "top edge": (0.5, 0, 0), "bottom edge": (-0.5, 0, 0)}


class SimulatedOperator:
    def __init__(self, wizard, renderer=RENDERER):
        self.wizard, self.renderer, self.time_ns = wizard, renderer, 0
        self.rotation, self.at_mm = np.eye(3), np.array([0, 0, 700.0])

    def present_board(self, sample_count=1, transform_images=lambda images: images):
        images = transform_images(
            dict(zip(TRUTH.names, self.renderer.render_views((self.rotation, self.at_mm)), strict=True))
        )
        for _ in range(sample_count):
            self.time_ns += 400_000_000
            self.wizard.process_images(self.time_ns, images)
        return self.wizard.get_status()

    def follow_instruction(self):
        text = self.wizard.get_status().instruction
        self.at_mm = self.at_mm + sum(
            55 * np.array(direction) for phrase, direction in TRANSLATIONS.items() if phrase in text
        )
        self.at_mm *= 0.9 if "nearer" in text else 1
        self.at_mm = self.at_mm * 1.1 if "into the middle" in text else self.at_mm
        tilt = next((tilt for phrase, tilt in TILTS.items() if phrase in text), (0, 0, 0))
        self.rotation = Rotation.from_rotvec(tilt).as_matrix()
        self.present_board(2)


def start_pose_capture(**options):
    operator = SimulatedOperator(CalibrationWizard(JOB, BOARD, **options))
    operator.present_board(6)
    operator.wizard.advance_step()
    return operator


def test_following_the_instructions_leads_to_a_good_rig():
    operator_depths_mm = []
    operator = start_pose_capture(measure_motion_depths=lambda *_: [900.0] * 9 + operator_depths_mm)
    wizard = operator.wizard
    for _ in range(60):
        if wizard.step == WizardStep.POSES:
            operator.follow_instruction()
    assert 12 <= wizard.get_status().poses < 30
    assert operator.present_board().step == WizardStep.VERIFY
    operator.rotation, operator.at_mm = np.eye(3), np.array([20, 10, 760.0])
    assert operator.present_board(3).notes[0].startswith("Verified")
    assert "Now wave" in operator.present_board(40).instruction
    operator_depths_mm += [2000.0, 2010, 2020, 2200, 2210]
    assert operator.present_board(10).action == "save, with a working distance of 1600 to 2810 mm"
    json.dumps(asdict(wizard.get_status()))
    wizard.advance_step()
    assert (wizard.step, wizard.result.rig.working_distance_mm) == (WizardStep.DONE, (1600, 2810))
    assert wizard.result.validation.pose_index == len(wizard.observations.poses) - 1
    assert wizard.result.rig.names == TRUTH.names
    assert compute_misregistration_px(wizard.result.rig, TRUTH) < 0.2
    for estimated, expected in zip(wizard.result.rig.cameras, TRUTH.cameras, strict=True):
        assert estimated.gain == pytest.approx(expected.gain / TRUTH.cameras[1].gain, abs=0.01)
        assert estimated.vignetting == pytest.approx(expected.vignetting, abs=0.05)


@pytest.mark.parametrize(
    ("transform_images", "text"),
    [
        (lambda images: {"r0c0": images["r0c0"]}, "has 3 cameras, but there are 1"),
        (lambda images: images | {"r0c2": images["r0c2"][::2, ::2]}, "r0c2 is 240x180"),
        (lambda images: images | {"r0c1": images["r0c1"] // 20}, "r0c1 is dark"),
    ],
)
def test_the_camera_step_waits_until_a_fault_is_corrected(transform_images, text):
    operator = SimulatedOperator(CalibrationWizard(JOB, BOARD))
    status = operator.present_board(6, transform_images)
    assert (status.step, status.action) == (WizardStep.CAMERAS, "")
    assert text in status.notes[0]
    assert operator.present_board(6).step == WizardStep.AIM


def test_aiming_reports_a_blurred_and_a_rotated_camera():
    rotated_camera = TRUTH.cameras[2].model_copy(update={"rotation_rad": (-0.22, 0, 0)})  # pitched upward
    operator = SimulatedOperator(
        CalibrationWizard(JOB, BOARD), BoardRenderer([*TRUTH.cameras[:2], rotated_camera], BOARD)
    )
    operator.at_mm = np.array([20, -60, 750.0])
    status = operator.present_board(7, lambda images: images | {"r0c0": cv2.GaussianBlur(images["r0c0"], (0, 0), 2.5)})
    assert [camera.advice.split(";")[0] for camera in status.cameras] == ["focus it", "", "turn it down"]


def test_aiming_reports_a_mirrored_camera():
    operator = SimulatedOperator(CalibrationWizard(JOB, BOARD))
    status = operator.present_board(7, lambda images: images | {"r0c1": cv2.flip(images["r0c1"], 1)})
    assert ["mirrored" in camera.advice for camera in status.cameras] == [False, True, False]


def test_only_a_stationary_and_novel_pose_is_captured():
    operator = start_pose_capture()
    for _ in range(4):
        operator.at_mm = operator.at_mm + np.array([8, 0, 0])
        status = operator.present_board()
    assert (status.poses, status.instruction) == (0, "Hold still.")
    assert operator.present_board(4).poses == 1


def test_a_resumed_wizard_requests_more_poses_when_the_solver_fails():
    operator = start_pose_capture()
    for x_mm in (-90, 0, 90):
        operator.at_mm = np.array([x_mm, x_mm / 2, 750.0])
        operator.present_board(2)
    saved = CalibrationObservations.from_json(operator.wizard.observations.to_json())
    assert SimulatedOperator(CalibrationWizard(JOB, BOARD.with_square_size(27), saved)).present_board(5).poses == 0

    resumed = SimulatedOperator(CalibrationWizard(JOB, BOARD, saved))
    assert resumed.present_board(5).notes == ["Resumed with 3 poses."]
    resumed.wizard.advance_step()
    status = resumed.present_board()
    assert status.step == WizardStep.POSES
    assert "parallel" in status.notes[0]


def test_the_wrong_board_is_named():
    operator = SimulatedOperator(CalibrationWizard(JOB, Board.parse_spec("charuco:7x5:28:21:DICT_4X4_50")))
    assert "a ChArUco board of 9x6 squares" in operator.present_board(25).notes[0]


def test_the_working_distance_excludes_moving_occluders():
    estimator, leaf_depths_mm = WorkingDistanceEstimator(), list(np.linspace(1200, 1400, 12))
    for _ in range(30):
        estimator.add_depths(leaf_depths_mm)
    assert estimator.estimate_range_mm() is None
    for _ in range(10):
        estimator.add_depths([*leaf_depths_mm, *[1800] * 5])
    assert estimator.estimate_range_mm() == (1600, 2400)
