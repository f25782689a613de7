import json
from pathlib import Path

import numpy as np
import pytest

import ninesight
from ninesight.simulate import Scene, Simulation, simulated_rig
from ninesight.simulate.datasets import write_stream
from ninesight.takes import open_take
from tests.command_runner import run_json_command

MODEL_PATH = Path(__file__).parents[1] / "fixtures" / "gestures-1.onnx"
SCENE = Scene(subject=1, gestures=("wave",), fps=15)
IMAGE = np.zeros((120, 160), np.uint8)


def test_events_equal_those_of_replay_even_if_the_caller_reuses_its_buffers(tmp_path):
    write_stream(tmp_path, simulated_rig(2, 2, resolution=(160, 120), kinect=False), SCENE)
    recognizer, gestures = ninesight.Recognizer(MODEL_PATH, tmp_path / "rig.toml"), []
    buffer = np.empty((4, 120, 160), np.uint8)
    for frame_set in open_take(tmp_path / "take").frame_sets():
        buffer[:] = frame_set.views
        gestures += recognizer.process_frames(buffer, frame_set.time_ns / 1e9)
    (expected,) = run_json_command("replay", tmp_path / "take", "--model", MODEL_PATH, "--rig", tmp_path / "rig.toml")
    (gesture,) = gestures + recognizer.flush_events()
    assert json.loads(json.dumps(gesture.to_json_object())) == expected


def test_one_colour_camera_needs_no_rig_and_times_stay_on_the_callers_clock():
    simulation = Simulation(SCENE.model_copy(update={"colour": True}), simulated_rig(1, 1, kinect=False))
    recognizer, start_s = ninesight.Recognizer(str(MODEL_PATH)), 1.8e9
    gestures = [g for each in simulation for g in recognizer.process_frames(each.views, start_s + each.time_ns / 1e9)]
    (gesture,) = gestures + recognizer.flush_events()
    assert (gesture.label, gesture.depth_mm, gesture.position_mm) == ("wave", None, None)
    assert gesture.end_s - start_s == pytest.approx(simulation.events[0].end_s, abs=0.5)


@pytest.mark.parametrize(
    ("views", "time_s", "expected_message"),
    [
        (IMAGE, 2, "views"),
        (np.dstack([IMAGE] * 3), 2, "views"),
        ([IMAGE.astype(float)], 2, "uint8"),
        ([IMAGE.T], 2, "aspect ratio"),
        (["frame.png"], 2, "views"),
        (None, 2, "views"),
        ([IMAGE], 1, "time_s"),
        ([IMAGE], float("nan"), "time_s"),
        ([IMAGE], "2", "time_s"),
    ],
)
def test_invalid_arguments_are_named(views, time_s, expected_message):
    recognizer = ninesight.Recognizer(MODEL_PATH)
    recognizer.process_frames([IMAGE], 1)
    with pytest.raises(ninesight.InputError, match=expected_message):
        recognizer.process_frames(views, time_s)
