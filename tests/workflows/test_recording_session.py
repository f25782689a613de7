import time

import pytest

from ninesight.ingest.shot import Shot
from ninesight.simulate import Scene, Simulation, simulated_rig
from ninesight.takes import open_take, read_annotations
from ninesight.takes.sidecar_rig import load_take_rig
from ninesight.training.dataset_store import DatasetStore, compute_annotation_key
from ninesight.workflows.recording_plan import RecordingPlan
from ninesight.workflows.recording_session import RecordingSession
from ninesight.workflows.take_review import review_take

RIG, STEP_NS = simulated_rig(resolution=(160, 120), kinect=False), 66_666_667


@pytest.fixture(scope="module")
def swipe_views():
    return [frame_set.views for frame_set in Simulation(Scene(gestures=("swipe_left",), margin_s=0.4, fps=15), RIG)]


def run_session(store, view_sets, dropped_indices=(), **plan):
    """Return every status of a session in which `view_sets` is played at each prompt."""
    session = RecordingSession(RecordingPlan(gesture="swipe", person="Ana", countdown_s=1, **plan), RIG, store, 0)
    statuses, frame_index, now_ns = [], 0, 0
    while True:
        statuses.append(status := session.get_status(now_ns))
        if status.is_finished:
            return statuses
        if status.phase == "checking":
            time.sleep(0.01)
        else:
            now_ns += STEP_NS
        frame_index = frame_index + 1 if status.phase == "recording" else 0
        if frame_index not in dropped_indices:
            session.process_shot(
                Shot(now_ns, dict(zip(RIG.names, view_sets[min(frame_index, len(view_sets) - 1)], strict=True)), {})
            )


def test_each_prompt_gives_one_listed_take_with_a_preview(tmp_path, swipe_views):
    store = DatasetStore(tmp_path)
    statuses = run_session(store, swipe_views, repeats=2)
    phases = [
        current.phase
        for current, previous in zip(statuses[1:], statuses, strict=False)
        if current.phase != previous.phase
    ]
    assert [phase for phase in phases if phase != "checking"] == [
        "countdown",
        "recording",
        "countdown",
        "recording",
        "done",
    ]
    assert statuses[-1].note == ""
    annotations = read_annotations(store.csv_path)
    assert [(annotation.label, annotation.subject) for annotation in annotations] == [("swipe", "Ana")] * 2
    assert open_take(annotations[1].path, RIG).duration_s == pytest.approx(4.7, abs=0.15)
    assert all(store.get_preview_path(annotation).exists() for annotation in annotations)

    distant_rig = RIG.model_copy(update={"working_distance_mm": (5000, 6000)})
    assert load_take_rig(annotations[0].path, distant_rig) == RIG
    assert review_take(annotations[0], distant_rig, tmp_path / "strip.jpg")
    for annotation in annotations:
        store.delete_annotation(compute_annotation_key(annotation))
    assert not [*store.directory.glob("*.mcap*")]


@pytest.mark.parametrize(
    ("frame_count", "dropped_indices", "expected_note"), [(1, (), "Nothing moved"), (99, range(2, 13), "interrupted")]
)
def test_rejected_take_is_repeated_and_never_listed(tmp_path, swipe_views, frame_count, dropped_indices, expected_note):
    status = run_session(DatasetStore(tmp_path), swipe_views[:frame_count], dropped_indices, seconds=1.5)[-1]
    assert (status.phase, status.kept_count) == ("failed", 0)
    assert expected_note in status.note
    assert not [*tmp_path.rglob("*.mcap"), *tmp_path.rglob("*.csv")]


def test_every_truncated_take_keeps_its_warning(tmp_path, swipe_views):
    store = DatasetStore(tmp_path)
    note = run_session(store, swipe_views, repeats=2, seconds=0.9)[-1].note
    assert "Take 1 ended before" in note and "Take 2 ended before" in note
    annotations = store.list_annotations()
    assert ["allow more seconds" in store.read_warning(annotation) for annotation in annotations] == [True, True]
    for annotation in annotations:
        store.delete_annotation(compute_annotation_key(annotation))
    assert not [*store.directory.glob("*.mcap*")]


def test_unwritable_directory_fails_the_session(tmp_path, swipe_views):
    (tmp_path / "takes").touch()
    status = run_session(DatasetStore(tmp_path), swipe_views, seconds=0.5)[-1]
    assert status.phase == "failed"
    assert "was not listed" in status.note


def test_frame_timeout_fails_the_session(tmp_path):
    session = RecordingSession(RecordingPlan(gesture="swipe", person="Ana"), RIG, DatasetStore(tmp_path), 0)
    assert session.get_status(10**9).phase == "waiting"
    assert "No frames" in session.get_status(11 * 10**9).note
