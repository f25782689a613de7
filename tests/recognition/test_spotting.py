"""The trajectory classifier and the spotter, on simulated joints with the tracker's error model."""

from dataclasses import replace

import numpy as np
import pytest

from ninesight.features.points import POINT_COLUMN_COUNT
from ninesight.recognition.model import GestureModel
from ninesight.recognition.spotting import GestureSpotter
from ninesight.simulate.everyday import generate_motion, generate_performances
from ninesight.simulate.gesture_classes import GestureClass, OtherArm, Shape, Stroke, sample_gesture_class
from ninesight.tracking.poses import Pose
from ninesight.training.example import Example
from ninesight.training.extraction import build_default_features
from ninesight.training.fitting import fit_model
from ninesight.training.marked_events import load_marked_event, save_marked_event
from ninesight.training.trajectories.tracker_errors import FPS, select_keypoints, simulate_tracking
from tests.trained_model import RIG

POINTS = np.random.default_rng(0).random((20, POINT_COLUMN_COUNT), np.float32)


def build_gesture(shape, centre, vertices, repetitions=1):
    stroke = Stroke(shape, np.array(centre), np.array(vertices), repetitions, speed=2.2)
    return GestureClass((stroke,), OtherArm.FREE, elbow_lift=0.2, upright=0.3)


WAVE = build_gesture(Shape.OSCILLATION, (0.35, 0.25, 0.4), [(-0.22, 0, 0), (0.22, 0, 0)], repetitions=2.5)
SWIPE = build_gesture(Shape.LINE, (0.0, 0.0, 0.6), [(0.55, 0, 0), (0, 0, 0), (-0.55, 0, 0)])
CIRCLE = build_gesture(Shape.CIRCLE, (0.0, 0.1, 0.6), [(0, -0.5, 0), (0.5, 0, 0)])
TOUCH_CHIN = build_gesture(Shape.HOLD, (-0.27, -0.03, 0.3), [(0.0, 0, 0), (0, 0, 0)])


def build_examples(label, gesture, seed=0, count=6):
    rng = np.random.default_rng(seed)
    motion = generate_performances(rng, [gesture] * count, FPS)
    trajectory = simulate_tracking(rng, motion.joints_mm)
    spans = [(span.start_s, span.end_s, int(span.is_left_arm)) for span in motion.gestures]
    return [Example(label, "", POINTS, trajectory.extract_windows(*span), take_id="one") for span in spans]


def train_classifier(examples):
    content, _, false_events = fit_model(examples, build_default_features(RIG))
    return GestureModel(content), false_events


def spot_gestures(model, motion, track_id=0):
    keypoints_mm = select_keypoints(motion.joints_mm) + np.array([0, 1400, 2500])
    poses = [
        Pose(track_id, index / FPS, 2500, True, 1, each[:, :2], each, np.full(9, 0.9))
        for index, each in enumerate(keypoints_mm)
    ]
    accepted = []
    for proposal in GestureSpotter(model).add_poses(poses, live_track_ids=[]):
        if proposal.margin > 0 and not any(map(proposal.overlaps_proposal, accepted)):
            accepted.append(proposal)
    return accepted


@pytest.fixture(scope="module")
def wave_model():
    return train_classifier(build_examples("wave", WAVE))[0]


def test_gestures_are_spotted_without_a_rest_between_them(wave_model):
    motion = generate_performances(np.random.default_rng(1), [WAVE] * 20, FPS)
    proposals = spot_gestures(wave_model, motion)
    counts = [sum(span.start_s < each.end_s < span.end_s + 0.6 for each in proposals) for span in motion.gestures]
    assert sum(counts) == len(proposals) <= 22
    assert np.count_nonzero(counts) >= 18


def test_a_model_of_one_gesture_rejects_everyday_motion_and_other_gestures(wave_model):
    rng = np.random.default_rng(2)
    assert len(spot_gestures(wave_model, generate_motion(rng, 180, FPS))) <= 1
    others = generate_performances(rng, [sample_gesture_class(rng) for _ in range(50)], FPS)
    assert len(spot_gestures(wave_model, others)) <= 5


def test_a_wave_is_spotted_before_the_hand_is_lowered(wave_model):
    long_wave = replace(WAVE, strokes=(replace(WAVE.strokes[0], repetitions=12),))
    motion = generate_performances(np.random.default_rng(3), [long_wave] * 10, FPS)
    ends_s = np.array([each.end_s for each in spot_gestures(wave_model, motion)])
    assert sum(((span.start_s < ends_s) & (ends_s < span.end_s - 1)).any() for span in motion.gestures) >= 8


def test_an_arc_of_a_circle_is_not_taken_for_a_swipe():
    model, _ = train_classifier(build_examples("swipe", SWIPE))
    rng = np.random.default_rng(4)
    assert len(spot_gestures(model, generate_performances(rng, [SWIPE] * 20, FPS))) >= 17
    assert len(spot_gestures(model, generate_performances(rng, [CIRCLE] * 20, FPS))) <= 2


def test_takes_that_agree_closely_raise_the_threshold():
    (take,) = build_examples("wave", WAVE, count=1)
    single_model, repeated_model = (train_classifier([take] * count)[0] for count in (1, 2))
    assert 0 < repeated_model.compute_margins(take.windows) < single_model.compute_margins(take.windows) - 0.2


def test_only_a_gesture_that_resembles_everyday_motion_is_reported_as_such():
    _, false_events = train_classifier(build_examples("wave", WAVE) + build_examples("chin", TOUCH_CHIN))
    assert false_events.everyday_labels == ["chin"]


def test_a_marked_false_event_is_no_longer_accepted(wave_model, tmp_path):
    candidates = build_examples("none", WAVE, seed=5)
    windows = max((each.windows for each in candidates), key=lambda each: wave_model.compute_margins(each).max())
    save_marked_event(tmp_path / "event.npy", POINTS, windows)
    marked = Example("none", "", *load_marked_event(tmp_path / "event.npy"), is_marked_event=True)
    model, _ = train_classifier([*build_examples("wave", WAVE), marked])
    assert model.compute_margins(windows).max() < 0 < wave_model.compute_margins(windows).max()


def test_takes_without_tracked_arms_give_a_model_that_classifies_from_stips_alone():
    model, false_events = train_classifier([Example("wave", "", POINTS)])
    assert (model.window_durations_s, false_events) == ([], None)
    assert model.predict_gesture(POINTS)[0] == "wave"
