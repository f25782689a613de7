import numpy as np
import pytest

from ninesight.simulate import Scene, Simulation, simulated_rig
from ninesight.tracking.analyzer import FrameAnalyzer

RIG = simulated_rig(resolution=(160, 120), kinect=False)


@pytest.fixture(scope="module")
def frame_sets():
    return list(Simulation(Scene(gestures=("wave",), occluder="plant", margin_s=1.5, duration_s=2.2), RIG))


def analyze_stream(frame_sets, is_tracking, is_vacant=False, keeps_intermediate=True):
    analyzer = FrameAnalyzer(RIG, keeps_intermediate=keeps_intermediate)
    return [each for frame_set in frame_sets for each in analyzer.analyze_frame_set(frame_set, is_tracking, is_vacant)]


def find_motion_start_s(observations):
    """Counted from the gesture's start, because body sway may register as motion before it."""
    return next(each.time_s for each in observations if each.time_s > 1.5 and each.motion and each.motion.has_motion())


def test_idle_mode_skips_most_sets_while_only_foliage_moves():
    frame_sets = Simulation(Scene(subject=None, occluder="plant", duration_s=6), RIG)
    assert len(analyze_stream(frame_sets, is_tracking=False)) < len(frame_sets) / 4


@pytest.mark.parametrize(("is_vacant", "expected_interval_s"), [(False, 0.2), (True, 0.4)])
def test_a_vacant_scene_is_probed_half_as_often(is_vacant, expected_interval_s):
    frame_sets = Simulation(Scene(subject=None, occluder="fence", duration_s=1.5), RIG)
    times_s = [each.time_s for each in analyze_stream(frame_sets, False, is_vacant)]
    assert np.diff(times_s) == pytest.approx(expected_interval_s)


def test_omitting_the_intermediate_sets_leaves_the_analysed_ones_unchanged(frame_sets):
    expected = [each for each in analyze_stream(frame_sets, is_tracking=True) if each.motion]
    actual = analyze_stream(frame_sets, is_tracking=True, keeps_intermediate=False)
    assert [each.time_s for each in actual] == [each.time_s for each in expected]
    assert np.array_equal(actual[-1].motion.energy, expected[-1].motion.energy)


@pytest.mark.parametrize("is_vacant", [False, True])
def test_idle_mode_skips_no_set_of_a_movement(frame_sets, is_vacant):
    idle, tracking = analyze_stream(frame_sets, False, is_vacant), analyze_stream(frame_sets, is_tracking=True)
    assert find_motion_start_s(idle) == pytest.approx(find_motion_start_s(tracking), abs=0.07)
    times_s = [observation.time_s for observation in idle if observation.time_s >= find_motion_start_s(idle)]
    assert len(times_s) > 8
    assert np.diff(times_s) == pytest.approx(1 / 30)


def test_the_latest_set_is_available_in_idle_mode(frame_sets):
    analyzer = FrameAnalyzer(RIG)
    for frame_set in frame_sets[:10]:
        analyzer.analyze_frame_set(frame_set, is_tracking=False)
        assert analyzer.get_latest_observation().time_s == frame_set.time_ns / 1e9
