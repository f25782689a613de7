"""Accuracy, interval coverage and speed of the solver, on simulated 3x3 rigs with a depth sensor.

    python -m benchmarks.calibration.simulated_rigs [RIGS] [RENDERED_RIGS]

Each rig has tilts of up to 2 degrees, distortion and one camera upside down, and sees 30 poses of the printed board.
"Corners" adds 0.2 px of noise on each axis and moves 5% of the corners by 1 to 20 px. "Rendered" detects them.
"""

import sys
import time
from dataclasses import replace

import cv2
import numpy as np

from ninesight.simulate.calibration_board import (
    BoardRenderer,
    compute_misregistration_px,
    generate_board_poses,
    generate_true_rig,
    simulate_observations,
)
from ninesight_calibration.board import DEFAULT_BOARD_SPEC, Board
from ninesight_calibration.detection import detect_board
from ninesight_calibration.layout import Layout
from ninesight_calibration.optics import Optics
from ninesight_calibration.solver import CalibrationJob, calibrate_rig


def run_trial(seed, rendered):
    rng, board = np.random.default_rng(seed), Board.parse_spec(DEFAULT_BOARD_SPEC)
    truth = generate_true_rig(rng, upside_down=[seed % 9])
    cameras, board_poses = [*truth.cameras, truth.depth], generate_board_poses(rng, 30)
    observations = simulate_observations(rng, cameras, board, board_poses)
    if rendered:
        renderer = BoardRenderer(cameras, board)
        observations = replace(
            observations,
            poses=[
                [detect_board(view, board) for view in renderer.render_views(board_pose)] for board_pose in board_poses
            ],
        )
    start_s = time.process_time()
    result = calibrate_rig(
        observations, CalibrationJob((3, 3), Optics(pixel_um=4800 / 1024), truth.working_distance_mm)
    )
    duration_s = time.process_time() - start_s

    grid_offsets = Layout((3, 3), np.arange(9)).grid_offsets
    pitch_mm = np.linalg.norm(grid_offsets.T @ [camera.position_mm for camera in truth.cameras] / 6, axis=1)
    focal_mm = np.mean([camera.focal_px for camera in truth.cameras]) * 4.8 / 1024
    expected = np.append(pitch_mm, focal_mm)
    errors = np.abs(np.append(result.rig.pitch_mm, result.rig.focal_length_mm) - expected)
    is_covered = errors <= np.append(result.quality.pitch_mm_95, result.quality.focal_length_mm_95)
    misregistration_px = compute_misregistration_px(result.rig, truth)
    return *100 * errors / expected, misregistration_px, duration_s, *is_covered, bool(result.quality.weak)


if __name__ == "__main__":
    cv2.setNumThreads(1)
    counts = [int(count) for count in sys.argv[1:]] + [60, 2][len(sys.argv) - 1 :]
    for name, count in zip(("Corners", "Rendered"), counts, strict=True):
        if not count:
            continue
        rows = np.array([run_trial(seed, name == "Rendered") for seed in range(1000, 1000 + count)])
        print(f"{name}, {count} rigs ({rows[:, 8].sum():.0f} judged weak): median, worst")
        labels = "pitch x, %", "pitch y, %", "focal length or sensor size, %", "misregistration, px", "solve, CPU s"
        for label, column in zip(labels, rows.T, strict=False):
            print(f"  {label:32} {np.median(column):.3f} {column.max():.3f}")
        print("  95% intervals that cover pitch x, pitch y, focal length:", *(f"{x:.0%}" for x in rows[:, 5:8].mean(0)))
