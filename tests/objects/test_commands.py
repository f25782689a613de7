import json
from pathlib import Path

import cv2
import numpy as np
import pytest
from typer.testing import CliRunner

from ninesight import InputError
from ninesight.cli.main import app
from ninesight.objects.files import load_model, parse_angle_deg
from ninesight.simulate.microlens import render_integral_image
from ninesight.takes import encode_png
from tests.objects.conftest import render_object

STORED_MODEL = Path(__file__).parents[1] / "fixtures" / "objects-1.onnx"


def run_objects_command(*arguments):
    result = CliRunner().invoke(app, ["objects", *map(str, arguments), "--json"], catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return [json.loads(line) for line in result.stdout.splitlines()]


@pytest.fixture(autouse=True)
def shorten_training(monkeypatch):
    """These tests are about files. test_estimator.py tests the full training."""
    monkeypatch.setattr("ninesight.objects.patch_network._MAX_SYNTHETIC_COUNT", 400)
    monkeypatch.setattr("ninesight.objects.patch_network._MIN_STEP_COUNT", 200)


def save_image(path, image):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(encode_png(image))
    return path


@pytest.fixture(scope="module")
def image_directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("images")
    for class_index, name in enumerate(["cup", "théière", "<b>$x^"]):
        for angle in range(0, 60, 10):
            save_image(directory / name / f"x__{angle}.PNG", render_object(class_index, angle, 128))
        (directory / name / "Thumbs.db").write_text("stray")
        (directory / name / "._x__0.png").write_text("stray")
    return directory


@pytest.fixture(scope="module")
def car_directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("cars")
    for car in range(3):
        for angle in -9, 9:
            save_image(directory / f"car{car}" / f"at_{angle}deg.png", render_integral_image(car, angle))
    return directory


@pytest.mark.parametrize("method", ["default", "paper"])
def test_images_of_any_size_and_bit_depth_get_a_class_and_an_angle(image_directory, tmp_path, method):
    model = tmp_path / "m.onnx"
    assert run_objects_command("train", image_directory, "--out", model, "--method", method)[0]["images"] == 18
    test_images = [
        render_object(1, 31, 128),
        render_object(1, 31, 400),
        render_object(1, 31).astype(np.uint16) * 257,
        np.dstack([render_object(1, 31)] * 3),
    ]
    paths = [save_image(tmp_path / f"{index}.png", image) for index, image in enumerate(test_images)]
    predictions = run_objects_command("classify", *paths, "--model", model)
    assert [(prediction["path"], prediction["label"], prediction["angle_deg"]) for prediction in predictions] == [
        (str(path), "théière", 30) for path in paths
    ]
    assert run_objects_command("classify", paths[0], "--model", model, "--min-score", 1)[0]["label"] == "unknown"


def test_an_occluded_integral_image_and_its_sliced_take_give_the_same_prediction(car_directory, tmp_path):
    model, image = (
        tmp_path / "m.onnx",
        save_image(tmp_path / "new.png", render_integral_image(1, -9, cover=0.5, seed=1)),
    )
    assert run_objects_command("train", car_directory, "--out", model)[0]["images"] == 180
    grid = run_objects_command("slice", image, "--out", tmp_path / "take")[0]
    assert (grid["pitch_px"], grid["rows"], grid["cols"]) == ([73, 73], 5, 6)
    whole, take = run_objects_command("classify", image, tmp_path / "take", "--model", model)
    assert (whole["label"], whole["angle_deg"], whole["nearest"]) == ("car1", -9, "car1/at_-9deg.png")
    assert take == whole | {"path": str(tmp_path / "take")}


def test_takes_train_and_classify_with_a_rig(tmp_path):
    rig = tmp_path / "rig.toml"
    rig.write_text(
        "rows = 2\ncols = 2\npitch_mm = [20, 20]\nfocal_length_mm = 4\nsensor_mm = [4, 4]\n"
        "resolution = [200, 200]\nworking_distance_mm = [700, 2000]"
    )
    for class_index in range(2):
        for camera in range(4):
            save_image(
                tmp_path / "set" / f"k{class_index}" / "take" / f"cam{camera}.png",
                np.roll(render_object(class_index, 0, 200), camera, 1),
            )
    model, take = tmp_path / "m.onnx", tmp_path / "set" / "k1" / "take"
    assert run_objects_command("train", tmp_path / "set", "--rig", rig, "--out", model)[0]["classes"] == {
        "k0": 1,
        "k1": 1,
    }
    assert run_objects_command("classify", take, "--rig", rig, "--model", model)[0]["label"] == "k1"
    with pytest.raises(InputError, match="--rig or --grid"):
        run_objects_command("classify", take, "--model", model)


def test_evaluate_reports_each_accuracy_and_escapes_labels(image_directory, tmp_path):
    results = run_objects_command("evaluate", image_directory, "--report", tmp_path)
    assert {(result["method"], result["condition"]) for result in results} == {
        (method, condition) for method in ("paper", "default") for condition in ("clean", "occluded", "occluded pair")
    }
    clean = next(result for result in results if (result["method"], result["condition"]) == ("default", "clean"))
    assert (clean["tests"], list(clean["per_angle"])) == (12, ["10", "20", "40", "50"])
    assert clean["accuracy"] == pytest.approx(np.mean(list(clean["per_class"].values())), abs=1e-3)
    assert clean["accuracy"] > 0.8
    page = (tmp_path / "objects.html").read_text(encoding="utf-8")
    assert page.count("<img") == 6
    assert "<b>" not in page


def test_evaluate_splits_elemental_images_as_the_paper_does(car_directory):
    results = run_objects_command("evaluate", car_directory, "--method", "default")
    sizes = [(result["training_images"], result["tests"]) for result in results if result["condition"] == "clean"]
    assert sizes == [(18, 162), (30, 150), (60, 120), (120, 60)]
    assert [result["accuracy"] for result in results if result["unit"] == "capture"] == [1, 1]


def test_bad_input_is_named_and_nothing_is_overwritten(image_directory, car_directory, tmp_path):
    image, integral = (
        save_image(tmp_path / "mine" / "r0c0.png", render_object(0, 0)),
        car_directory / "car0" / "at_9deg.png",
    )
    for class_index in range(2):
        save_image(
            tmp_path / "tinted" / str(class_index) / "a.png",
            np.dstack([render_object(class_index + k, 0) for k in range(3)]),
        )
    run_objects_command("train", tmp_path / "tinted", "--out", tmp_path / "colour.onnx")
    for arguments, message in [
        (("slice", image), "r0c0.png: no square lens grid"),
        (("slice", integral, "--out", image.parent), "did not write"),
        (("slice", integral, "--flat", image), "r0c0.png: its size"),
        (("train", image.parent, "--out", tmp_path / "m.onnx"), "two or more directories"),
        (("train", image_directory, "--out", image), "must end in .onnx"),
        (("classify", image, "--model", image), "not a readable ONNX"),
        (("classify", image, "--model", tmp_path / "colour.onnx"), "--grey"),
        (("evaluate", tmp_path / "tinted"), "none to test on"),
        (("simulate", "--out", image.parent), "not empty"),
    ]:
        with pytest.raises(InputError, match=message):
            run_objects_command(*arguments)
    assert image.read_bytes() == encode_png(render_object(0, 0))


@pytest.mark.parametrize(
    ("name", "step", "angle"),
    [
        ("obj1__15", None, 15),
        ("car_-7.5deg", None, -7.5),
        ("car-15°", None, 15),
        ("Angle_3", None, 3),
        ("IMG_0042", None, None),
        ("obj1__15", 5, 75),
        ("cup-3", 10, 30),
    ],
)
def test_angles_are_parsed_from_file_names(name, step, angle):
    assert parse_angle_deg(name, step) == angle


def test_every_file_and_class_is_either_trained_or_named(tmp_path, caplog):
    for class_index, name in enumerate(["a/1.jfif", "b/no_extension", "c/1.png"]):
        save_image(tmp_path / "set" / name, render_object(class_index, 0))
    save_image(tmp_path / "set" / "loose.png", render_object(4, 0))
    (tmp_path / "set" / "c" / "model.stl").write_bytes(bytes(range(9)))
    (tmp_path / "set" / "empty").mkdir()
    [summary] = run_objects_command("train", tmp_path / "set", "--out", tmp_path / "m.onnx", "--method", "paper")
    assert summary["classes"] == {"a": 1, "b": 1, "c": 1}
    assert [name for name in ("loose.png", "model.stl", "empty") if name not in caplog.text] == []


def test_duplicates_are_found_by_content_and_never_tested_as_held_out(tmp_path, caplog):
    for class_index in range(2):
        for angle_deg in 0, 2, 30:
            save_image(tmp_path / str(class_index) / f"{angle_deg}.png", render_object(class_index, angle_deg, 128))
    cv2.imwrite(tmp_path / "0" / "copy.jpg", cv2.resize(render_object(0, 0, 128), (256, 256)))
    assert run_objects_command("evaluate", tmp_path, "--method", "paper")[0]["tests"] == 4
    assert caplog.messages == ["0/copy.jpg is a duplicate of 0/0.png, so it is omitted."]
    save_image(tmp_path / "1" / "misfiled.png", render_object(0, 30, 128))
    run_objects_command("evaluate", tmp_path, "--method", "paper")
    assert "1/misfiled.png is a duplicate of 0/30.png, in another class" in caplog.text


def test_transparent_pixels_do_not_affect_a_prediction(tmp_path):
    image = render_object(0, 2)
    alpha = np.where(image > 0, 255, 0).astype(np.uint8)
    for level in 0, 255:
        cv2.imwrite(tmp_path / f"{level}.png", np.dstack([np.where(alpha, image, np.uint8(level))] * 3 + [alpha]))
    black, white = run_objects_command("classify", tmp_path / "0.png", tmp_path / "255.png", "--model", STORED_MODEL)
    assert (black["label"], black["score"]) == (white["label"], white["score"]) == ("0", black["score"])


def test_a_released_model_gives_its_released_predictions():
    images = [render_object(0, 2), render_object(1, 2), render_object(1, 9), render_object(5, 0)]
    predictions = load_model(STORED_MODEL).classify_images([*images, images[0].astype(np.uint16) * 16])
    assert [prediction.label for prediction in predictions] == ["0", "1", "1", "1", "unknown"]
    assert [prediction.score for prediction in predictions] == pytest.approx([1, 0.9965, 0.6987, 0.0753, 0], abs=1e-3)
