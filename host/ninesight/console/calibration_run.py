"""One calibration in the console: pauses recognition, and passes full-size frames to the wizard.

The wizard runs in a child process, so that the solver's and the report's libraries do not stay in the daemon.
"""

import logging
import threading
import time
from collections.abc import Callable
from concurrent.futures.process import BrokenProcessPool
from contextlib import ExitStack, suppress
from queue import Empty, Full, Queue
from typing import TYPE_CHECKING

from ninesight.common.child_processes import ChildProcess
from ninesight.common.memory import release_free_memory
from ninesight.console import calibration_worker
from ninesight.console.calibration_records import CalibrationSettings, CalibrationStatus, WizardProgress
from ninesight.console.calibration_resume import get_settings_path, save_settings
from ninesight.ingest.shot import Shot
from ninesight_calibration.errors import InputError
from ninesight_calibration.rig import DEPTH_CAMERA

if TYPE_CHECKING:
    from ninesight.daemon.service import Daemon

_VIEWER_TIMEOUT_S = 300

log = logging.getLogger(__name__)


class CalibrationRun:
    """`status` is replaced and never mutated, so any thread may read it."""

    def __init__(self, daemon: Daemon, settings: CalibrationSettings) -> None:
        self._daemon = daemon
        with ExitStack() as stack:
            self._child = stack.enter_context(ChildProcess())
            progress = self._call_worker(calibration_worker.start_wizard, settings, daemon.site.rig)
            save_settings(daemon.site, settings)
            daemon.submit_call(lambda: daemon.pause_recognition("the rig is being calibrated in the console")).result()
            stack.pop_all()
        self.status = CalibrationStatus(wizard=progress)
        self.last_viewed_s = time.monotonic()
        self._shots: Queue[Shot] = Queue(1)
        self._confirmed_step = ""
        self._stopping = threading.Event()
        threading.Thread(target=self._run_calibration, args=(progress,), name="calibration", daemon=True).start()

    @property
    def is_running(self) -> bool:
        return self.status.wizard is not None

    def submit_shot(self, shot: Shot) -> None:
        """Replace the queued shot. Frames are still downscaled for a moment after full size has been requested."""
        names = shot.pictures.keys() - {DEPTH_CAMERA}
        is_full_size = all(shot.pictures[name].shape[::-1] == shot.frames[name].frame.native for name in names)
        if self.is_running and is_full_size:
            with suppress(Empty):
                self._shots.get_nowait()
            with suppress(Full):
                self._shots.put_nowait(shot)

    def confirm_step(self, step: str) -> None:
        """Advance only from `step`, so that a late or repeated click cannot skip the next step."""
        self._confirmed_step = step

    def stop_wizard(self) -> None:
        """Stop after the current call to the child process. The poses are already saved."""
        self._stopping.set()

    def _run_calibration(self, progress: WizardProgress) -> None:
        try:
            with self._child:
                status = self._save_result() if self._run_steps(progress) else CalibrationStatus()
        except Exception as error:
            log.error("calibration failed: %s", error, exc_info=not isinstance(error, InputError | OSError))
            status = CalibrationStatus(error=str(error))
        self._daemon.submit_call(self._daemon.resume_recognition)
        self.status = status
        self._shots = Queue(1)  # the old queue may hold full-size images
        release_free_memory()

    def _run_steps(self, progress: WizardProgress) -> bool:
        """Return True if the wizard completed, and False if it was stopped."""
        while progress.step != "done":
            if self._stopping.is_set():
                return False
            if time.monotonic() - self.last_viewed_s > _VIEWER_TIMEOUT_S:
                raise InputError("No page was open for five minutes, so the wizard stopped. Its poses are saved.")
            confirmed_step, self._confirmed_step = self._confirmed_step, ""
            if confirmed_step == progress.step:
                progress = self._call_worker(calibration_worker.advance_step)
            else:
                with suppress(Empty):
                    progress = self._call_worker(calibration_worker.process_shot, self._shots.get(timeout=0.2))
            self.status = CalibrationStatus(wizard=progress)
        return True

    def _save_result(self) -> CalibrationStatus:
        result = self._call_worker(calibration_worker.save_result, self._daemon.site.rig)
        if not result.warnings:  # a weak calibration can be resumed
            get_settings_path(self._daemon.site).unlink(missing_ok=True)
        self._daemon.request_reload().result()
        return CalibrationStatus(result=result)

    def _call_worker[*Args, T](self, function: Callable[[*Args], T], *args: *Args) -> T:
        try:
            return self._child.submit(function, *args).result()
        except BrokenProcessPool as error:
            raise InputError("The wizard's process was killed. Check the host's free memory, then resume.") from error
