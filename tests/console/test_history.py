import csv
import io
import json
import shutil
from contextlib import closing
from datetime import UTC, datetime, timedelta
from pathlib import Path

import pytest

from ninesight.common.events import Fault, FaultKind, Gesture, Health
from ninesight.console.history import HistoryIndex, HistoryQuery
from ninesight.daemon.outputs import Record
from ninesight.daemon.outputs.event_log import EventLog, list_log_files

START = datetime.now(UTC).replace(microsecond=0) - timedelta(hours=2)


def make_gesture_record(minute):
    gesture = Gesture("wave" if minute % 3 else "=1+1", 0.9, 0, 1, 1, 2000, 9)
    return Record(gesture, "porch", START + timedelta(minutes=minute), id=str(minute))


def write_records(path, records):
    with closing(EventLog(path, 24_000)) as log:
        for record in records:
            log.send_record(record)


def list_ids(index, **query):
    return [int(event.id) for event in index.search_records(HistoryQuery(**query)).events]


@pytest.fixture
def log_path(tmp_path):
    """Thirty gestures a minute apart, over several files, then a state change."""
    path = tmp_path / "events.jsonl"
    health = Record(Health((Fault(FaultKind.CAMERA, "r0c0 is dark"),)), "porch", START)
    write_records(path, [*map(make_gesture_record, range(30)), health])
    assert path.with_suffix(".2.jsonl").exists()
    return path


@pytest.fixture
def index(tmp_path):
    with closing(HistoryIndex(tmp_path / "events.jsonl")) as index:
        yield index


def test_search_filters_by_time_and_label_newest_first(log_path, index):
    query = {"label": "wave", "limit": 3, "since": START + timedelta(minutes=3), "until": START + timedelta(minutes=27)}
    assert list_ids(index, **query) == [26, 25, 23]
    result = index.search_records(HistoryQuery(**query))
    assert result.label_counts == {"wave": 16, "=1+1": 8}
    assert result.total_count == sum(result.bin_counts) == 16
    assert result.bin_counts[:6] == [0, 0, 1, 0, 1, 0]  # 30 s each
    assert index.search_records(HistoryQuery(event="health")).label_counts == {"degraded": 1}


def test_export_has_every_match_and_escapes_formulas(log_path, index, monkeypatch):
    monkeypatch.setattr("ninesight.console.history._BATCH_SIZE", 2)
    write_records(log_path, [make_gesture_record(27)] * 3)  # equal times, across a batch boundary
    text = "".join(index.export_csv(HistoryQuery(label="=1+1", limit=1)))
    rows = list(csv.DictReader(io.StringIO(text.removeprefix("\ufeff"))))
    assert [(row["label"], int(row["id"])) for row in rows] == [("'=1+1", n) for n in [*range(0, 30, 3), 27, 27, 27]]


def test_index_follows_partial_writes_rotation_edits_and_deletion(log_path, index):
    line = make_gesture_record(30).to_json() + b"\n"
    with log_path.open("ab", buffering=0) as file:
        file.write(line[:20])
        assert list_ids(index)[0] == 29
        file.write(line[20:])
        assert list_ids(index) == [*range(30, -1, -1)]

    write_records(log_path, map(make_gesture_record, range(31, 119)))
    records = [json.loads(line) for path in list_log_files(log_path) for line in path.read_bytes().splitlines()]
    remaining_ids = sorted((int(record["id"]) for record in records if record["event"] == "gesture"), reverse=True)
    assert 0 not in remaining_ids and list_ids(index, limit=5000) == remaining_ids

    for path in list_log_files(log_path)[1:]:
        path.unlink()
    log_path.write_bytes(b"damaged\n" + line)
    assert list_ids(index) == [30]


def test_format_1_records_are_returned_unchanged(tmp_path, index):
    path = shutil.copy(Path(__file__).parents[1] / "fixtures" / "events-1.jsonl", tmp_path / "events.jsonl")
    for record in map(json.loads, path.read_bytes().splitlines()):
        result = index.search_records(HistoryQuery(event=record["event"], until=datetime(2030, 1, 1, tzinfo=UTC)))
        assert result.model_dump()["events"] == [record]


def test_missing_log_gives_an_empty_result(index):
    assert index.search_records(HistoryQuery()).total_count == 0
