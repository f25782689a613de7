from itertools import pairwise

import cv2
import numpy as np
import pytest

from ninesight.simulate import Outdoor, OutdoorEffects, Scene, Simulation, simulated_rig
from ninesight.tracking.analyzer import FrameAnalyzer
from ninesight.tracking.shear_warp import warp_views
from ninesight.tracking.stabilizer import Stabilizer

RIG = simulated_rig(resolution=(160, 120), kinect=False, flaws=0)
FPS = 15
TEXTURE = cv2.resize(np.random.default_rng(0).integers(30, 220, (50, 150), np.uint8), None, None, 4, 4, cv2.INTER_CUBIC)
ONE_CAMERA = np.ones(1, bool)


def render_views(x_px, y_px=0.0, roll_rad=0.0):
    """One view of TEXTURE, moved about the view's centre."""
    matrix = np.array([[1, -roll_rad, x_px], [roll_rad, 1, y_px]])
    matrix[:, 2] += (79.5, 59.5) - matrix[:, :2] @ (420, 100)
    return cv2.warpAffine(TEXTURE, matrix, (160, 120), flags=cv2.INTER_CUBIC)[None]


def measure_error(first_views, second_views):
    return cv2.absdiff(first_views[0], second_views[0])[20:-20, 20:-20].mean()


@pytest.mark.parametrize("motion", [(0.5, -0.25, 0), (-6.3, 4.6, 0.02), (2, 0, -0.01)])
def test_the_warp_undoes_a_motion(motion):
    out = np.zeros((1, 120, 160), np.uint8)
    warp_views(render_views(*motion), np.array(motion, float), out)
    assert measure_error(out, render_views(0)) < 1


def test_the_warp_keeps_pixels_that_have_no_source():
    out = np.zeros((1, 120, 160), np.uint8)
    warp_views(np.full_like(out, 100), np.array([10.0, -500, 0]), out)
    assert not out.any()
    warp_views(np.full_like(out, 100), np.array([10.0, 0, 0]), out)
    assert out[0, 60].tolist() == [100] * 148 + [0] * 12


@pytest.mark.parametrize("sigma_px", [0.5, 4])
def test_shake_that_is_independent_between_frames_is_removed(sigma_px):
    stabilizer, motions = Stabilizer((1, 120, 160)), np.random.default_rng(1).normal(0, sigma_px, (90, 3))
    outputs = [
        stabilizer.stabilize_views(index / FPS, render_views(x_px, y_px, roll_px / 200), ONE_CAMERA)
        for index, (x_px, y_px, roll_px) in enumerate(motions)
    ]
    errors = [measure_error(*pair) for pair in pairwise(outputs[9:])]
    assert np.mean(errors) < 0.1 * measure_error(render_views(0), render_views(sigma_px, sigma_px))
    assert stabilizer.shake_px == pytest.approx(sigma_px * 2**0.5, rel=0.25)


def test_after_a_knock_the_output_returns_to_the_input():
    stabilizer, knocked_views = Stabilizer((1, 120, 160)), render_views(9, -3)
    stabilizer.stabilize_views(0, render_views(0), ONE_CAMERA)
    outputs = [stabilizer.stabilize_views(index / 5, knocked_views, ONE_CAMERA) for index in range(1, 120)]
    assert measure_error(outputs[0], render_views(0.45, -0.15)) < 2
    assert outputs[-1] is knocked_views


def test_a_pan_is_followed_smoothly():
    stabilizer, rng, positions_px = Stabilizer((1, 120, 160)), np.random.default_rng(2), []
    for index in range(150):
        x_px = index + rng.normal()
        stabilizer.stabilize_views(index / FPS, render_views(x_px), ONE_CAMERA)
        positions_px.append(x_px - stabilizer.correction[0])
    assert positions_px[-1] == pytest.approx(149 - 16, abs=3)
    assert np.diff(positions_px[60:]).min() > -0.2


def test_a_large_moving_object_is_not_shake():
    stabilizer = Stabilizer((1, 120, 160))
    for index in range(30):
        views = render_views(0) // 8 + 100
        views[:, 10:, 45:115] = render_views(3 * (-1) ** index)[:, 10:, 45:115]
        assert stabilizer.stabilize_views(index / FPS, views, ONE_CAMERA) is views


@pytest.mark.parametrize("occluder", ["plant", "blinds"])
def test_wind_and_a_gesture_leave_a_steady_rigs_views_unchanged(occluder):
    analyzer = FrameAnalyzer(RIG)
    for frame_set in Simulation(Scene(occluder=occluder, wind=2, fps=FPS, margin_s=0.3, duration_s=2), RIG):
        (observation,) = analyzer.analyze_frame_set(frame_set, is_tracking=True)
        assert np.array_equal(observation.rectified_views, frame_set.views)


def test_shake_behind_a_plant_is_not_motion():
    scene, analyzer = Scene(subject=None, occluder="plant", wind=0.3, fps=FPS, duration_s=2), FrameAnalyzer(RIG)
    frame_sets = map(
        OutdoorEffects(Outdoor(shake_deg=0.3, shake_hz=1000), RIG).apply_conditions, Simulation(scene, RIG)
    )
    observations = [each for frame_set in frame_sets for each in analyzer.analyze_frame_set(frame_set, True)]
    assert not any(each.motion.has_motion() for each in observations[3:])
    assert analyzer.disturbance.shake_px > 0.5
