import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pytest

from ninesight.recognition.classification import CandidateClassifier
from ninesight.recognition.model_file import load_model
from ninesight.recognition.pipeline import Pipeline
from ninesight.recognition.rules import EventRules
from ninesight.simulate import Scene, Simulation, simulated_rig
from ninesight.tracking.analyzer import FrameAnalyzer
from tests.trained_model import FIXTURES, RIG


@pytest.fixture
def format_1_model():
    return load_model(FIXTURES / "gestures-1.onnx")


def simulate_stream(rig=RIG, **scene):
    return Simulation(Scene(**{"subject": 7, "room": 1, "fps": 15, "margin_s": 0.6} | scene), rig)


def recognize_gestures(frame_sets, model, rig=RIG):
    pipeline = Pipeline(rig, model)
    outputs = [*map(pipeline.process_frame_set, frame_sets), pipeline.end_stream()]
    return [gesture for output in outputs for gesture in output.gestures]


def is_match(gesture, truth):
    return gesture.label == truth.label and truth.start_s < gesture.emitted_s < truth.end_s + 1


def count_recognized(gestures, stream):
    return sum(any(is_match(gesture, truth) for gesture in gestures) for truth in stream.events)


@pytest.mark.parametrize(
    "condition",
    [
        {"occluder": "plant"},
        {"occluder": "fence", "fps": 10},
        {"hand": "left"},
        {"speed": 2, "fps": 60},
        {"pause_s": 0.3},
        {"offset_mm": 400, "light": 0.1, "gain": 6},
        {"bystander": "standing"},
        {"dropouts": (("r1c1", 0, 99), ("r0c2", 1.5, 4.5)), "frame_loss": 0.05},
    ],
    ids=str,
)
def test_each_gesture_of_an_unseen_subject_raises_one_event_within_a_second(model, condition):
    stream = simulate_stream(**condition)
    gestures = recognize_gestures(stream, model)
    assert [gesture.label for gesture in gestures] == ["wave", "swipe_left", "swipe_right"]
    for truth, gesture in zip(stream.events, gestures, strict=True):
        assert gesture.start_s == pytest.approx(truth.start_s, abs=0.4)
        assert gesture.end_s <= gesture.emitted_s <= truth.end_s + 1
        assert gesture.depth_mm == pytest.approx(truth.depth_mm + 150, abs=300)


@pytest.mark.parametrize(
    ("second_person", "min_recognized_count"),
    [({"bystander": "walking"}, 2), ({"partner": ("swipe_left", "wave", "wave")}, 6)],
    ids=str,
)
def test_gestures_are_recognized_beside_a_second_person_without_false_events(
    model, second_person, min_recognized_count
):
    stream = simulate_stream(**second_person)
    gestures = recognize_gestures(stream, model)
    assert len(gestures) == count_recognized(gestures, stream) >= min_recognized_count


