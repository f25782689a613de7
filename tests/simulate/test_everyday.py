import numpy as np
import pytest

from ninesight.simulate.everyday import generate_motion, generate_performances
from ninesight.simulate.gesture_classes import sample_gesture_class
from ninesight.simulate.skeleton import Joint


@pytest.mark.parametrize("seed", range(4))
def test_bones_keep_their_length_and_joints_move_continuously(seed):
    motion = generate_motion(np.random.default_rng(seed), 60, 30, gesture_probability=0.3)
    joints_mm, proportions = motion.joints_mm, motion.proportions
    for shoulder in Joint.RIGHT_SHOULDER, Joint.LEFT_SHOULDER:
        lengths_mm = np.linalg.norm(np.diff(joints_mm[:, shoulder : shoulder + 4], axis=1), axis=2)
        assert np.allclose(lengths_mm, (proportions.upper_arm, proportions.forearm, proportions.hand), rtol=0.01)
    assert np.percentile(np.linalg.norm(np.diff(joints_mm, axis=0), axis=2), 99.9) < 250


def test_a_seed_gives_the_same_motion():
    first, second = (generate_motion(np.random.default_rng(3), 10, 15, 0.5) for _ in range(2))
    np.testing.assert_array_equal(first.joints_mm, second.joints_mm)


def test_people_walk_and_turn_but_face_the_rig_while_they_gesture():
    motion = generate_motion(np.random.default_rng(0), 300, 15, gesture_probability=0.2)
    shoulders_mm = motion.joints_mm[:, Joint.LEFT_SHOULDER] - motion.joints_mm[:, Joint.RIGHT_SHOULDER]
    yaw_rad = abs(np.arctan2(shoulders_mm[:, 2], shoulders_mm[:, 0]))
    middles = [round((span.start_s + span.end_s) / 2 * 15) for span in motion.gestures]
    assert np.ptp(motion.joints_mm[:, Joint.PELVIS, 0]) > 600
    assert yaw_rad[middles].max() < 0.9 < 1.5 < yaw_rad.max()


def test_each_requested_gesture_has_its_own_span():
    rng = np.random.default_rng(0)
    spans = generate_performances(rng, [sample_gesture_class(rng) for _ in range(50)], 15).gestures
    times_s = np.ravel([(span.start_s, span.end_s) for span in spans])
    assert len(spans) == 50 and (np.diff(times_s) > 0).all()
