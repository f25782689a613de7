"""The calibration wizard in a terminal, local or over SSH."""

import os
import select
import sys
import termios
import time
import tty
from collections.abc import Iterator
from contextlib import contextmanager

from rich.console import Console, Group
from rich.live import Live as LiveDisplay
from rich.progress_bar import ProgressBar
from rich.table import Table
from rich.text import Text

from ninesight.daemon.live import Live
from ninesight.daemon.settings import Site
from ninesight.workflows.calibration_session import CalibrationSession
from ninesight_calibration.wizard import WizardStatus, WizardStep

_COVERAGE_GLYPHS = "·░▒▓█"
_FRAME_TIMEOUT_S = 3


def run_calibration_wizard(session: CalibrationSession, site: Site) -> None:
    """Show the wizard and supply it with shots until it is done."""
    wizard, console = session.wizard, Console(stderr=True)
    with (
        Live(site, colour=True) as live,
        _enable_cbreak_mode(),
        LiveDisplay(console=console, auto_refresh=False, transient=True) as screen,
    ):
        last_shot_s = time.monotonic()
        while wizard.step != WizardStep.DONE:
            is_timed_out = time.monotonic() - last_shot_s > _FRAME_TIMEOUT_S
            error_message = live.error_message or (
                f"No frames are arriving at {site.listen}. Check the nodes." * is_timed_out
            )
            screen.update(_render_status(wizard.get_status(), error_message), refresh=True)
            pose_count = len(wizard.observations.poses)
            if shot := live.poll_shot(0.2):
                session.process_shot(shot)
                last_shot_s = time.monotonic()
            if len(wizard.observations.poses) == pose_count + 1:
                console.bell()  # whoever holds the board may not see the screen
            if _read_enter_key():
                wizard.advance_step()


def _render_status(status: WizardStatus, error_message: str = "") -> Group:
    steps = Text("  ").join(Text(step.title(), "bold reverse" if step == status.step else "dim") for step in WizardStep)
    is_aiming = status.step == WizardStep.AIM
    table = Table(
        "Camera",
        "Size",
        "Corners",
        *(("Sharpness", "Overlap") if is_aiming else ("Coverage: top, middle, bottom",)),
        "",
        box=None,
        pad_edge=False,
    )
    for camera in status.cameras:
        glyphs = " ".join("".join(_COVERAGE_GLYPHS[round(zone * 4)] for zone in row) for row in camera.zones)
        coverage = f"{glyphs} {sum(map(sum, camera.zones)) / 9:4.0%}"
        percentages = ["" if fraction is None else f"{fraction:.0%}" for fraction in (camera.sharpness, camera.overlap)]
        cells = (*percentages,) if is_aiming else (coverage,)
        size = "{}x{}".format(*camera.size)
        table.add_row(Text(camera.name), size, str(camera.corners or "-"), *cells, Text(camera.advice, "yellow"))
    progress_row = Table.grid(padding=(0, 1))
    if status.step in (WizardStep.POSES, WizardStep.DISTANCE):
        progress_row.add_row(
            f"{status.poses} poses" * (status.step == WizardStep.POSES),
            f"{status.progress:.0%}",
            ProgressBar(1, status.progress, 30),
        )
    notes = [Text(note, "yellow") for note in (*status.notes, error_message) if note]
    key_help = f"Enter: {status.action}.  " * bool(status.action) + "Ctrl-C: stop, and resume later."
    return Group(steps, "", Text(status.instruction, "bold"), Text(key_help, "dim"), progress_row, "", table, *notes)


@contextmanager
def _enable_cbreak_mode() -> Iterator[None]:
    """Disable line buffering and echo, which would corrupt the display."""
    attributes = termios.tcgetattr(sys.stdin)
    tty.setcbreak(sys.stdin)
    try:
        yield
    finally:
        termios.tcsetattr(sys.stdin, termios.TCSAFLUSH, attributes)


def _read_enter_key() -> bool:
    """Consume all pending input, so that several presses during a slow step count as one."""
    return bool(select.select([sys.stdin], [], [], 0)[0]) and b"\n" in os.read(sys.stdin.fileno(), 4096)
