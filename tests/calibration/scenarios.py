"""Simulated calibration scenarios that the tests share."""

import numpy as np

from ninesight.simulate.calibration_board import generate_board_poses, generate_true_rig, simulate_observations
from ninesight_calibration.board import DEFAULT_BOARD_SPEC, Board
from ninesight_calibration.optics import Optics
from ninesight_calibration.solver import CalibrationJob

BOARD = Board.parse_spec(DEFAULT_BOARD_SPEC)
PIXEL_UM = 4800 / 1024


def simulate_scenario(seed=0, grid=(3, 3), poses=20, board=BOARD, upside_down=(), depth=False, tilt_deg=35, **noise):
    """Return the true rig and its observations, with the cameras in shuffled order."""
    rng = np.random.default_rng(seed)
    truth = generate_true_rig(rng, grid=grid, upside_down=upside_down)
    cameras = [truth.cameras[index] for index in rng.permutation(len(truth.cameras))] + [truth.depth] * depth
    return truth, simulate_observations(rng, cameras, board, generate_board_poses(rng, poses, tilt_deg), **noise)


def make_job(grid=(3, 3), **changes):
    return CalibrationJob(**{"grid": grid, "optics": Optics(PIXEL_UM), "working_distance_mm": (1350, 3200)} | changes)


def compute_mean_focal_px(rig):
    return np.mean([camera.focal_px for camera in rig.cameras])


def compute_baselines_mm(rig):
    positions_mm = np.array([camera.position_mm for camera in rig.cameras])
    return np.linalg.norm(positions_mm[:, None] - positions_mm, axis=2)
