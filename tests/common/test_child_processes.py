import os
import subprocess
import sys
import time
from concurrent.futures.process import BrokenProcessPool

import psutil
import pytest

from ninesight.common.child_processes import ChildProcess, send_message

PARENT_SCRIPT = """
import os, time
from ninesight.common.child_processes import ChildProcess
child = ChildProcess()
print(child.pid, child.submit(os.spawnlp, os.P_NOWAIT, "sleep", "sleep", "60").result(), flush=True)
child.submit(time.sleep, 60).result()
"""


def wait_for_exit(processes):
    deadline_s = time.monotonic() + 20
    for process in processes:
        try:
            while process.status() != psutil.STATUS_ZOMBIE:
                assert time.monotonic() < deadline_s, f"{process} is still running"
                time.sleep(0.01)
        except psutil.NoSuchProcess:
            continue


def test_child_returns_results_exceptions_and_messages_with_its_own_environment(tmp_path, monkeypatch):
    (tmp_path / "signal.py").write_text("raise SystemExit('the working directory shadows the standard library')")
    monkeypatch.chdir(tmp_path)
    environment = dict(os.environ)
    with ChildProcess(niceness=1, environment={"NINESIGHT_TEST": "child"}) as child:
        assert dict(os.environ) == environment
        assert child.submit(os.getenv, "NINESIGHT_TEST").result() == "child"
        assert child.submit(os.nice, 0).result() == min(os.nice(0) + 1, 19)
        with pytest.raises(ValueError, match="invalid literal"):
            child.submit(int, "x").result()
        child.submit(send_message, 1)
        assert list(child.receive_messages(child.submit(send_message, 2))) == [1, 2]


def test_kill_interrupts_the_call_and_ends_descendants():
    with ChildProcess() as child:
        descendant = psutil.Process(child.submit(os.spawnlp, os.P_NOWAIT, "sleep", "sleep", "60").result())
        future = child.submit(time.sleep, 60)
        child.kill()
        assert list(child.receive_messages(future)) == []
        with pytest.raises(BrokenProcessPool):
            future.result(20)
    wait_for_exit([descendant])


def test_no_descendant_outlives_a_killed_parent():
    command = [sys.executable, "-c", PARENT_SCRIPT]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as parent:
        pids = {int(pid) for pid in parent.stdout.readline().split()}
        descendants = psutil.Process(parent.pid).children(recursive=True)
        parent.kill()
    assert len(pids) == 2 and pids <= {process.pid for process in descendants}
    wait_for_exit(descendants)
