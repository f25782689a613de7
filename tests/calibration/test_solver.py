from dataclasses import replace

import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from ninesight.simulate.calibration_board import (
    compute_misregistration_px,
    generate_board_poses,
    generate_true_rig,
    simulate_observations,
)
from ninesight_calibration.board import Board
from ninesight_calibration.camera import Camera
from ninesight_calibration.errors import InputError
from ninesight_calibration.optics import Optics
from ninesight_calibration.rig import Rig
from ninesight_calibration.solver import calibrate_rig
from tests.calibration.scenarios import (
    BOARD,
    PIXEL_UM,
    compute_baselines_mm,
    compute_mean_focal_px,
    make_job,
    simulate_scenario,
)


@pytest.fixture(scope="module")
def calibrated_scenario():
    truth, observations = simulate_scenario(poses=30, upside_down=[4], depth=True)
    return truth, calibrate_rig(observations, make_job())


def test_pitch_focal_length_and_sensor_size_are_recovered_despite_noise_and_outliers(calibrated_scenario):
    truth, result = calibrated_scenario
    positions_mm = np.reshape([camera.position_mm for camera in truth.cameras], (3, 3, 3))
    pitch_mm = (
        (positions_mm[:, 2, 0] - positions_mm[:, 0, 0]).mean() / 2,
        (positions_mm[2, :, 1] - positions_mm[0, :, 1]).mean() / 2,
    )
    summary = result.build_summary(2000)
    assert summary.pitch_mm == pytest.approx(pitch_mm, rel=0.002)
    assert summary.focal_length_mm == pytest.approx(compute_mean_focal_px(truth) * PIXEL_UM / 1000, rel=0.003)
    assert summary.sensor_mm == pytest.approx((4.8, 3.6))
    assert summary.magnification == pytest.approx(2000 / summary.focal_length_mm)
    assert summary.rms_px == pytest.approx(0.2 * 2**0.5, rel=0.1)
    assert compute_misregistration_px(result.rig, truth) < 0.2
    assert not summary.weak


def test_the_rig_frame_is_upright_at_an_upside_down_reference(calibrated_scenario):
    truth, result = calibrated_scenario
    assert result.rig.names == truth.names
    assert result.rig.cameras[4].position_mm == (0, 0, 0)
    for estimated, expected in zip([*result.rig.cameras, result.rig.depth], [*truth.cameras, truth.depth], strict=True):
        assert estimated.position_mm == pytest.approx(
            np.subtract(expected.position_mm, truth.cameras[4].position_mm), abs=2
        )
        assert Rotation.from_matrix(estimated.camera_from_rig @ expected.camera_from_rig.T).magnitude() < 0.015


def test_a_given_focal_length_yields_the_sensor_size_and_its_interval():
    truth, observations = simulate_scenario(grid=(2, 2))
    rig = calibrate_rig(observations, make_job((2, 2), optics=Optics(focal_mm=6))).rig
    assert rig.focal_length_mm == 6
    assert abs(rig.sensor_mm[0] - 6 * 1024 / compute_mean_focal_px(truth)) < 1.5 * rig.measured.sensor_mm_95[0] < 0.04


def test_confidence_intervals_match_the_actual_errors():
    scores = []
    for seed in range(16):
        truth, observations = simulate_scenario(seed, grid=(1, 2), poses=14)
        rig = calibrate_rig(observations, make_job((1, 2))).rig
        errors = (
            rig.pitch_mm[0] - compute_baselines_mm(truth)[0, 1],
            rig.focal_length_mm - compute_mean_focal_px(truth) * PIXEL_UM / 1000,
        )
        scores.append(1.96 * np.divide(errors, (rig.measured.pitch_mm_95[0], rig.measured.focal_length_mm_95)))
    assert 0.6 < np.sqrt(np.mean(np.square(scores))) < 1.3


@pytest.mark.parametrize("board", [Board(8, 6, 30), Board(7, 7, 30)])
def test_chessboards_numbered_from_any_corner_are_reconciled(board):
    truth, observations = simulate_scenario(grid=(2, 2), board=board, upside_down=[0])
    rig = calibrate_rig(observations, make_job((2, 2))).rig
    assert rig.names == truth.names
    assert compute_misregistration_px(rig, truth) < 0.4


