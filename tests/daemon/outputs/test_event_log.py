import json
import resource
import signal
from pathlib import Path
from types import SimpleNamespace

import pytest

from ninesight.daemon.outputs.event_log import FILE_COUNT, EventLog
from tests.loopback import wait_until


def make_record(**fields):
    return SimpleNamespace(to_json=json.dumps(fields).encode)


def read_numbers(*paths):
    return [json.loads(line)["n"] for path in paths for line in path.read_text().splitlines()]


def test_the_log_rotates_under_its_cap_and_skips_repeats(tmp_path):
    log = EventLog(tmp_path / "events.jsonl", 500)
    for number in range(100):
        log.send_record(make_record(n=number))
        log.send_record(make_record(n=-1), is_repeat=True)
    log.close()
    paths = [*(tmp_path / f"events.{age}.jsonl" for age in range(FILE_COUNT - 1, 0, -1)), log.path]
    assert sum(path.stat().st_size for path in tmp_path.iterdir()) <= 500
    assert read_numbers(*paths) == list(range(100))[-len(read_numbers(*paths)) :]


@pytest.mark.parametrize(("tail", "kept"), [(b'{"n": 1', []), (b"\0" * 5000, []), (b'{"n": 1}', [1])])
def test_a_line_truncated_by_a_power_failure_corrupts_no_other(tmp_path, tail, kept):
    log = EventLog(tmp_path / "events.jsonl", 1e6)
    log.path.write_bytes(b'{"n": 0}\n' + tail)
    log.send_record(make_record(n=2))
    log.close()
    assert read_numbers(log.path) == [0, *kept, 2]


def test_a_full_disk_loses_no_event(tmp_path):
    log, limits = EventLog(tmp_path / "events.jsonl", 1e6), resource.getrlimit(resource.RLIMIT_FSIZE)
    handler = signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
    resource.setrlimit(resource.RLIMIT_FSIZE, (22, limits[1]))  # room for two lines and a half
    try:
        for number in range(5):
            log.send_record(make_record(n=number))
        error_message = wait_until(lambda: log.error_message)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
        signal.signal(signal.SIGXFSZ, handler)
    assert "cannot write" in error_message
    log.send_record(make_record(), is_repeat=True)
    log.close()
    assert (read_numbers(log.path), log.error_message) == (list(range(5)), "")


def test_a_format_1_log_is_appended_to(tmp_path):
    log = EventLog(tmp_path / "events.jsonl", 1e6)
    stored = (Path(__file__).parents[2] / "fixtures" / "events-1.jsonl").read_text()
    log.path.write_text(stored)
    log.send_record(make_record(format=1))
    log.close()
    assert [json.loads(line)["format"] for line in log.path.read_text().splitlines()] == [1, 1, 1]
