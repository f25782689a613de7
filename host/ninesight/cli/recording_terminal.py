"""Prompted recording in a terminal: through the daemon if it has the cameras, and directly otherwise."""

import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from math import ceil
from typing import NamedTuple

from rich.console import Console

from ninesight.console.auth import load_token
from ninesight.console.client import DaemonClient, fetch_health_report
from ninesight.daemon.live import Live
from ninesight.daemon.settings import Site
from ninesight.focus.rectify import compute_view_size
from ninesight.ingest.listener import PortBusyError
from ninesight.training.dataset_store import DatasetStore
from ninesight.workflows.recording_plan import RecordingPhase, RecordingPlan, RecordingStatus
from ninesight.workflows.recording_session import RecordingSession
from ninesight_calibration.errors import InputError
from ninesight_calibration.rig import Rig

_POLL_INTERVAL_S = 0.1


class _SessionControls(NamedTuple):
    poll_status: Callable[[], RecordingStatus]
    stop_recording: Callable[[], RecordingStatus]


def run_recording_session(plan: RecordingPlan, site: Site) -> RecordingStatus:
    """Print the prompts until the session finishes or Ctrl-C is pressed, and return the final status."""
    console = Console(stderr=True, markup=False, emoji=False, highlight=False)
    previous_line = previous_note = ""
    with _open_session(plan, site) as controls:
        with suppress(KeyboardInterrupt):
            while not (status := controls.poll_status()).is_finished:
                line = f"[{min(status.kept_count + 1, plan.repeats)}/{plan.repeats}] {status.prompt}"
                line += f" {ceil(status.remaining_s)}" * (status.phase == RecordingPhase.COUNTDOWN)
                if status.note not in ("", previous_note):
                    console.print(status.note, style="yellow")
                if line != previous_line:
                    is_recording = status.phase == RecordingPhase.RECORDING
                    console.print(line, style="bold reverse" if is_recording else "")
                    if is_recording:
                        console.bell()  # the performer may not see the screen
                previous_line, previous_note = line, status.note
        return controls.stop_recording()


def _open_session(plan: RecordingPlan, site: Site) -> AbstractContextManager[_SessionControls]:
    if not site.rig.exists():
        raise InputError(f"{site.rig}: there is no rig yet. Run `ninesight calibrate` first.")
    rig = Rig.load(site.rig)
    try:
        return _open_local_session(plan, site, rig, Live(site, rig, compute_view_size(rig)))
    except PortBusyError:
        return _open_daemon_session(plan, site)


@contextmanager
def _open_local_session(plan: RecordingPlan, site: Site, rig: Rig, live: Live) -> Iterator[_SessionControls]:
    with live:
        session = RecordingSession(plan, rig, DatasetStore(site.data_dir), time.monotonic_ns())

        def poll_status() -> RecordingStatus:
            if shot := live.poll_shot(_POLL_INTERVAL_S):
                session.process_shot(shot)
            return session.get_status(time.monotonic_ns())

        def stop_recording() -> RecordingStatus:
            session.stop_recording()
            return session.get_status(time.monotonic_ns())

        yield _SessionControls(poll_status, stop_recording)


@contextmanager
def _open_daemon_session(plan: RecordingPlan, site: Site) -> Iterator[_SessionControls]:
    fetch_health_report(site)  # the token goes only to this site's own daemon
    with DaemonClient(site, load_token(site)) as client:

        def poll_status() -> RecordingStatus:
            time.sleep(_POLL_INTERVAL_S)
            return client.fetch_recording_status()

        client.start_recording(plan)
        yield _SessionControls(poll_status, client.stop_recording)