@pytest.mark.parametrize("grid", [(1, 1), (1, 3), (2, 1)])
def test_an_axis_with_one_camera_has_no_pitch(grid):
    rig = calibrate_rig(simulate_scenario(grid=grid, poses=12)[1], make_job(grid)).rig
    assert rig.pitch_mm == pytest.approx((80 * (grid[1] > 1), 80 * (grid[0] > 1)), rel=0.02)


def test_board_motion_between_exposures_does_not_bias_the_focal_length():
    rng = np.random.default_rng(1)
    truth, board_poses = generate_true_rig(rng, grid=(1, 2)), generate_board_poses(rng, 25)
    delayed_poses = [(rotation, at_mm + rng.normal(0, 3, 3)) for rotation, at_mm in board_poses]
    first, second = (
        simulate_observations(rng, [c], BOARD, p, 0.05)
        for c, p in zip(truth.cameras, (board_poses, delayed_poses), strict=True)
    )
    poses = [a + b for a, b in zip(first.poses, second.poses, strict=True)]
    result = calibrate_rig(replace(first, names=truth.names, sizes=first.sizes * 2, poses=poses), make_job((1, 2)))
    assert compute_mean_focal_px(result.rig) == pytest.approx(compute_mean_focal_px(truth), rel=0.004)
    assert any("Hold the board still" in fault for fault in result.quality.weak)


def drop_detections(observations, name, poses):
    camera_index = observations.names.index(name)
    return replace(
        observations,
        poses=[
            [None if c == camera_index and p in poses else view for c, view in enumerate(pose)]
            for p, pose in enumerate(observations.poses)
        ],
    )


def test_a_camera_with_few_views_is_the_only_one_reported():
    result = calibrate_rig(
        drop_detections(simulate_scenario(poses=16, noise_px=0.1)[1], "r0c2", range(2, 16)), make_job()
    )
    [fault] = result.quality.weak
    assert fault.startswith("r0c2: ")
    assert "Add tilted poses" in fault


def test_a_depth_sensor_without_detections_is_reported_and_excluded():
    result = calibrate_rig(
        drop_detections(simulate_scenario(grid=(1, 2), depth=True)[1], "depth", range(20)), make_job((1, 2))
    )
    assert result.rig.depth is None
    assert result.quality.weak[0].startswith("depth: ")


def test_cameras_that_share_no_view_are_named():
    observations = simulate_scenario(grid=(1, 3))[1]
    disjoint = drop_detections(
        drop_detections(drop_detections(observations, "r0c0", range(14)), "r0c1", range(14, 20)), "r0c2", range(14, 20)
    )
    with pytest.raises(InputError, match="r0c0 shares no view"):
        calibrate_rig(disjoint, make_job((1, 3)))
    with pytest.raises(InputError, match="r0c1 never saw the board"):
        calibrate_rig(drop_detections(observations, "r0c1", range(20)), make_job((1, 3)))


@pytest.mark.parametrize("tilt_deg", [0, 2])
def test_parallel_poses_are_refused(tilt_deg):
    with pytest.raises(InputError, match="parallel in all poses"):
        calibrate_rig(simulate_scenario(grid=(1, 2), poses=10, tilt_deg=tilt_deg)[1], make_job((1, 2)))


def test_a_wrong_grid_raises_an_error_with_the_actual_grid():
    with pytest.raises(InputError, match="form a 2x3 grid, not 3x2"):
        calibrate_rig(simulate_scenario(grid=(2, 3), poses=10)[1], make_job((3, 2)))


