"""Calibration and prompted recording. Both need the cameras, so only one may run at a time."""

import threading
import time
from pathlib import Path
from typing import TYPE_CHECKING

from ninesight.console.calibration_records import CalibrationSettings, CalibrationStatus
from ninesight.console.calibration_run import CalibrationRun
from ninesight.ingest.shot import Shot
from ninesight.workflows.recording_plan import RecordingPlan, RecordingStatus
from ninesight_calibration.errors import InputError
from ninesight_calibration.rig import Rig

if TYPE_CHECKING:
    from ninesight.daemon.service import Daemon
    from ninesight.training.dataset_store import DatasetStore
    from ninesight.workflows.recording_session import RecordingSession


class CameraSessions:
    def __init__(self, daemon: Daemon) -> None:
        self._daemon = daemon
        self._start_lock = threading.Lock()
        self.calibration: CalibrationRun | None = None  # the latest, which may have ended
        self.recording: RecordingSession | None = None

    @property
    def report_path(self) -> Path:
        """The report of the latest calibration in the console, or else of the site's rig."""
        result = self.calibration.status.result if self.calibration else None
        return result.report_path if result else self._daemon.site.rig.with_suffix(".report.html")

    def start_calibration(self, settings: CalibrationSettings) -> None:
        with self._start_lock:
            self._check_cameras_free()
            self.calibration = CalibrationRun(self._daemon, settings)

    def start_recording(self, plan: RecordingPlan, store: DatasetStore) -> None:
        from ninesight.workflows.recording_session import RecordingSession

        with self._start_lock:
            self._check_cameras_free()
            self.recording = RecordingSession(plan, require_rig(self._daemon), store, time.monotonic_ns())

    def poll_calibration_status(self) -> CalibrationStatus:
        """Return the status, and restart the timeout after which an unattended wizard stops."""
        if not self.calibration:
            return CalibrationStatus()
        self.calibration.last_viewed_s = time.monotonic()
        return self.calibration.status

    def get_recording_status(self) -> RecordingStatus | None:
        return self.recording.get_status(time.monotonic_ns()) if self.recording else None

    def submit_shot(self, shot: Shot) -> None:
        if self.recording:
            self.recording.process_shot(shot)
        if self.calibration:
            self.calibration.submit_shot(shot)

    def _check_cameras_free(self) -> None:
        if self.calibration and self.calibration.is_running:
            raise InputError("The rig is being calibrated. Finish or stop that first.")
        if (status := self.get_recording_status()) and not status.is_finished:
            raise InputError("A gesture is being recorded. Finish or stop that first.")


def require_rig(daemon: Daemon) -> Rig:
    if rig := daemon.resources.rig:
        return rig
    raise InputError("This needs a calibrated rig. Finish calibrating first.")
