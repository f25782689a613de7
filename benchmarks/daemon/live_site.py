"""A site as real processes: the daemon, and for each camera an encrypted node whose clock has an offset and drift."""

import json
import os
import random
import shutil
import subprocess
import sys
import threading
import time
from pathlib import Path
from types import SimpleNamespace

import tomli_w

from benchmarks.link.senders import find_free_address, get_cpu_time_s
from ninesight.demo import assets
from ninesight.demo.scoring import Scorer, read_ground_truth, repeat_ground_truth
from ninesight.ingest.keys import Keyring
from ninesight.simulate import simulated_rig
from ninesight.simulate.datasets import write_stream
from ninesight.takes import open_take
from ninesight_edge.tickets import write_private_file

BIN_DIRECTORY = Path(sys.executable).parent


def prepare_stream_and_model(directory):
    """A stream and a model, made as the demo's are but at 30 fps, unless that has been done in `directory` before."""
    if not (directory / "gestures.onnx").exists():
        for job in (assets.render_training_takes, assets.train_model):
            job(directory)
    if not (directory / "show").exists():
        write_stream(directory / "show", simulated_rig(), assets.STREAM_SCENE.model_copy(update={"fps": 30}))
    return directory / "show", directory / "gestures.onnx"


class LiveSite:
    """`stream` holds take/, events.csv and rig.toml. `settings` are the site's, such as `rig`, `listen` or `http`."""

    def __init__(self, directory, stream, model, *, loop=True, node_prefix=(), environment=None, **settings):
        self.directory, self._loop, self._node_prefix = directory, loop, node_prefix
        self._environment = {**os.environ, **(environment or {})}
        tracks = sorted((stream / "take").absolute().iterdir())
        self.sources = {path.stem: path for path in tracks if path.stem not in ("depth_colour", "timestamps")}
        take = open_take(stream / "take")
        self.fps, self.loop_duration_s, self.ground_truth = (
            take.fps,
            len(take) / take.fps,
            read_ground_truth(stream / "events.csv"),
        )
        self.processes, self.records = {}, []  # each record with the time at which it was printed, as `received_s`
        self._start_at, self._zero_s = time.time(), time.monotonic()

        shutil.copy(model, directory / "gestures.onnx")  # a fault may damage it
        addresses = {"listen": find_free_address(), "http": find_free_address().removeprefix("tcp://")}
        self.settings = {"rig": str((stream / "rig.toml").absolute()), **addresses, **settings}
        (directory / "site.toml").write_text(tomli_w.dumps(self.settings))
        keys = Keyring(directory / "data" / "keys")
        self.tickets = {name: keys.enroll_cameras([name], self.settings["listen"]) for name in self.sources}
        for name, ticket in self.tickets.items():
            write_private_file(directory / f"{name}.key", ticket.format_line())

    def get_stream_time_s(self):
        return time.monotonic() - self._zero_s

    def start_host(self, *options):
        command = [BIN_DIRECTORY / "ninesight", "run", "--config", self.directory / "site.toml", "--json", *options]
        self._reader = threading.Thread(
            target=self._read_records, args=(self._start_process("host", command).stdout,), daemon=True
        )
        self._reader.start()

    def stop_host(self):
        """Terminate the daemon, and read its remaining records."""
        self.processes["host"].terminate()
        self.processes.pop("host").wait()
        self._reader.join()

    def get_host_cpu_s(self):
        return get_cpu_time_s(self.processes["host"].pid)

    def get_host_peak_mb(self):
        status = Path(f"/proc/{self.processes['host'].pid}/status").read_text()
        return int(status.split("VmHWM:")[1].split()[0]) * 1024 / 1e6

    def start_nodes(self, delay_s=0.0):
        """Start every node, with the stream's first frame due `delay_s` from now."""
        self._start_at, self._zero_s = time.time() + delay_s, time.monotonic() + delay_s
        for name in self.sources:
            self.start_node(name)

    def start_node(self, name):
        clock = {"clock_offset_s": random.uniform(-9, 9) * 3600, "clock_drift_ppm": random.choice([-100, 100])}
        source = {"source": "file", "path": str(self.sources[name]), "loop": self._loop, "start_at": self._start_at}
        (self.directory / f"{name}.toml").write_text(tomli_w.dumps({"camera": name, **source, **clock}))
        self._start_process(
            name, [*self._node_prefix, BIN_DIRECTORY / "ninesight-node", "--config", self.directory / f"{name}.toml"]
        )

    def kill_process(self, name):
        self.processes[name].kill()
        self.processes.pop(name).wait()

    def get_health(self):
        return next((record for record in self.records[::-1] if record["event"] == "health"), None)

    def wait_until_ready(self):
        while not self.records:
            if self.processes["host"].poll() is not None:
                raise SystemExit(self._read_host_log())
            time.sleep(0.01)

    def wait_until_ok(self, since_s, timeout_s=30):
        """How long after `since_s` the daemon reported `ok`."""
        while self.get_stream_time_s() < since_s + timeout_s:
            for record in self.records:
                if record["received_s"] > since_s and record.get("state") == "ok":
                    return record["received_s"] - since_s
            time.sleep(0.05)
        raise SystemExit(f"timed out waiting for `ok`: {self.get_health()}\n{self._read_host_log()}")

    def list_outcomes(self):
        """Every movement and event so far, paired, each with its time in the stream."""
        scorer, outcomes = Scorer(repeat_ground_truth(self.ground_truth, self.loop_duration_s)), []
        for record in list(self.records):
            if record["event"] == "gesture":
                outcomes += scorer.match_event(SimpleNamespace(**record | {"emitted_s": record["received_s"]}))
        outcomes += scorer.pop_unmatched(self.get_stream_time_s())
        return [
            (outcome.event.received_s if outcome.event else outcome.ground_truth.end_s, outcome) for outcome in outcomes
        ]

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for name in list(self.processes):
            self.kill_process(name)

    def _read_host_log(self):
        return (self.directory / "host.log").read_text()[-3000:]

    def _start_process(self, name, command):
        with (self.directory / f"{name}.log").open("a") as log:
            self.processes[name] = subprocess.Popen(command, stdout=subprocess.PIPE, stderr=log, env=self._environment)
        return self.processes[name]

    def _read_records(self, pipe):
        for line in pipe:
            self.records.append(json.loads(line) | {"received_s": self.get_stream_time_s()})
