import json
import os
import signal
import subprocess
import sys
import time
from contextlib import contextmanager

import psutil
import pytest

from ninesight.demo.scoring import GroundTruth, Outcome
from ninesight.demo.session import GestureRecord
from tests.command_runner import run_json_command


@contextmanager
def start_demo(directory, *options):
    with subprocess.Popen(
        [sys.executable, "-c", "from ninesight.cli.main import main; main()", "demo", *options],
        stdout=subprocess.PIPE,
        text=True,
        env=os.environ | {"XDG_CACHE_HOME": str(directory), "TMPDIR": str(directory)},
    ) as process:
        try:
            yield process
        finally:
            process.kill()


def wait_for_children(process):
    """The demo's descendants once it is playing, without multiprocessing's resource tracker."""
    assert any(line.startswith("Console: http://127.0.0.1:") for line in process.stdout)
    children = psutil.Process(process.pid).children(recursive=True)
    return [child for child in children if "resource_tracker" not in " ".join(child.cmdline())]


def is_running(process):
    try:
        return process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


@pytest.mark.timeout(600)
def test_the_demo_reports_only_correct_gestures_and_leaves_no_process(tmp_path):
    with start_demo(tmp_path, "--seconds", "12", "--json") as process:
        events = [json.loads(line) for line in process.stdout]
        assert process.wait() == 0
    assert {(event["event"], event["site"]) for event in events} == {("gesture", "demo")}
    assert [event["label"] for event in events] == [event["performed"] for event in events]
    # The stream plays in real time, so a loaded machine may drop the frames of one of its three gestures.
    assert len(events) in (2, 3)

    with start_demo(tmp_path) as process:
        assert "Starting the daemon and 10 nodes" in process.stdout.readline()  # the assets are cached
        children = wait_for_children(process)
        process.send_signal(signal.SIGINT)
        assert process.wait() == 0
    assert len(children) == 11 and not any(map(is_running, children))
    assert not list(tmp_path.glob("ninesight-demo-*"))

    with start_demo(tmp_path) as process:
        children = wait_for_children(process)
        process.kill()
    deadline_s = time.monotonic() + 20
    while any(map(is_running, children)) and time.monotonic() < deadline_s:
        time.sleep(0.05)
    assert len(children) == 11 and not any(map(is_running, children))


def test_an_event_without_a_depth_is_printed(monkeypatch):
    times_s = {"start_s": 1.0, "end_s": 3.0, "emitted_s": 3.2}
    record = {"event": "gesture", "label": "wave", "score": 0.9, **times_s, "depth_mm": None, "cameras": 1}

    def run_session(*_):
        yield Outcome(GroundTruth("wave", 1, 3), GestureRecord(**record))

    monkeypatch.setattr("ninesight.demo.session.run_session", run_session)
    monkeypatch.setattr("ninesight.cli.demo._STOP_SIGNALS", ())
    assert run_json_command("demo") == [record | {"performed": "wave"}]
