"""The console's cost to the daemon: CPU time, memory, dropped frames and gestures, under each kind of load.

    python -m benchmarks.console.load [DIRECTORY] [--loops 2] [--long-timeouts] [--only stream|pages]

Ten encrypted node processes loop a simulated stream at 30 fps. DIRECTORY caches the streams and the model.
Viewers send the page's requests without a browser, which would compete for the host's cores as a remote one does not.
--long-timeouts raises max_age_ms and deadline_ms, for a machine that is busy with other work.
"""

import argparse
import json
import socket
import tempfile
import threading
import time
from collections import Counter
from contextlib import ExitStack, contextmanager, nullcontext
from pathlib import Path

import httpx

from benchmarks.console.simulated_site import find_free_http_address
from benchmarks.console.stream_reader import read_stream
from benchmarks.daemon.live_site import LiveSite, prepare_stream_and_model
from benchmarks.speed.inputs import PLANT_SCENE_FIELDS, prepare_image_stream
from benchmarks.speed.mjpeg_nodes import run_mjpeg_nodes
from ninesight.demo.assets import TRAINING_DIRECTORY
from ninesight.simulate import Scene
from ninesight.takes import read_annotations, write_annotations


@contextmanager
def repeat_requests(http, send_request):
    """Call `send_request(client)` in a loop, in a thread."""
    stopping = threading.Event()

    def run_loop():
        with httpx.Client(base_url=f"http://{http}/api/", timeout=120, trust_env=False) as client:
            while not stopping.is_set():
                send_request(client)

    thread = threading.Thread(target=run_loop)
    thread.start()
    try:
        yield
    finally:
        stopping.set()
        thread.join()


@contextmanager
def simulate_viewers(http, counts):
    """Two viewers that keep up, and one that requests previews and never reads them."""
    sequences = {}

    def fetch_preview(client):
        preview = client.get(f"preview?after={sequences.get(client, 0)}").json()
        sequences[client] = preview["sequence"]
        counts["previews"] += bool(preview["tiles"])

    def poll_state(client):
        client.get("state")
        time.sleep(0.4)

    with ExitStack() as stack:
        stalled = stack.enter_context(socket.socket())
        stalled.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4096)
        stalled.connect(("127.0.0.1", int(http.rpartition(":")[2])))
        stalled.sendall(f"GET /api/preview HTTP/1.1\r\nHost: {http}\r\n\r\n".encode() * 200)
        for send_request in [fetch_preview, poll_state] * 2:
            stack.enter_context(repeat_requests(http, send_request))
        yield


@contextmanager
def repeat_training(http, counts):
    def restart_training(client):
        status = client.get("state").json()["training"] or {}
        assert status.get("phase") != "failed", status
        if status.get("phase") != "running":
            client.post("training").raise_for_status()
            counts["training runs"] += 1
        time.sleep(0.4)

    with repeat_requests(http, restart_training):
        yield
    httpx.delete(f"http://{http}/api/training", trust_env=False)


def repeat_searches(http, counts):
    def search_history(client):
        counts["records matched"] += client.get("history").json()["total_count"]

    return repeat_requests(http, search_history)


def measure_load(site, name, loop_count, apply_load=None, http=""):
    counts = Counter()
    with apply_load(http, counts) if apply_load else nullcontext():
        start_s, cpu_s, dropped = site.get_stream_time_s(), site.get_host_cpu_s(), Counter(site.get_health()["dropped"])
        time.sleep(loop_count * site.loop_duration_s)
        duration_s, cpu_s = site.get_stream_time_s() - start_s, site.get_host_cpu_s() - cpu_s
        dropped = Counter(site.get_health()["dropped"]) - dropped
    outcomes = Counter(
        str(outcome.kind) for time_s, outcome in site.list_outcomes() if 0 <= time_s - start_s < duration_s
    )
    cost = f"{cpu_s / duration_s:5.1%} of a core, peak {site.get_host_peak_mb():.0f} MB"
    print(f"{name:18}{cost}; {dict(outcomes)}; dropped {dict(dropped)}; {dict(counts)}", flush=True)


def benchmark_stream(cache_directory, loop_count, timeouts):
    """The see-through stream of 640x480 colour cameras."""
    model = prepare_stream_and_model(cache_directory)[1]
    scene = Scene(**PLANT_SCENE_FIELDS, margin_s=0.75, colour=True)
    stream = prepare_image_stream(cache_directory / "colour", scene, (640, 480), ".jpg")
    with tempfile.TemporaryDirectory() as name, LiveSite(Path(name), stream, model, **timeouts) as site:
        site.start_host()
        site.wait_until_ready()
        with run_mjpeg_nodes(site, pass_through=False):
            site.wait_until_ok(0, 120)
            time.sleep(site.loop_duration_s)  # in which the nodes downscale each frame
            measure_load(site, "MJPEG stream", 2 * loop_count, read_stream, site.settings["http"])


def benchmark_pages(cache_directory, loop_count, timeouts):
    stream, model = prepare_stream_and_model(cache_directory)
    annotations = read_annotations(cache_directory / TRAINING_DIRECTORY / "clips.csv")
    old_event = {"event": "gesture", "label": "wave", "time": "2020-01-01T00:00:00+00:00", "id": "0" * 200}
    for http in ("", find_free_http_address()):
        with tempfile.TemporaryDirectory() as name:
            directory, environment = Path(name), {"XDG_CACHE_HOME": f"{name}/cache"}
            with LiveSite(directory, stream, model, environment=environment, http=http, **timeouts) as site:
                write_annotations(directory / "data" / "takes" / "clips.csv", annotations)
                (directory / "data" / "events.1.jsonl").write_text((json.dumps(old_event) + "\n") * 35_000)
                site.start_host()
                site.start_nodes()
                site.wait_until_ok(0, 120)
                time.sleep(5)
                measure_load(site, "no viewer" if http else "no HTTP server", loop_count)
                for apply_load in (simulate_viewers, repeat_training, repeat_searches) if http else ():
                    measure_load(site, apply_load.__name__, loop_count, apply_load, http)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("directory", type=Path, nargs="?")
    parser.add_argument("--loops", type=int, default=2)
    parser.add_argument("--long-timeouts", action="store_true")
    parser.add_argument("--only", choices=["stream", "pages"])
    options = parser.parse_args()
    timeouts = {"max_age_ms": 2000, "deadline_ms": 400} if options.long_timeouts else {}
    with tempfile.TemporaryDirectory() as default_directory:
        for part, run_benchmark in ("stream", benchmark_stream), ("pages", benchmark_pages):
            if options.only in (None, part):
                run_benchmark((options.directory or Path(default_directory)).absolute(), options.loops, timeouts)
