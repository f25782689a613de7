import csv
from pathlib import Path

import pytest

from ninesight.common.events import Gesture, Movement, RejectionReason
from ninesight.evaluation.audit import AuditResult, TakeReplay
from ninesight.simulate import Scene, simulated_rig
from ninesight.simulate.datasets import write_stream
from ninesight.takes import Annotation
from tests.command_runner import run_json_command

MODEL_PATH = Path(__file__).parents[1] / "fixtures" / "gestures-1.onnx"


def make_gesture(label, emitted_s, score=0.9):
    return Gesture(label, score, emitted_s - 1.2, emitted_s - 0.2, emitted_s, 2000, 9)


def test_events_are_matched_by_their_emission_time():
    rows = [("wave", 10), ("wave", 20), ("throw", 30), ("push", 40), ("wave", 50)]
    annotations = [Annotation(Path(), label, "1", start_s=start_s, end_s=start_s + 2) for label, start_s in rows]
    events = [
        make_gesture("wave", 12.4),
        make_gesture("wave", 13),
        make_gesture("wave", 23.1, score=0.6),
        make_gesture("wave", 31),
        make_gesture("push", 32),
        make_gesture("wave", 42),
        Movement.from_candidate(make_gesture("wave", 52, score=0.4), RejectionReason.LOW_SCORE),
    ]
    result = AuditResult(["wave", "push"], [TakeReplay(Path(), 1800, annotations, events)])
    summary = result.summarize_outcomes().to_json_object()
    expected_counts = {"found": 1, "wrong_or_repeated": 2, "untrained_raised": 1, "false_in_everyday_motion": 1}
    assert summary.items() >= (expected_counts | {"gestures": 4, "false_events": 4, "hours": 0.5}).items()
    assert summary["median_delay_s"] == pytest.approx(0.4)
    assert summary["false_per_hour_95"] == pytest.approx(
        (2 * 1.090, 2 * 10.242), abs=0.01
    )  # tabulated for a count of 4
    assert result.match_events()[-1].event.reason == "low_score"
    assert result.summarize_outcomes(min_score=0.3).found_count == 2
    assert result.summarize_outcomes(min_score=0.7).false_count == 3


def test_the_command_reports_each_error_with_a_strip(tmp_path):
    rig = simulated_rig(2, 2, resolution=(160, 120), kinect=False)
    write_stream(tmp_path / "stream", rig, Scene(subject=1, gestures=("wave", "swipe_left"), fps=15, pause_s=2))
    wave = next(csv.DictReader((tmp_path / "stream" / "events.csv").read_text().splitlines()))
    events_csv = tmp_path / "marks.csv"
    events_csv.write_text(f"path,label,subject,start_s,end_s\nstream/take,Wave,1,{wave['start_s']},{wave['end_s']}\n")
    options = "--model", MODEL_PATH, "--rig", tmp_path / "stream" / "rig.toml", "--report", tmp_path / "report"
    (summary,) = run_json_command("audit", events_csv, *options)
    assert (summary["gestures"], summary["found"], summary["false_events"]) == (1, 1, 1)
    assert (tmp_path / "report" / "index.html").read_text().count("<img") == 1
    rows = csv.DictReader((tmp_path / "report" / "outcomes.csv").read_text().splitlines())
    assert [(row["outcome"], row["predicted_label"]) for row in rows] == [
        ("found", "wave"),
        ("false_in_everyday_motion", "swipe_left"),
    ]
