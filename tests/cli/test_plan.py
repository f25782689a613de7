import joblib
import pytest

from ninesight.planning import planner, trials
from ninesight.simulate import simulated_rig
from ninesight_calibration.errors import InputError
from ninesight_calibration.rig import Rig
from tests.command_runner import run_json_command


def run_plan(options):
    return run_json_command(
        "plan", *f"--occluder-mm 1200 --occluder-width-mm 40 --range-mm 6400 7000 {options}".split()
    )


@pytest.fixture(autouse=True)
def change_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_a_plan_for_a_long_range_writes_the_rig_and_the_images(tmp_path, monkeypatch):
    def search_two_candidates(requirements, run_scenes):
        scene = trials.build_trial_scenes(requirements)[0].model_copy(update={"gestures": ("wave",), "subject": 0})
        for grid in (3, 3), (1, 1):
            yield planner.measure_candidate(planner.build_candidate(requirements, grid, 70), [scene], run_scenes)

    monkeypatch.setattr(trials, "_TRAINING_SUBJECTS", range(1))
    monkeypatch.setattr(planner, "search_candidates", search_two_candidates)
    earlier_rig = simulated_rig().model_copy(update={"camera": (), "depth": None})
    earlier_rig.save("rig.toml")
    with joblib.parallel_config(backend="sequential"):
        records = run_plan("--occluder plant --cover 0.6 --out rig.toml")
    assert records == [
        {"rows": 1, "cols": 1, "pitch_mm": [70, 70], "focal_length_mm": 16, "recall": 0},
        {"rows": 3, "cols": 3, "pitch_mm": [70, 70], "focal_length_mm": 16, "recall": 1},
    ]
    rig = Rig.load("rig.toml")
    assert (rig.rows, rig.pitch_mm, rig.working_distance_mm) == (3, (70, 70), (5700, 7700))
    assert Rig.load("rig.previous-1.toml") == earlier_rig
    assert (tmp_path / "plan/index.html").read_text().count("data:image/png") == 2


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--occluder-mm 1.5", "--occluder-mm: got 1.5. .*millimetres"),
        ("--occluder-width-mm 0.05", "--occluder-width-mm: got 0.05"),
        ("--occluder-width-mm nan", "--occluder-width-mm: got nan"),
        ("--range-mm 2.5 5", "--range-mm: got 2.5"),
        ("--range-mm 2500 12000", "--range-mm: got 12000"),
        ("--range-mm 5000 2500", "nearer distance first"),
        ("--occluder-mm 6500", "Start the range at 6900"),
        ("--cover 60", "--cover: got 60"),
        ("--out .", "is a directory"),
    ],
)
def test_impossible_input_is_named_in_the_error(tmp_path, options, message):
    with pytest.raises(InputError, match=message):
        run_plan(options)
    assert not any(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("options", "message"),
    [("--out calibrated.toml", "calibrated rig"), ("--out index.html", "not a rig"), ("--report .", "did not write")],
)
def test_other_files_are_not_replaced(tmp_path, options, message):
    simulated_rig().save("calibrated.toml")
    (tmp_path / "index.html").write_text("user content")
    with pytest.raises(InputError, match=message):
        run_plan(options)
