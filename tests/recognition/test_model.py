import json

import numpy as np
import onnx
import onnxruntime
import pytest

from ninesight import InputError
from ninesight.common.onnx_graph import Graph
from ninesight.features.points import POINT_COLUMN_COUNT
from ninesight.recognition.model import GestureModel
from ninesight.recognition.model_file import load_model
from ninesight.recognition.pipeline import Pipeline
from tests.command_runner import run_json_command
from tests.trained_model import FIXTURES, RIG, simulate_take, write_simulated_take


def read_metadata(path):
    (entry,) = onnx.load(path).metadata_props
    return json.loads(entry.value)


def load_with_features(path, **features):
    """The model at `path`, with these entries replaced in its metadata's `features`."""
    graph, metadata = onnx.load(path), read_metadata(path)
    metadata["features"] |= features
    graph.metadata_props[0].value = json.dumps(metadata)
    return GestureModel(graph.SerializeToString(), path.name)


def test_the_model_runs_in_plain_onnxruntime(training_run):
    onnx.checker.check_model(training_run.model_path, full_check=True)
    session, metadata = onnxruntime.InferenceSession(training_run.model_path), read_metadata(training_run.model_path)
    (scores,) = session.run(None, {"points": np.zeros((0, POINT_COLUMN_COUNT), np.float32)})[0]
    assert scores.sum() == pytest.approx(1)
    assert metadata["labels"][scores.argmax()] == "none"
    assert list(metadata) == ["kind", "format", "labels", "features", "least_cells", "window_durations_s"]


def test_foreign_truncated_newer_and_damaged_models_are_rejected(training_run, tmp_path):
    content, graph = training_run.model_path.read_bytes(), Graph()
    contents_by_message = {
        "not a Ninesight model": graph.export({"x": [1]}, {graph("Relu", "x"): [1]}),
        "cut short": content[: len(content) // 2],
        "not 7": content.replace(b'"format":2', b'"format":7'),
        "metadata is invalid": content.replace(b'"labels"', b'"lapels"'),
    }
    for message, invalid_content in contents_by_message.items():
        (tmp_path / "bad.onnx").write_bytes(invalid_content)
        with pytest.raises(InputError, match=rf"bad\.onnx.*{message}"):
            load_model(tmp_path / "bad.onnx")


def test_a_model_with_an_invalid_parameter_is_rejected(training_run):
    with pytest.raises(InputError, match=r"gestures\.onnx.*metadata is invalid"):
        load_with_features(training_run.model_path, analysis={"schedule": {"history_length": 0}})


def test_a_stored_model_of_format_1_recognizes_a_gesture(tmp_path):
    take = write_simulated_take(tmp_path / "take", gestures=("swipe_left",))
    RIG.save(tmp_path / "rig.toml")
    (event,) = run_json_command("replay", take, "--model", FIXTURES / "gestures-1.onnx", "--rig", tmp_path / "rig.toml")
    assert event["label"] == "swipe_left"


def test_a_model_without_stored_parameters_gets_the_values_that_it_was_trained_with():
    """Changing a default would silently change the features of every such model."""
    expected = json.loads((FIXTURES / "feature-parameters-1.json").read_text())
    assert load_model(FIXTURES / "gestures-1.onnx").features.model_dump(mode="json", include={*expected}) == expected
    assert load_model(FIXTURES / "paper-1.onnx").features.analysis.model_dump(mode="json") == expected["analysis"]


def test_a_model_stores_its_parameters_and_the_pipeline_applies_them(training_run, model):
    assert read_metadata(training_run.model_path)["features"] == model.features.model_dump(mode="json")
    analysis = {"view_size": {"min_width_px": 128, "max_width_px": 128}}
    edited_model = load_with_features(training_run.model_path, analysis=analysis, points={"max_points_per_layer": 25})
    pipeline = Pipeline(RIG, edited_model)
    (event,) = pipeline.process_stream(simulate_take(gestures=("wave",)))
    assert pipeline.view_size == pipeline.render_refocused_image(2000).shape[::-1] == (128, 96)
    assert len(event.points) == 2 * 25
