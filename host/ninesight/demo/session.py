"""One run of the demo: builds the assets if they are not cached, starts a site and scores its events."""

import json
import shutil
import socket
import tempfile
import time
from collections.abc import Callable, Generator, Iterator, Mapping
from functools import partial
from pathlib import Path

import platformdirs
import tomli_w
from pydantic import BaseModel

from ninesight.demo import FPS, assets
from ninesight.demo.cache import compute_source_key, get_or_build_entry
from ninesight.demo.processes import ProcessGroup, import_modules, run_command
from ninesight.demo.scoring import Outcome, Scorer, read_ground_truth, repeat_ground_truth
from ninesight.takes import read_annotations, write_annotations

CONSOLE_PORT = 8909
CONNECT_DELAY_S = 0.8  # for the nodes to open their files, connect and have their clock offsets measured
POLL_INTERVAL_S = 0.1
# These exceed a real site's defaults, because the ten nodes share the host's cores.
MAX_AGE_MS, DEADLINE_MS, EXPIRE_S = 1500, 200, 30
EVENT_TIMEOUT_S = MAX_AGE_MS / 1000 + 1  # from an event's `emitted_s` to its arrival, including classification

type StatusPrinter = Callable[[str], None]


class GestureRecord(BaseModel, extra="allow"):
    """A gesture event as the daemon prints it. Undeclared fields are preserved."""

    event: str
    label: str
    score: float
    start_s: float
    end_s: float
    emitted_s: float
    depth_mm: float | None


def run_session(duration_s: float | None, print_status: StatusPrinter) -> Generator[Outcome[GestureRecord]]:
    """Play the stream once, or in a loop for `duration_s`. Closing the generator kills every child process."""
    with tempfile.TemporaryDirectory(prefix="ninesight-demo-") as temporary_directory:
        site_directory, cache_root = Path(temporary_directory), platformdirs.user_cache_path("ninesight") / "demo"
        cache_root.mkdir(parents=True, exist_ok=True)
        build_assets = partial(_build_assets, site_directory, print_status)
        asset_directory = get_or_build_entry(cache_root, compute_source_key(), build_assets)
        yield from _play_stream(asset_directory, site_directory, duration_s, print_status)


def _build_assets(log_directory: Path, print_status: StatusPrinter, asset_directory: Path) -> None:
    print_status("First run, about a minute: rendering simulated people, and compiling for this processor...")
    with ProcessGroup(log_directory, "renderer", "trainer") as processes:
        compilation = processes.submit_call("trainer", assets.compile_kernels)
        training_takes = processes.submit_call("renderer", assets.render_training_takes, asset_directory)
        stream = processes.submit_call("renderer", assets.render_stream, asset_directory)
        processes.wait_for_calls(compilation, training_takes)
        print_status("Training on their gestures, rendered without an occluder...")
        processes.wait_for_calls(stream, processes.submit_call("trainer", assets.train_model, asset_directory))


def _play_stream(
    asset_directory: Path, site_directory: Path, duration_s: float | None, print_status: StatusPrinter
) -> Iterator[Outcome[GestureRecord]]:
    stream_directory = asset_directory / assets.STREAM_DIRECTORY
    sources = {path.stem: path.absolute() for path in sorted((stream_directory / "take").iterdir())}
    loop_duration_s = len(list(sources["depth"].iterdir())) / FPS
    duration_s = loop_duration_s if duration_s is None else duration_s
    is_looping = duration_s > loop_duration_s
    movements = repeat_ground_truth(read_ground_truth(stream_directory / "events.csv"), loop_duration_s)
    listen_address, http_address = _create_site(asset_directory, site_directory)

    print_status(f"Starting the daemon and {len(sources)} nodes...")
    with ProcessGroup(site_directory, "daemon", *sources) as processes:
        arguments = "run", "--config", site_directory / "site.toml", "--json"
        processes.submit_call("daemon", run_command, "ninesight.cli.main:main", *arguments)
        # The nodes' settings hold the first frame's time, so every slow import must finish before it is chosen.
        modules = "ninesight_edge.node", "ninesight_edge.cameras.file"
        processes.wait_for_calls(*(processes.submit_call(name, import_modules, *modules) for name in sources))
        while not any(processes.read_new_lines("daemon")):  # its first health record
            time.sleep(POLL_INTERVAL_S)
            processes.check_calls()

        origin_s, start_at = time.monotonic() + CONNECT_DELAY_S, time.time() + CONNECT_DELAY_S
        node_settings = {"host": listen_address, "source": "file", "start_at": start_at, "loop": is_looping}
        for name, source_path in sources.items():
            config_path = site_directory / f"{name}.toml"
            _write_toml(config_path, node_settings | {"camera": name, "path": str(source_path)})
            processes.submit_call(name, run_command, "ninesight_edge.cli:main", "--config", config_path)
        print_status(
            f"A person who is not in the training set gestures behind a plant for {duration_s:.0f} s. Ctrl-C stops."
        )
        hint = "" if is_looping else "  (--seconds 600 gives you time to explore it)"
        print_status(f"Console: http://{http_address}{hint}")
        yield from _score_events(processes, Scorer(movements), origin_s, duration_s)


def _score_events(
    processes: ProcessGroup, scorer: Scorer[GestureRecord], origin_s: float, duration_s: float
) -> Iterator[Outcome[GestureRecord]]:
    """`origin_s` is the monotonic time of the stream's first frame."""
    while (stream_time_s := time.monotonic() - origin_s - EVENT_TIMEOUT_S) < duration_s:
        time.sleep(POLL_INTERVAL_S)
        processes.check_calls()
        for record in map(json.loads, processes.read_new_lines("daemon")):
            if record["event"] == "gesture" and record["emitted_s"] <= duration_s:
                yield from scorer.match_event(GestureRecord.model_validate(record))
        yield from scorer.pop_unmatched(stream_time_s)
    yield from scorer.pop_unmatched(duration_s)


def _create_site(asset_directory: Path, site_directory: Path) -> tuple[str, str]:
    """Write the site's files, and return its `listen` and `http` addresses."""
    for path in asset_directory / assets.STREAM_DIRECTORY / "rig.toml", asset_directory / assets.MODEL_FILE:
        shutil.copy(path, site_directory)  # copies, because the console may replace them
    # The training takes are listed so that the console has takes to review and train on.
    annotations = read_annotations(asset_directory / assets.TRAINING_DIRECTORY / "clips.csv")
    write_annotations(site_directory / "data" / "takes" / "clips.csv", annotations)
    with _bind_free_port(CONSOLE_PORT) as http_socket, _bind_free_port() as listen_socket:
        http_address = f"127.0.0.1:{http_socket.getsockname()[1]}"
        listen_address = f"tcp://127.0.0.1:{listen_socket.getsockname()[1]}"
    timeouts = {"max_age_ms": MAX_AGE_MS, "deadline_ms": DEADLINE_MS, "expire_s": EXPIRE_S}
    settings = {"site": "demo", "listen": listen_address, "http": http_address, **timeouts}
    _write_toml(site_directory / "site.toml", settings)
    return listen_address, http_address


def _bind_free_port(preferred_port: int = 0) -> socket.socket:
    try:
        return socket.create_server(("127.0.0.1", preferred_port))
    except OSError:
        return socket.create_server(("127.0.0.1", 0))


def _write_toml(path: Path, table: Mapping[str, object]) -> None:
    path.write_text(tomli_w.dumps(table), encoding="utf-8")
