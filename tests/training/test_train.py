import json
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest

from ninesight import InputError
from ninesight.evaluation.classify import classify_take
from ninesight.recognition.model_file import load_model
from ninesight.simulate import simulated_rig
from ninesight.takes import Annotation, read_annotations, write_annotations, write_take
from ninesight.takes.sidecar_rig import get_sidecar_rig_path
from ninesight.training import extraction
from ninesight.training.paper_extraction import build_paper_features, extract_array_descriptors
from ninesight.training.train import train_model
from tests.command_runner import run_json_command
from tests.trained_model import FPS, RIG, simulate_take, write_simulated_take


def write_covered_take(directory, camera_indices, level):
    """A wave in which the views of `camera_indices` have one grey level."""
    frame_sets = [
        replace(each, views=[np.full_like(v, level) if k in camera_indices else v for k, v in enumerate(each.views)])
        for each in simulate_take(gestures=("wave",))
    ]
    write_take(directory, RIG.names, frame_sets, FPS)
    return Annotation(directory, "wave", "s8")


def test_the_summary_reports_held_out_subjects(training_run):
    summary = json.loads(json.dumps(training_run.summary.to_json_object()))
    assert summary["takes"] == {"wave": 3, "swipe_left": 3, "swipe_right": 3}
    assert summary["held_out"]["by"] == "subject"
    assert summary["held_out"]["accuracy"] >= 8 / 9


def test_classify_runs_without_scikit_learn(training_run, tmp_path):
    gesture_take = write_simulated_take(tmp_path / "a", gestures=("swipe_right",), occluder="plant")
    static_take = write_simulated_take(tmp_path / "b", gestures=())
    script = "import sys; sys.modules['sklearn'] = None; from ninesight.cli.main import main; main()"
    options = "--model", training_run.model_path, "--rig", training_run.rig_path, "--json"
    output = subprocess.check_output([sys.executable, "-c", script, "classify", gesture_take, static_take, *options])
    assert [json.loads(line)["label"] for line in output.splitlines()] == ["swipe_right", "none"]


def test_retraining_uses_cached_features_and_learns_from_a_marked_event(training_run, model, tmp_path, monkeypatch):
    wave = Annotation(write_simulated_take(tmp_path / "a", gestures=("wave",)), "wave", "")
    points = extraction.extract_examples(wave, RIG, None, model.features, augment=False)[0].points
    np.save(tmp_path / "event.npy", points)
    marked_event = Annotation(tmp_path / "event.npy", "none", "marked")
    write_annotations(tmp_path / "clips.csv", [*read_annotations(training_run.clips_csv), marked_event])
    monkeypatch.delattr(extraction, "open_take")
    train_model(tmp_path / "clips.csv", RIG, tmp_path / "new.onnx")
    new_model = load_model(tmp_path / "new.onnx")
    assert new_model.compute_scores(points)["none"] > 0.5 > model.compute_scores(points)["none"]


def test_a_take_is_read_with_its_sidecar_rig(model, tmp_path):
    take, other_rig = write_simulated_take(tmp_path / "a", gestures=("wave",)), simulated_rig(2, 2, (160, 120))
    RIG.save(get_sidecar_rig_path(take))
    write_annotations(tmp_path / "clips.csv", [Annotation(take, "wave", "s8")])
    assert train_model(tmp_path / "clips.csv", other_rig, tmp_path / "m.onnx").takes == {"wave": 1}
    assert classify_take(take, model, other_rig)[0] == "wave"


def test_one_take_of_one_gesture_is_sufficient(training_run, tmp_path):
    write_annotations(clips_csv := tmp_path / "clips.csv", read_annotations(training_run.clips_csv)[:1])
    (summary,) = run_json_command("train", clips_csv, "--rig", training_run.rig_path, "--out", tmp_path / "m.onnx")
    assert summary["held_out"] is None
    assert load_model(tmp_path / "m.onnx").labels == ["wave", "none"]


def test_a_take_without_movement_is_reported_and_the_old_model_is_kept(training_run, tmp_path):
    annotations = read_annotations(training_run.clips_csv)
    static_take = replace(annotations[0], path=write_simulated_take(tmp_path / "empty", gestures=()))
    write_annotations(tmp_path / "clips.csv", [*annotations, static_take])
    (tmp_path / "m.onnx").write_bytes(b"old")
    with pytest.raises(InputError, match="empty: nothing moves"):
        train_model(tmp_path / "clips.csv", RIG, tmp_path / "m.onnx")
    assert (tmp_path / "m.onnx").read_bytes() == b"old"


def test_a_covered_camera_does_not_affect_the_features_of_either_method(model, tmp_path):
    takes = [write_covered_take(tmp_path / str(level), {0}, level) for level in (60, 190)]
    points = [extraction.extract_examples(take, RIG, None, model.features, augment=False)[0].points for take in takes]
    descriptors = [extract_array_descriptors(take, RIG, None, [build_paper_features(RIG)])[0] for take in takes]
    assert len(points[0]) and len(descriptors[0])
    np.testing.assert_array_equal(*points)
    np.testing.assert_array_equal(*descriptors)


def test_a_take_in_which_every_camera_is_dark_is_reported_as_dark(tmp_path):
    take = write_covered_take(tmp_path / "night", range(9), level=3)
    write_annotations(tmp_path / "clips.csv", [take])
    with pytest.raises(InputError, match=r"night: no camera has a usable image \(r0c0 is dark"):
        train_model(tmp_path / "clips.csv", RIG, tmp_path / "m.onnx")
    assert not len(extract_array_descriptors(take, RIG, None, [build_paper_features(RIG)])[0])
