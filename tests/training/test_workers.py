import subprocess
import sys
from contextlib import suppress

import psutil

from tests.loopback import wait_until

SCRIPT = """
import os, pathlib, time
from ninesight.simulate import simulated_rig
from ninesight.takes import Annotation
from ninesight.training.feature_cache import map_annotations

def block_worker(annotation, rig):
    os.write(1, b"started\\n")
    time.sleep(60)

def run_jobs():
    jobs = [(Annotation(pathlib.Path(str(index)), "wave", "a"), simulated_rig()) for index in range(5)]
    map_annotations(block_worker, jobs)
"""


def is_alive(process):
    with suppress(psutil.NoSuchProcess):
        return process.status() != psutil.STATUS_ZOMBIE
    return False


def test_workers_exit_when_their_parent_is_killed(tmp_path, monkeypatch):
    monkeypatch.setenv("LOKY_MAX_CPU_COUNT", "2")
    (tmp_path / "job.py").write_text(SCRIPT)  # a module, so that workers can import its function
    command = [sys.executable, "-c", "import job; job.run_jobs()"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, cwd=tmp_path) as parent:
        assert parent.stdout.readline() == b"started\n"
        children = psutil.Process(parent.pid).children(recursive=True)
        parent.kill()
        try:
            wait_until(lambda: not any(map(is_alive, children)))
        finally:
            for child in filter(is_alive, children):
                child.kill()
