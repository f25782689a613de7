"""From label directories of hand-held videos to a flow model, through the commands and the Python functions."""

import csv
import shutil

import av
import cv2
import numpy as np
import onnxruntime
import pytest

import ninesight
from ninesight.recognition.model_file import load_model
from ninesight.simulate.air_writing import STROKES, AirWritingScene, render_air_writing
from ninesight.takes import open_take
from ninesight.training.paper_settings import BagOfWordsSettings
from tests.command_runner import run_json_command

FPS = 15
PHOTOGRAPH = cv2.resize(np.random.default_rng(0).integers(40, 220, (24, 32), np.uint8), (320, 240))
DIRECTORY_NAMES = {"left": "left", "caret": "=caret", "down": "None"}


def write_video(path, stroke, seed, size=(128, 96), codec="libx264", rotation_deg=0, is_variable_rate=False):
    """With `rotation_deg`, the frames are stored on their side, as a phone stores portrait video."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with av.open(str(path), "w") as container:
        stream = container.add_stream(codec, FPS, bit_rate=500_000)
        stream.cctx.width, stream.cctx.height = size[::-1] if rotation_deg else size
        stream.set_display_rotation(rotation_deg)
        for index, image in enumerate(
            render_air_writing(AirWritingScene(STROKES[stroke], seed, size, FPS), PHOTOGRAPH)
        ):
            if not (is_variable_rate and index % 4 == 2):
                frame = av.VideoFrame.from_ndarray(np.rot90(image, -rotation_deg // 90).copy(), "gray")
                frame.pts = index
                container.mux(stream.encode(frame))
        container.mux(stream.encode())
    return path


@pytest.fixture(scope="module")
def directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("phone")
    for index, (stroke, name) in enumerate(DIRECTORY_NAMES.items()):
        label_directory = directory / "videos" / name
        write_video(label_directory / "IMG_1.MOV", stroke, 2 * index, (90, 160), rotation_deg=-90)
        write_video(label_directory / "2.mp4", stroke, 2 * index + 1, codec="mpeg4", is_variable_rate=True)
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("LOKY_MAX_CPU_COUNT", "1")
        (summary,) = run_json_command("train", directory / "videos", "--out", directory / "model.onnx")
    assert (summary["recognizer"], summary["takes"]) == ("flow", {"left": 2, "=caret": 2, "none": 2})
    return directory


def test_a_video_of_another_aspect_ratio_is_recognised_without_a_rig(directory, tmp_path):
    video, model = write_video(tmp_path / "new.mp4", "caret", 20, (160, 90)), directory / "model.onnx"
    (prediction,) = run_json_command("classify", video, "--model", model)
    (event,) = run_json_command("replay", video, "--model", model)
    assert prediction["label"] == event["label"] == "=caret"
    assert event["depth_mm"] is None

    recognizer = ninesight.Recognizer(model)
    frame_sets = open_take(video).frame_sets()
    gestures = [gesture for each in frame_sets for gesture in recognizer.process_frames(each.views, each.time_ns / 1e9)]
    (gesture,) = gestures + recognizer.flush_events()
    (scores,) = onnxruntime.InferenceSession(model).run(["scores"], {"points": gesture.points})[0]
    assert scores[load_model(model).labels.index(event["label"])] == pytest.approx(event["score"], abs=1e-3)


def test_audit_finds_the_gesture_and_no_event_in_an_untrained_stroke(directory, tmp_path):
    write_video(tmp_path / "caret.mp4", "caret", 21)
    write_video(tmp_path / "star.mp4", "star", 22)
    (tmp_path / "events.csv").write_text("path,label,subject\ncaret.mp4,=caret,a\nstar.mp4,none,a\n")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("LOKY_MAX_CPU_COUNT", "1")
        (summary,) = run_json_command("audit", tmp_path / "events.csv", "--model", directory / "model.onnx")
    assert (summary["found"], summary["false_events"]) == (1, 0)


def test_one_gesture_is_evaluated_against_none_and_each_take_gets_a_row(directory, tmp_path):
    (tmp_path / "videos").mkdir()
    (tmp_path / "videos/=caret").symlink_to(directory / "videos/=caret")
    with pytest.raises(ninesight.InputError, match="only one gesture"):
        ninesight.evaluate_gestures(tmp_path / "videos")
    (tmp_path / "videos/None").symlink_to(directory / "videos/None")
    (result,) = ninesight.evaluate_gestures(tmp_path / "videos", report=tmp_path / "report").results
    assert result.accuracy > 0.5  # each fold trains on a single take of the gesture
    with (tmp_path / "report/predictions.csv").open(newline="") as file:
        rows = sorted((row["label"], row["predicted_label"], row["correct"]) for row in csv.DictReader(file))
    assert ("'=caret", "'=caret", "1") in rows[:2] and rows[2:] == [("none", "none", "1")] * 2
    assert sum(int(is_correct) for *_, is_correct in rows) / 4 == result.accuracy


def test_several_videos_in_one_take_need_a_rig(directory, tmp_path):
    shutil.copytree(directory / "videos/left", tmp_path / "take")
    with pytest.raises(ninesight.InputError, match=r"2 videos or cameras.*--rig"):
        run_json_command("classify", tmp_path / "take", "--model", directory / "model.onnx")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"clips": None}, "clips: got None"),
        ({"clips": "absent"}, "absent"),
        ({"out": "model.txt"}, "must end in .onnx"),
        ({"rig": 3}, "rig: got int"),
        ({"fps": "30"}, "fps: got '30'"),
        ({"paper": True}, "paper: got bool"),
        ({"modality": "monocular"}, "modality"),
        ({"progress": True}, "progress: got bool"),
    ],
)
def test_invalid_arguments_raise_input_error(tmp_path, arguments, message):
    with pytest.raises(ninesight.InputError, match=message):
        ninesight.train_gestures(**{"clips": tmp_path, "out": tmp_path / "model.onnx"} | arguments)


def test_invalid_paper_settings_raise_input_error():
    with pytest.raises(ninesight.InputError, match="kernel: got 'poly'"):
        BagOfWordsSettings(kernel="poly")
