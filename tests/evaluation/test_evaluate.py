"""`evaluate` for both methods, and the paper's model through the commands, on a few simulated takes."""

import json
import subprocess
import sys
from itertools import product
from pathlib import Path

import pytest

from ninesight.evaluation.default_method import evaluate_default_method
from ninesight.evaluation.occlusion import measure_occluded_fraction
from ninesight.simulate import Scene, Simulation, simulated_rig
from ninesight.takes import Annotation, read_annotations, write_annotations, write_take
from ninesight_calibration.errors import InputError
from tests.command_runner import run_json_command

RIG = simulated_rig(resolution=(160, 120), flaws=0)
PAPER_OPTIONS = "--method paper --words 20 --repeats 2"


@pytest.fixture(scope="module")
def directory(tmp_path_factory):
    """Three subjects with two clean gestures each, one take behind a plant, and one of an empty room."""
    directory, annotations = tmp_path_factory.mktemp("clips"), []

    def add_take(name, label, subject_index, **overrides):
        # Without noise: at threshold 0, noise points would dominate so few takes.
        defaults = {"subject": subject_index, "seed": len(annotations), "fps": 15, "margin_s": 0.4, "noise": 0}
        scene = Scene(gestures=(label,), **defaults | overrides)
        write_take(directory / name, RIG.names, simulation := Simulation(scene, RIG), scene.fps)
        columns = {"condition": "occluded"} if scene.occluder else {"depth_mm": simulation.events[0].depth_mm}
        annotations.append(Annotation(directory / name, label, str(subject_index), **columns))

    for subject_index, label in product(range(3), ("wave", "swipe_left")):
        add_take(f"{label}{subject_index}", label, subject_index)
    add_take("occluded", "wave", 0, occluder="plant")
    add_take("empty", "wave", 1, subject=None, duration_s=1.0, occluder="fence")
    write_annotations(directory / "clips.csv", annotations)
    RIG.save(directory / "rig.toml")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("XDG_CACHE_HOME", str(directory / "cache"))
        patch.setenv("LOKY_MAX_CPU_COUNT", "1")
        patch.chdir(directory)
        yield directory


def run_command(command):
    return run_json_command(*command.split(), "--rig", "rig.toml")


def test_the_default_method_classifies_unseen_subjects_and_counts_a_static_take_as_an_error(directory):
    clean, occluded = evaluate_default_method(Path("clips.csv"), RIG)
    assert clean.predictions.tolist() == [["wave", "swipe_left"] * 3]
    assert occluded.predictions.tolist() == [["wave", "none"]]
    assert [(r["modality"], r["condition"], r["takes"], r["accuracy"]) for r in run_command("evaluate clips.csv")] == [
        ("integral", "clean", 6, 1),
        ("integral", "occluded", 2, 0.5),
    ]


def test_the_paper_method_covers_every_modality_and_skips_oversized_vocabularies(directory):
    records = run_command(f"evaluate clips.csv {PAPER_OPTIONS} --words 100000 --report report")
    expected = [*product(("integral", "monocular", "rgbd", "rgb"), ("clean", "occluded"), [20])]
    assert [(record["modality"], record["condition"], record["words"]) for record in records] == expected
    assert records[0]["accuracy"] >= 0.7
    assert all(record["repeats"] == 2 and "standard_error" in record for record in records)
    assert 0 < records[4]["kept"] < 1 and "kept" not in records[6]
    html = (directory / "report/index.html").read_text("utf-8")
    assert html.count("<img") == 2 and html.count('class="matrix"') == 8 and "<td>80</td>" in html


def test_a_cluster_gives_the_same_results(directory):
    distributed = pytest.importorskip("distributed")
    command = f"evaluate clips.csv {PAPER_OPTIONS} --modality monocular"
    tcp_options = {"processes": False, "protocol": "tcp", "host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    with distributed.LocalCluster(n_workers=1, threads_per_worker=2, **tcp_options) as cluster:
        assert run_command(f"{command} --cluster {cluster.scheduler_address}") == run_command(command)
        task_names = {name for name, prefix in cluster.scheduler.task_prefixes.items() if prefix.state_counts["memory"]}
    assert any("_run_job" in name for name in task_names) and any("_predict_fold" in name for name in task_names)


def test_the_papers_model_classifies_and_replays_without_scikit_learn(directory):
    (summary,) = run_command("train clips.csv --out paper.onnx --method paper --words 20 --kernel rbf")
    assert summary["takes"] == {"wave": 3, "swipe_left": 3}
    assert list(summary) == ["model", "takes", "method", "modality", "words", "descriptor", "kernel", "c", "points"]
    script = """if True:
        import sys
        from ninesight.cli.main import app
        for command in ("classify wave0 swipe_left1", "replay wave0", "replay swipe_left1"):
            app([*command.split(), *"--model paper.onnx --rig rig.toml --json".split()], standalone_mode=False)
        assert "sklearn" not in sys.modules"""
    wave, swipe, *events = map(json.loads, subprocess.check_output([sys.executable, "-c", script]).splitlines())
    assert (wave["label"], swipe["label"]) == ("wave", "swipe_left")
    assert [event["event"] for event in events] == ["gesture"] * 2 and events[0]["label"] == "wave"


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("evaluate clips.csv --words 10", "Add --method paper"),
        ("train clips.csv --out no.onnx --kernel rbf", "Add --method paper"),
        ("evaluate clips.csv --method paper --modality thermal", "choose from integral"),
        ("evaluate clips.csv --method paper --modality integral --words 100000", "Lower --words"),
        ("train clips.csv --out no.onnx --method paper --words 100000", "Lower --words"),
        ("evaluate one.csv", "two subjects or more"),
    ],
)
def test_invalid_input_is_reported_with_a_remedy(directory, command, message):
    write_annotations(directory / "one.csv", read_annotations(directory / "clips.csv")[:2])
    with pytest.raises(InputError, match=message):
        run_command(command)


def test_the_occluded_fraction_matches_the_simulated_cover(directory):
    clean, *_, occluded, _ = read_annotations(directory / "clips.csv")
    assert measure_occluded_fraction(clean, RIG, None) < 0.1
    assert 0.35 < measure_occluded_fraction(occluded, RIG, None) < 0.65


def test_a_different_report_is_kept_and_an_identical_one_is_not_copied(directory):
    run_command("evaluate clips.csv --report both")
    default_report = (directory / "both/index.html").read_bytes()
    run_command("evaluate clips.csv --report both")
    run_command(f"evaluate clips.csv {PAPER_OPTIONS} --modality monocular --report both")
    assert sorted(path.name for path in (directory / "both").iterdir()) == [
        "index.html",
        "index.previous-1.html",
        "predictions.csv",
        "predictions.previous-1.csv",
    ]
    assert (directory / "both/index.previous-1.html").read_bytes() == default_report
    assert "by the paper method" in (directory / "both/index.html").read_text("utf-8")
