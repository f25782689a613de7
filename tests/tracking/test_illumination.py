from dataclasses import replace

import cv2
import numpy as np
import pytest

from ninesight.simulate import Outdoor, OutdoorEffects, Scene, Simulation, simulated_rig
from ninesight.tracking.analyzer import FrameAnalyzer

RIG = simulated_rig(resolution=(160, 120), kinect=False, flaws=0)
SCENE = Scene(subject=None, occluder="plant", cover=0.6, wind=0.3, fps=5, duration_s=7)
SHADOWS = Outdoor(shadow_strength=0.35)


def analyze_stream(frame_sets):
    analyzer = FrameAnalyzer(RIG)
    observations = [each for frame_set in frame_sets for each in analyzer.analyze_frame_set(frame_set, True)]
    return [each.rectified_views for each in observations], analyzer.disturbance


def measure_flicker(views):
    """The standard deviation over the last two seconds of the blurred reference view, in log brightness."""
    return np.log([cv2.blur(each[4], (5, 5)) for each in np.asarray(views[-10:], np.float32)]).std(axis=0).mean()


def test_a_pattern_that_covers_the_occluder_is_removed():
    frame_sets = list(map(OutdoorEffects(SHADOWS, RIG).apply_conditions, Simulation(SCENE, RIG)))
    views, disturbance = analyze_stream(frame_sets)
    assert disturbance.are_shadows_removed
    assert measure_flicker(views) < 0.5 * measure_flicker([each.views for each in frame_sets])


@pytest.mark.parametrize("occluder", ["plant", None])
def test_shadows_that_do_not_cover_an_occluder_are_only_measured(occluder):
    frame_sets = list(Simulation(SCENE.model_copy(update={"outdoor": SHADOWS, "occluder": occluder}), RIG))
    views, disturbance = analyze_stream(frame_sets)
    assert disturbance.shadow_contrast > 0.05
    assert np.array_equal(views, [each.views for each in frame_sets])


def test_gains_follow_each_cameras_exposure_drift():
    frame_sets = list(Simulation(SCENE.model_copy(update={"duration_s": 3}), RIG))
    rates = np.linspace(-0.1, 0.1, 9)[:, None, None]  # of the logarithm of the gain, per second
    steady, drifting = FrameAnalyzer(RIG), FrameAnalyzer(RIG)
    for frame_set in frame_sets:
        views = (np.exp(rates * frame_set.time_ns / 1e9) * frame_set.views).round().clip(0, 255).astype(np.uint8)
        (expected,) = steady.analyze_frame_set(frame_set, is_tracking=True)
        (actual,) = drifting.analyze_frame_set(replace(frame_set, views=list(views)), is_tracking=True)
        expected_means, actual_means = (each.normalized_views.mean(axis=(1, 2)) for each in (expected, actual))
        assert actual_means == pytest.approx(expected_means, rel=0.04)