def test_misaligned_and_swapped_cameras_are_recalibrated_individually(calibrated_scenario):
    truth, before = calibrated_scenario[0], calibrated_scenario[1].rig
    cameras = list(truth.cameras)
    cameras[4] = cameras[4].model_copy(update={"rotation_rad": (0.03, -0.02, 0.01)})
    cameras[0], cameras[8] = (cameras[i].model_copy(update={"name": cameras[8 - i].name}) for i in (0, 8))
    rng = np.random.default_rng(3)
    observations = simulate_observations(rng, cameras, BOARD, generate_board_poses(rng, 15), noise_px=0.1)
    after = calibrate_rig(observations, make_job(optics=None, previous=before, only=("r1c1", "r0c0", "r2c2"))).rig
    assert after.names == tuple(camera.name for camera in cameras)
    assert (after.ideal, after.cameras[1:4], after.depth) == (before.ideal, before.cameras[1:4], before.depth)
    assert compute_misregistration_px(after, truth.model_copy(update={"camera": cameras})) < 0.3
    assert not after.measured.weak

    observations = simulate_observations(
        rng, [cameras[4], *truth.cameras[:4], *truth.cameras[5:]], BOARD, generate_board_poses(rng, 10)
    )
    with pytest.raises(InputError, match="r1c1 has moved too"):
        calibrate_rig(observations, make_job(optics=None, previous=before, only=("r0c1",)))


def test_an_unsynchronised_camera_is_reported():
    observations = simulate_scenario(grid=(2, 2), poses=14)[1]
    poses = [[observations.poses[p - 1][0], *pose[1:]] for p, pose in enumerate(observations.poses)]
    with pytest.raises(InputError, match=f"{observations.names[0]} shows the board in other positions"):
        calibrate_rig(replace(observations, poses=poses), make_job((2, 2)))


def test_a_working_distance_in_metres_is_rejected_before_any_pose():
    with pytest.raises(InputError, match=r"1\.35 to 3\.2: give two lengths in millimetres"):
        make_job(working_distance_mm=(1.35, 3.2))


def simulate_wide_rig(lens, focal_px, seed=0):
    rng = np.random.default_rng(seed)
    truth = generate_true_rig(rng, grid=(1, 2))
    changes = {"lens": lens, "focal_px": (focal_px, focal_px), "distortion": (-0.02, 0.003, 0, 0, 0)}
    cameras = [camera.model_copy(update=changes) for camera in truth.cameras]
    board_poses = [(rotation, at_mm * (1, 1, 0.4)) for rotation, at_mm in generate_board_poses(rng, 18)]
    return cameras, simulate_observations(rng, cameras, BOARD, board_poses, noise_px=0.1)


@pytest.mark.parametrize(("lens", "focal_px"), [(None, 600), ("fisheye", 610), ("fisheye", 470)])
def test_the_lens_model_is_chosen_by_held_out_error_and_covers_the_image(lens, focal_px, tmp_path):
    cameras, observations = simulate_wide_rig(lens, focal_px)
    calibrate_rig(observations, make_job((1, 2))).rig.save(tmp_path / "rig.toml")
    rig = Rig.load(tmp_path / "rig.toml")
    assert [camera.lens for camera in rig.cameras] == [lens, lens]
    assert compute_mean_focal_px(rig) == pytest.approx(focal_px, rel=0.003)
    assert rig.pitch_mm[0] == pytest.approx(np.linalg.norm(np.subtract(*(c.position_mm for c in cameras))), rel=0.003)
    corners_px = np.array([(0.0, 0), (1023, 0), (0, 767), (1023, 767)])
    for camera in rig.cameras:
        points_mm = camera.position_mm + 2000 * camera.unproject_pixels(corners_px)
        assert camera.project_points(points_mm) == pytest.approx(corners_px, abs=0.05)


def test_one_camera_of_a_fisheye_rig_is_recalibrated_as_a_fisheye():
    previous = calibrate_rig(observations := simulate_wide_rig("fisheye", 610)[1], make_job((1, 2))).rig
    rig = calibrate_rig(observations, make_job((1, 2), optics=None, previous=previous, only=("r0c0",))).rig
    assert rig.cameras[0].lens == "fisheye"
    assert rig.cameras[0].position_mm == pytest.approx(previous.cameras[0].position_mm, abs=0.2)


def test_the_unmodelled_fraction_is_the_area_beyond_the_distortion_maximum():
    camera = Camera(name="a", resolution=(640, 480), focal_px=(400, 400), centre_px=(319.5, 239.5))
    assert camera.measure_unmodelled_fraction() == 0
    # r (1 - 0.5 r^2) peaks at 0.544, which is 218 px.
    folded = camera.model_copy(update={"distortion": (-0.5, 0, 0, 0, 0)})
    assert folded.measure_unmodelled_fraction() == pytest.approx(1 - np.pi * 217.7**2 / (640 * 480), abs=0.01)
