"""`ninesight record`: records the live cameras as a take."""

import signal
import threading
import time
from collections import Counter
from collections.abc import Mapping
from dataclasses import replace
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from ninesight.cli.common import JsonFlag, print_result
from ninesight.cli.run import DEFAULT_SITE_PATH, SiteOption
from ninesight_calibration.errors import InputError

if TYPE_CHECKING:
    from ninesight.daemon.settings import Site

_CAMERA_WAIT_NS = 1_000_000_000  # wait for every camera to connect, so that the take starts with all of them
_FRAME_TIMEOUT_S = 10


def record_take(
    out: Annotated[Path | None, typer.Argument(help="A new .mcap file; by default, one in data_dir/takes.")] = None,
    config: SiteOption = DEFAULT_SITE_PATH,
    seconds: Annotated[float | None, typer.Option(min=0.01, help="Stop after this long, not at Ctrl-C.")] = None,
    width: Annotated[int | None, typer.Option(min=16, help="Downscale the images to this width.")] = None,
    gesture: Annotated[str | None, typer.Option(help="Prompt for takes of this gesture, to train on.")] = None,
    person: Annotated[str | None, typer.Option("--person", "--subject", help="Who performs the gesture.")] = None,
    repeats: Annotated[int, typer.Option(help="How many takes of the gesture.")] = 5,
    countdown_s: Annotated[float, typer.Option(help="The countdown before each take of the gesture.")] = 3.0,
    occluded: Annotated[bool, typer.Option("--occluded", help="List the gesture's takes as occluded.")] = False,
    as_json: JsonFlag = False,
) -> None:
    """Record the live cameras at full size, to an MCAP file that Foxglove opens. Stop the daemon first.

    With --gesture it counts down to each repetition, and lists the takes in data_dir/takes/clips.csv. The daemon may
    then keep running.

    Example: ninesight record wave.mcap --config site.toml --seconds 10

    Example: ninesight record --gesture wave --person Ana --repeats 5
    """
    from ninesight.daemon.settings import Site

    site = Site.load(config)
    if gesture is not None or person is not None:
        if out or width or None in (gesture, person):
            raise InputError("Prompted takes need both --gesture and --person, and accept neither OUT nor --width.")
        options = {"gesture": gesture, "person": person, "repeats": repeats, "countdown_s": countdown_s}
        _record_prompted_takes(
            site, options | {"seconds": seconds, "condition": "occluded" if occluded else None}, as_json
        )
    else:
        out = out or site.data_dir / "takes" / time.strftime("%Y-%m-%d_%H-%M-%S.mcap")
        _record_continuous_take(site, out, seconds, width, as_json)


def _record_continuous_take(site: Site, out: Path, seconds: float | None, width: int | None, as_json: bool) -> None:
    from rich.console import Console

    from ninesight.daemon.live import Live
    from ninesight.daemon.recording import Recording
    from ninesight_calibration.rig import DEPTH_CAMERA, Rig

    if out.exists():
        raise InputError(f"{out}: this file already exists. Choose a new name.")
    if out.suffix.lower() != ".mcap":
        raise InputError(f"{out}: a take's file name must end in .mcap. Choose a new name.")
    rig = Rig.load(site.rig) if site.rig.exists() else None
    console = Console(stderr=True)
    with Live(site, rig, colour=True) as live, console.status("Waiting for the cameras") as status:
        if width:
            native_size = rig.resolution if rig else (4, 3)
            live.requested_size = width, round(width * native_size[1] / native_size[0])
        shots = live.shots(_FRAME_TIMEOUT_S)
        first_shot = next(shots)
        deadline_ns = first_shot.time_ns + _CAMERA_WAIT_NS
        while not (rig and {*rig.names} <= first_shot.pictures.keys()) and first_shot.time_ns < deadline_ns:
            first_shot = next(shots, replace(first_shot, time_ns=deadline_ns))
        names = rig.names if rig else sorted(live.peers.keys() - {DEPTH_CAMERA})
        crops = {
            name: timestamped.frame.crop for name, timestamped in first_shot.frames.items() if timestamped.frame.crop
        }

        stop_event = threading.Event()
        for signal_number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(signal_number, lambda *_: stop_event.set())
        recording, origin_ns, frame_counts = Recording(out, names, crops), first_shot.time_ns, Counter[str]()
        live.drop_counts.clear()
        try:
            for shot in chain([first_shot], live.shots(_FRAME_TIMEOUT_S, stop_event)):
                if recording.error_message or (seconds and shot.time_ns - origin_ns >= seconds * 1e9):
                    break
                recording.add_shot(shot, origin_ns)
                frame_counts.update(shot.pictures.keys())
                duration_s = (shot.time_ns - origin_ns) / 1e9
                status.update(f"Recording: {duration_s:.0f} s. Ctrl-C stops.")
        finally:
            set_count = recording.close()
    if recording.error_message:
        raise InputError(f"{recording.error_message}. The frames before that point are saved.")
    missing_counts = {name: set_count - frame_counts[name] for name in names if frame_counts[name] < set_count}
    summary = {"path": str(out), "sets": set_count, "seconds": round(duration_s, 3), "missing": missing_counts}
    missing_text = "".join(f"\n{name} is missing from {count} of them." for name, count in missing_counts.items())
    print_result(
        summary | {"dropped": dict(live.drop_counts)},
        f"Recorded {set_count} sets, {duration_s:.1f} s, to {out}.{missing_text}",
        as_json,
    )


def _record_prompted_takes(site: Site, options: Mapping[str, object], as_json: bool) -> None:
    from pydantic import ValidationError

    from ninesight.cli import recording_terminal
    from ninesight.training.dataset_store import DatasetStore
    from ninesight.workflows.recording_plan import RecordingPlan, format_validation_error

    try:
        plan = RecordingPlan.model_validate({name: value for name, value in options.items() if value is not None})
    except ValidationError as error:
        raise InputError(f"--{format_validation_error(error).replace('_', '-')}") from None
    status, clips_path = recording_terminal.run_recording_session(plan, site), DatasetStore(site.data_dir).csv_path
    message = f"{status.note} {status.prompt}".strip()
    if status.phase == "failed":
        raise InputError(message)
    training_hint = f"\nTrain in the console, or with: ninesight train {clips_path} --rig {site.rig} --out {site.model}"
    summary = {"clips": str(clips_path), "label": plan.gesture, "subject": plan.person, "takes": status.kept_count}
    print_result(summary, message + training_hint * bool(status.kept_count), as_json)