def test_a_gesture_with_a_long_hold_raises_one_event(model, format_1_model):
    frame_sets = list(Simulation(Scene(subject=7, room=1, fps=15, gestures=("swipe_left",), occluder="plant"), RIG))
    middle = len(frame_sets) // 2
    frame_sets[middle:middle] = [frame_sets[middle]] * 20
    frame_sets = [replace(frame_set, time_ns=index * 10**9 // 15) for index, frame_set in enumerate(frame_sets)]
    assert [gesture.label for gesture in recognize_gestures(frame_sets, model)] == ["swipe_left"]
    pipeline = Pipeline(RIG, None)
    first, merged = [segment for frame_set in frame_sets for segment in pipeline.process_frame_set(frame_set).segments]
    assert merged.parts == (first,)
    classifier = CandidateClassifier(format_1_model, FrameAnalyzer(RIG), EventRules())
    assert classifier.classify_segment(merged).label == "swipe_left"
    assert merged.end_s - first.start_s > 2.4


def test_most_gestures_are_recognized_in_front_of_a_walking_bystander(model):
    streams = [simulate_stream(bystander="walking", seed=seed) for seed in range(4)]
    assert sum(count_recognized(recognize_gestures(stream, model), stream) for stream in streams) >= 9  # of 12


def test_wind_lighting_changes_and_dropouts_raise_no_event(model):
    switches, dropouts = ((1, 0.3), (2.5, 1.5), (2.8, 0.6)), (("r1c1", 3, 4), ("r0c0", 3.5, 6))
    stream = simulate_stream(gestures=(), duration_s=7, occluder="plant", wind=3, switches=switches, dropouts=dropouts)
    assert recognize_gestures(stream, model) == []


def test_a_movement_below_a_rest_to_rest_models_minimum_extent_raises_no_event(format_1_model):
    frame_sets = list(simulate_stream(gestures=("wave",)))
    assert [gesture.label for gesture in recognize_gestures(frame_sets, format_1_model)] == ["wave"]
    format_1_model.min_extent_cells = 500
    assert recognize_gestures(frame_sets, format_1_model) == []


def test_a_gesture_beyond_the_working_distance_raises_no_event(model):
    rig = RIG.model_copy(update={"working_distance_mm": (1000, 1700)})
    assert recognize_gestures(simulate_stream(rig, gestures=("wave",), distance_mm=3200), model, rig) == []


def test_a_gesture_somewhat_beyond_the_working_distance_leaves_that_reason(model):
    rig = RIG.model_copy(update={"working_distance_mm": (1350, 2300)})
    (movement,) = Pipeline(rig, model).process_stream(simulate_stream(rig, gestures=("wave",), distance_mm=3200))
    assert movement.reason == "outside_range"


def test_a_gesture_by_a_person_who_is_not_tracked_leaves_a_reason(model, monkeypatch):
    monkeypatch.setattr("ninesight.tracking.people.detect_people", lambda *_: [])
    stream = simulate_stream(gestures=("swipe_left",))
    (movement,), (truth,) = Pipeline(RIG, model).process_stream(stream), stream.events
    assert (movement.reason, movement.best_label) == ("no_person", None)
    assert (movement.start_s, movement.end_s) == pytest.approx((truth.start_s, truth.end_s), abs=0.4)


@pytest.mark.parametrize("grid", [(1, 1), (2, 2), (4, 4)])
def test_a_model_works_with_other_grid_sizes(model, grid):
    rig = simulated_rig(*grid, resolution=(160, 120))
    gestures = recognize_gestures(simulate_stream(rig, gestures=("swipe_left",)), model, rig)
    assert [(gesture.label, gesture.cameras) for gesture in gestures] == [("swipe_left", grid[0] * grid[1])]


@pytest.mark.parametrize("kinect", [False, True])
def test_one_camera_reports_a_depth_only_if_a_sensor_measured_it(model, kinect):
    rig = simulated_rig(1, 1, resolution=(160, 120), kinect=kinect)
    stream = simulate_stream(rig, gestures=("swipe_left",), distance_mm=3000)
    (gesture,) = recognize_gestures(stream, model, rig)
    assert gesture.depth_mm == (pytest.approx(stream.events[0].depth_mm + 150, abs=250) if kinect else None)


def test_the_depth_sensor_overrides_parallax_unless_it_has_no_reading():
    rig = simulated_rig(resolution=(160, 120))
    frame_sets = list(simulate_stream(rig, gestures=("wave",)))

    def measure_depth_mm(edit_depth_map):
        pipeline = Pipeline(rig, None)
        edited_sets = (replace(each, depth_mm=edit_depth_map(each.depth_mm)) for each in frame_sets)
        outputs = [*map(pipeline.process_frame_set, edited_sets), pipeline.end_stream()]
        (segment,) = [segment for output in outputs for segment in output.segments]
        return segment.depth_mm

    sensor_mm = measure_depth_mm(lambda depth_map: depth_map)
    biased_mm = measure_depth_mm(lambda depth_map: np.where(depth_map, depth_map + 150, 0))
    assert biased_mm - sensor_mm == pytest.approx(150, abs=30)
    assert measure_depth_mm(np.zeros_like) == measure_depth_mm(lambda _: None) == pytest.approx(sensor_mm, abs=200)


@pytest.mark.parametrize(
    ("is_kept", "expected_count"),
    [
        (lambda index: not 20 <= index < 22, 1),
        (lambda index: not 20 <= index < 28, 0),
        (lambda index: index % 3 == 0, 0),
    ],
    ids=["short gap", "outage", "5 fps"],
)
def test_a_gesture_that_was_not_fully_observed_raises_no_event(model, is_kept, expected_count):
    frame_sets = Simulation(Scene(subject=7, room=1, fps=15, gestures=("wave",)), RIG)
    kept_sets = [frame_set for index, frame_set in enumerate(frame_sets) if is_kept(index)]
    assert len(recognize_gestures(kept_sets, model)) == expected_count


def test_no_refocused_image_is_rendered_while_too_few_cameras_are_usable():
    pipeline, frame_sets = Pipeline(RIG, None), simulate_stream(gestures=(), duration_s=0.3)
    for frame_set, camera_count in zip(frame_sets, (9, 2, 3), strict=False):
        pipeline.process_frame_set(replace(frame_set, views=[*frame_set.views[:camera_count], *[None] * 9][:9]))
        assert (pipeline.render_refocused_image(2000) is None) == (camera_count < 3)


def test_frames_are_processed_while_a_classification_is_pending(model):
    with ThreadPoolExecutor(1) as executor:
        executor.submit((released := threading.Event()).wait, 60)
        pipeline = Pipeline(RIG, model, executor=executor)
        frame_sets = simulate_stream(gestures=("wave",), margin_s=1.5)
        assert not any(pipeline.process_frame_set(frame_set).gestures for frame_set in frame_sets)
        assert pipeline.has_pending_classifications
        released.set()
        assert [gesture.label for gesture in pipeline.end_stream().gestures] == ["wave"]
