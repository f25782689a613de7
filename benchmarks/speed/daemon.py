"""The daemon's cost with nine live 1024x768 cameras and a Kinect, against the textbook baseline on the same stream."""

import tempfile
import threading
import time
from collections import Counter
from contextlib import ExitStack, contextmanager
from pathlib import Path

import cv2
import numpy as np
import textbook

from benchmarks.daemon.live_site import LiveSite
from benchmarks.link.senders import FPS
from benchmarks.speed.inputs import measure_cpu_times, print_table_header, print_table_row
from benchmarks.speed.mjpeg_nodes import read_jpegs, run_mjpeg_nodes
from ninesight import Rig
from ninesight.daemon.service import Daemon
from ninesight.daemon.settings import Site
from ninesight.focus.geometry import compute_parallax_px_mm

START_DELAY_S, WARMUP_S, MEASUREMENT_S = 8, 3, 26  # the measurement spans two loops of the moving stream


def measure_textbook_ms(stream_directory):
    """CPU time to decode, refocus and detect STIPs at 160x120, per frame set."""
    rig = Rig.load(stream_directory / "rig.toml")
    jpeg_sets = list(zip(*(read_jpegs(stream_directory / "take" / name, 90) for name in rig.names), strict=True))
    shifts_px = compute_parallax_px_mm(rig, rig.resolution) / 2200

    def run_textbook():
        images = (textbook.refocus(textbook.decode(jpeg_set), shifts_px) for jpeg_set in jpeg_sets)
        textbook.stips(np.stack([cv2.resize(image, (160, 120), interpolation=cv2.INTER_AREA) for image in images]))

    return 1e3 * measure_cpu_times(run_textbook, round_count=1)[1][0] / len(jpeg_sets)


@contextmanager
def open_site(stream_directory, model):
    with tempfile.TemporaryDirectory() as directory, LiveSite(Path(directory), stream_directory, model) as site:
        yield site


def measure_startup_s(site):
    start_s = time.monotonic()
    site.start_host()
    site.wait_until_ready()
    return time.monotonic() - start_s


def report_host_cost(site, name, textbook_ms, ready_s):
    site.wait_until_ok(0, 120)
    time.sleep(WARMUP_S)
    cpu_s, record_count, dropped = site.get_host_cpu_s(), len(site.records), Counter(site.get_health()["dropped"])
    time.sleep(MEASUREMENT_S)
    cpu_fraction = (site.get_host_cpu_s() - cpu_s) / MEASUREMENT_S
    event_count = sum(record["event"] == "gesture" for record in site.records[record_count:])
    set_ms, dropped = 1e3 * cpu_fraction / FPS, Counter(site.get_health()["dropped"]) - dropped
    cells = f"{cpu_fraction:.1%}", f"{textbook_ms / set_ms:.1f}x", f"{site.get_host_peak_mb():.0f} MB"
    print_table_row(name, *cells, dict(dropped) or 0, event_count, f"{ready_s:.1f} s")


def measure_image_ages_ms(site):
    """The latency from capture to the refocused image, for every frame set."""
    ages_ms = []
    with Daemon(Site.load(site.directory / "site.toml")) as host:

        def record_image_age(shot):
            pipeline = host.resources.pipeline
            if pipeline.render_refocused_image(pipeline.depth_mm) is not None and site.get_stream_time_s() > WARMUP_S:
                ages_ms.append((time.monotonic_ns() - shot.time_ns) / 1e6)

        host.shot_listeners.append(record_image_age)
        site.start_nodes(START_DELAY_S)
        threading.Timer(START_DELAY_S + WARMUP_S + MEASUREMENT_S, host.stopping.set).start()
        host.run_frame_loop()
    return ages_ms


def benchmark_daemon(inputs):
    model, moving_stream = inputs.prepare_model(), inputs.prepare_full_size_stream(has_gestures=True)
    idle_stream, textbook_ms = inputs.prepare_full_size_stream(has_gestures=False), measure_textbook_ms(moving_stream)
    print(f"The textbook takes {textbook_ms:.1f} ms a set. Each row lasts {MEASUREMENT_S} s.\n")
    print_table_header("Scene", "Of one core", "Against the textbook", "Peak memory", "Dropped", "Events", "Ready")
    for name, stream_directory, is_mjpeg in (
        ("One person moves all the time", moving_stream, False),
        ("Only leaves move", idle_stream, False),
        ("One person moves all the time, MJPEG passed through", moving_stream, True),
    ):
        with open_site(stream_directory, model) as site, ExitStack() as stack:
            ready_s = measure_startup_s(site)
            if is_mjpeg:
                stack.enter_context(run_mjpeg_nodes(site, pass_through=True))
            else:
                site.start_nodes()
            report_host_cost(site, name, textbook_ms, ready_s)


def benchmark_latency(inputs):
    with open_site(inputs.prepare_full_size_stream(has_gestures=True), inputs.prepare_model()) as site:
        ages_ms = measure_image_ages_ms(site)
    median_ms, p99_ms, max_ms = np.percentile(ages_ms, [50, 99, 100])
    print(f"Capture to refocused image, over {len(ages_ms)} sets of gesturing:", end=" ")
    print(f"median {median_ms:.0f} ms, p99 {p99_ms:.0f} ms, at most {max_ms:.0f} ms.")
