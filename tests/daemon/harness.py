"""A daemon in a thread, with real nodes and sockets, around a stub pipeline that a test controls through the images."""

import json
import threading
from collections import deque
from contextlib import contextmanager
from hashlib import sha256
from types import SimpleNamespace

import numpy as np

from ninesight.common.events import Gesture
from ninesight.console.startup import start_http_server
from ninesight.daemon.service import Daemon
from ninesight.daemon.settings import Site
from ninesight.features.points import POINT_COLUMN_COUNT
from ninesight.monitoring.camera_filter import CameraFilter
from ninesight.monitoring.frame_rate import FrameRateMonitor
from ninesight.recognition.pipeline import Pipeline, PipelineOutput
from ninesight_calibration.errors import InputError
from tests.loopback import (
    TEXTURE,
    TriggeredCamera,
    find_free_address,
    find_free_port,
    make_small_rig,
    run_node,
    wait_until,
)

GESTURE_IMAGE = TEXTURE.copy()
GESTURE_IMAGE[:20, :20] = 255
DARK_IMAGE = np.full_like(TEXTURE, 3)
POINTS = np.ones((7, POINT_COLUMN_COUNT), np.float32)


class StubPipeline:
    """Reports one gesture for each interval in which the views' corner is white."""

    view_size, depth_mm, has_pending_classifications = (160, 120), 2000.0, False

    position_mm, latest_poses = (0.0, 0.0, 2000.0), ()
    process_stream = Pipeline.process_stream

    def __init__(self, rig, model, min_cameras=None, executor=None, rules=None):
        self.rules = rules
        self.rig, self.model, self.start_s, self.now_s, self.camera_count = rig, model, None, 0.0, 0
        self.camera_filter, self.frame_rate = CameraFilter(rig, self.view_size, min_cameras), FrameRateMonitor()

    def compile_kernels(self):
        pass

    def render_refocused_image(self, depth_mm):
        return TEXTURE[::2, ::2]

    def process_frame_set(self, frame_set):
        if frame_set := self.camera_filter.filter_views(frame_set):
            self.frame_rate.add_time(frame_set.time_ns)
            corners = [view[2, 2] for view in frame_set.views if view is not None]
            self.now_s, self.camera_count = frame_set.time_ns / 1e9, len(corners)
            if max(corners) < 250:
                return self.end_stream()
            self.start_s = self.now_s if self.start_s is None else self.start_s
        return PipelineOutput([], [])

    def end_stream(self):
        start_s, self.start_s, gestures = self.start_s, None, []
        if start_s is not None and start_s >= self.frame_rate.valid_from_s and self.model:
            times_s = start_s, self.now_s, self.now_s
            gestures.append(
                Gesture(self.model.labels[0], 0.9, *times_s, self.depth_mm, self.camera_count, POINTS, self.position_mm)
            )
        return PipelineOutput([], [*map(self.rules.apply_rules, gestures)])

    def collect_events(self, max_pending_count=0):
        return []


def load_stub_model(path):
    if not path.read_text().startswith("labels "):
        raise InputError(f"{path}: this is no model")
    digest = sha256(path.read_bytes()).hexdigest()
    return SimpleNamespace(labels=path.read_text().split()[1:], digest=digest, needs_rests=False)


def install_stub_pipeline(monkeypatch):
    monkeypatch.setattr("ninesight.recognition.pipeline.Pipeline", StubPipeline)
    monkeypatch.setattr(
        "ninesight.monitoring.calibration.CalibrationMonitor.process_frame_set", lambda *_: None
    )  # these views have no parallax
    monkeypatch.setattr("ninesight.recognition.model_file.load_model", load_stub_model)


class MemoryOutput:
    error_message = ""

    def __init__(self):
        self.records = deque()

    def send_record(self, record, is_repeat=False):
        self.records.append(json.loads(record.to_json()))

    def close(self):
        pass

    def list_records(self, event):
        return [record for record in self.records.copy() if record["event"] == event]


class SiteHarness:
    def __init__(self, directory, stack):
        self.directory, self.stack, self.output = directory, stack, MemoryOutput()
        self.listen, self.http = find_free_address(), f"127.0.0.1:{find_free_port()}"
        self.config_path = directory / "site.toml"
        self.images = dict.fromkeys(make_small_rig().names, TEXTURE)
        make_small_rig().save(directory / "rig.toml")
        (directory / "gestures.onnx").write_text("labels wave none")
        self.write_settings()

    def write_settings(self, extra="", http=False):
        self.config_path.write_text(
            f'site = "porch #1"\nlisten = "{self.listen}"\nhttp = "{self.http if http else ""}"\n'
            f"min_cameras = 2\nmax_age_ms = 3000\ndeadline_ms = 150\nexpire_s = 30\n{extra}"
        )

    def start_nodes(self, names=None, **fields):
        for name in names or self.images:
            camera = TriggeredCamera(lambda _, name=name: self.images[name], **fields)
            self.stack.enter_context(run_node(name, self.listen, camera))

    @contextmanager
    def run_daemon(self, recording_path=None):
        with Daemon(Site.load(self.config_path), [self.output]) as self.daemon:
            if recording_path:
                self.daemon.start_recording(recording_path)
            start_http_server(self.daemon, self.config_path)
            thread = threading.Thread(target=self.daemon.run_frame_loop)
            thread.start()
            try:
                yield self.daemon
            finally:
                self.daemon.stopping.set()
                thread.join()

    def wait_for_state(self, state, reason=""):
        """Returns the first latest health record that has `state`, and `reason` in its reason."""

        def get_matching_health():
            records = self.output.list_records("health")[-1:]
            return next((record for record in records if record["state"] == state and reason in record["reason"]), None)

        return wait_until(get_matching_health)

    def show_image(self, image):
        """Returns once the pipeline has processed it."""
        self.images |= dict.fromkeys(self.images, image)
        wait_until(lambda: (self.daemon.resources.pipeline.start_s is not None) == (image is GESTURE_IMAGE))
        self.daemon.submit_call(lambda: None).result()

    def perform_gesture(self):
        """Returns its record. Repeats it if a stall on a loaded machine invalidates it."""
        count = len(self.output.list_records("gesture"))

        def show_images():
            self.show_image(GESTURE_IMAGE)
            self.show_image(TEXTURE)

        return wait_until(lambda: self.output.list_records("gesture")[count:], show_images)[0]
