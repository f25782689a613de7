import csv

import numpy as np
import pytest

from ninesight.simulate import Scene, Simulation, simulated_rig
from ninesight.takes import open_take, read_annotations
from ninesight_calibration.errors import InputError
from ninesight_calibration.rig import Rig
from tests.command_runner import run_json_command


def run_simulate(out, options):
    return run_json_command("simulate", "--out", out, "--grid", "1x2", "--resolution", "64x48", *options.split())[0]


def test_clips_open_as_takes(tmp_path):
    summary = run_simulate(tmp_path, "--subjects 2 --repeats 1 --gestures wave,none --occluder fence --no-kinect")
    clips = read_annotations(tmp_path / "clips.csv")
    assert summary["takes"] == 4
    assert [(clip.subject, clip.label) for clip in clips] == [
        (subject, label) for subject in ("s0", "s1") for label in ("wave", "none")
    ]
    take = open_take(clips[0].path, Rig.load(tmp_path / "rig.toml"))
    assert clips[0].condition == "occluded" and 3 < take.duration_s < 5 and not take.has_depth


def test_a_stream_matches_the_simulation_and_its_ground_truth(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "scene.toml").write_text('fps = 10\ngestures = ["push"]\nhand = "left"\n')
    run_simulate("out", "--stream --scene scene.toml --subject 7")
    rig = Rig.load("out/rig.toml")
    assert rig.model_dump() == simulated_rig(1, 2, (64, 48)).model_dump()
    simulation = Simulation(Scene(fps=10, gestures=("push", "push"), hand="left", subject=7), rig)
    for stored_set, rendered_set in zip(open_take(tmp_path / "out/take", rig).frame_sets(), simulation, strict=True):
        assert np.abs(np.array(stored_set.views, float) - rendered_set.views).mean() < 4
        np.testing.assert_array_equal(stored_set.depth_mm, rendered_set.depth_mm)
    rows = list(csv.DictReader((tmp_path / "out/events.csv").read_text().splitlines()))
    assert [(row["label"], row["hand"], float(row["end_s"])) for row in rows] == [
        ("push", "left", round(event.end_s, 3)) for event in simulation.events
    ]


def test_the_rig_follows_a_distant_scene_and_can_be_rendered_smaller(tmp_path):
    (tmp_path / "scene.toml").write_text('fps = 1\ngestures = ["wave"]\ndistance_mm = 2000\n')
    options = f"--stream --scene {tmp_path}/scene.toml --range-mm 7000 9000"
    run_simulate(tmp_path / "built_in", options)
    run_simulate(tmp_path / "loaded", f"{options} --rig {tmp_path}/built_in/rig.toml --width-px 32")
    rig = Rig.load(tmp_path / "loaded/rig.toml")
    assert rig.working_distance_mm == (6300, 9900)
    assert next(open_take(tmp_path / "loaded/take", rig).frame_sets()).views[0].shape == (24, 32)
    assert 6300 < read_annotations(tmp_path / "loaded/events.csv")[0].depth_mm < 9000


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--gestures wave,salute", "--gestures: .*'salute'; choose from wave"),
        ("--occluder hedge", "--occluder: .*'plant'"),
        ("--occluder plant --cover 60", "--cover: .*0.95"),
        ("--cover 0.6", "Give --occluder too"),
        ("--occluder-width-mm 50", "--occluder-width-mm 50 .*Give --occluder too"),
        ("--distance-mm 5", "--distance-mm: .*1000"),
        ("--range-mm 5000 2500", "nearer distance first"),
        ("--occluder plant --occluder-mm 3000", "subject may stand at 2100 mm"),
        ("--grid 3", "--grid: .*like 3x3"),
        ("--grid 99x99", "--grid: .*limit"),
        ("--resolution 16000x16000", "512,000,000 pixels in total"),
        ("--scene absent.toml", "absent.toml"),
    ],
)
def test_an_invalid_option_is_named_in_the_error(tmp_path, options, message):
    with pytest.raises(InputError, match=message):
        run_simulate(tmp_path / "out", options)
    assert not (tmp_path / "out").exists()


def test_a_nonempty_output_directory_is_not_modified(tmp_path):
    (tmp_path / "rig.toml").write_text("user content")
    with pytest.raises(InputError, match="already exists"):
        run_simulate(tmp_path, "")
    assert (tmp_path / "rig.toml").read_text() == "user content"
