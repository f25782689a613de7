"""The tracked recogniser, from simulated views to events."""

import onnx
import onnxruntime
import pytest

from ninesight.common.events import Gesture, Movement
from ninesight.evaluation.classify import classify_take
from ninesight.recognition.model_file import load_model
from ninesight.recognition.pipeline import Pipeline
from ninesight.recognition.rules import EventRules, GestureRule
from ninesight.takes import read_annotations, write_annotations
from tests.command_runner import run_json_command
from tests.trained_model import RIG, simulate_take, write_simulated_take


@pytest.fixture(scope="module")
def model_path(training_run, tmp_path_factory):
    """A model of `wave` alone."""
    clips_csv = tmp_path_factory.mktemp("tracked") / "clips.csv"
    write_annotations(clips_csv, [each for each in read_annotations(training_run.clips_csv) if each.label == "wave"])
    options = "--rig", training_run.rig_path, "--out", (path := clips_csv.with_name("wave.onnx"))
    (summary,) = run_json_command("train", clips_csv, *options)
    assert summary["untracked_labels"] == []
    assert summary["false_events"]["other_gesture_fraction"] < 0.1
    return path


def test_the_gesture_raises_an_event_and_another_leaves_a_movement_record(model_path):
    pipeline, stream = Pipeline(RIG, load_model(model_path)), simulate_take(gestures=("swipe_left", "wave"))
    events = [event for frame_set in stream for event in pipeline.process_frame_set(frame_set).events]
    assert len(pipeline.latest_poses) == 1
    movement, gesture = events + pipeline.end_stream().events
    assert (movement.reason, gesture.label) == ("low_score", "wave")
    assert gesture.start_s == pytest.approx(stream.events[1].start_s, abs=0.5)
    assert gesture.depth_mm == pytest.approx(stream.events[1].depth_mm, abs=300)
    assert len(gesture.windows) == len(movement.windows) == 1

    onnx.checker.check_model(model_path, full_check=True)
    (scores,) = onnxruntime.InferenceSession(model_path).run(["scores"], {"points": gesture.points})[0]
    assert scores[0] > 0.5


def test_a_continued_wave_raises_one_event_under_a_low_min_score(model_path, monkeypatch):
    model = load_model(model_path)
    monkeypatch.setattr(model, "predict_gesture", lambda points, windows: ("wave", 0.3))
    monkeypatch.setattr("ninesight.recognition.spotting._MAX_RAISED_HAND_DROP_MM", 2000)  # the hand is never lowered
    pipeline = Pipeline(RIG, model, rules=EventRules({"wave": GestureRule(min_score=0.2)}))
    events = list(pipeline.process_stream(simulate_take(gestures=("wave", "wave"), pause_s=0)))
    assert sum(isinstance(event, Gesture) for event in events) == 1
    assert "repeated" in [event.reason for event in events if isinstance(event, Movement)]


def test_classify_accepts_the_gesture_by_the_other_hand(model_path, tmp_path):
    take = write_simulated_take(tmp_path / "take", gestures=("wave",), hand="left")
    label, score = classify_take(take, load_model(model_path), RIG)
    assert label == "wave" and score > 0.5
