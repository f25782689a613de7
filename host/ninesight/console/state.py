"""The console's services, which all viewers share, and the snapshot of them that every page polls."""

from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from ninesight.console.camera_sessions import CameraSessions, require_rig
from ninesight.console.history import HistoryIndex, LogRecord, read_last_gestures
from ninesight.console.model_registry import ModelRegistry
from ninesight.console.preview import PreviewRenderer
from ninesight.console.replies import HealthSummary, RigSummary, StateSnapshot
from ninesight.console.stream import SeeThroughStream
from ninesight.console.training_service import TrainingService
from ninesight.console.zone_editor import ZoneEditor
from ninesight.ingest.shot import Shot
from ninesight_calibration.rig import Rig

if TYPE_CHECKING:
    from ninesight.daemon.service import Daemon

_EVENT_COUNT = 50
_MOVEMENT_COUNT = 20


class ConsoleState:
    def __init__(self, daemon: Daemon, config_path: Path | None, has_login: bool) -> None:
        self._daemon, self.site, self._has_login = daemon, daemon.site, has_login
        self._log_path = self.site.data_dir / "events.jsonl"
        self.preview = PreviewRenderer()
        self.stream = SeeThroughStream(daemon)
        self.zone_editor = ZoneEditor(daemon, config_path)
        self.sessions = CameraSessions(daemon)
        self.models = ModelRegistry(
            self.site.data_dir / "models", self.site.model, lambda: daemon.request_reload().result()
        )
        self.training = TrainingService(daemon, self.models)
        self.history = HistoryIndex(self._log_path)
        daemon.shot_listeners.append(self._submit_shot)

    def build_snapshot(self) -> StateSnapshot:
        health, resources = self._daemon.health_reporter.get_health(), self._daemon.resources
        records, recording = self._daemon.dispatcher.recent_gestures[::-1], self._daemon.recording
        movements = self._daemon.dispatcher.recent_movements[::-1]
        recent_ids = [record.id for record in records]
        events = [LogRecord.model_validate(record.to_json_object()) for record in records]
        if len(events) < _EVENT_COUNT:
            events += [event for event in self._logged_gestures if event.id not in recent_ids]
        return StateSnapshot(
            site=self.site.site,
            listen=self.site.listen,
            health=HealthSummary.model_validate(health),
            cameras=health.cameras,
            rig=RigSummary.from_rig(resources.rig) if resources.rig else None,
            labels=list(resources.labels),
            focus=self.preview.focus,
            events=events[:_EVENT_COUNT],
            movements=[LogRecord.model_validate(record.to_json_object()) for record in movements[:_MOVEMENT_COUNT]],
            relabelable_ids=recent_ids + [record.id for record in movements if record.event.points is not None],
            zones=self.zone_editor.zones,
            recording_path=recording.path if recording and not recording.error_message else None,
            has_login=self._has_login,
            log_revision=_read_revision(self._log_path, self.site.data_dir / "clips"),
            recording=self.sessions.get_recording_status(),
            calibration=self.sessions.poll_calibration_status(),
            training=self.training.run.status if self.training.run else None,
            listings_revision=_read_revision(self.training.store.csv_path, self.models.directory, self.site.model),
        )

    def get_rig(self) -> Rig:
        return require_rig(self._daemon)

    def close(self) -> None:
        """End the child processes, which would otherwise delay the daemon's exit."""
        self.training.stop_training()
        if self.sessions.calibration:
            self.sessions.calibration.stop_wizard()
        self.stream.close()
        self.history.close()

    @cached_property
    def _logged_gestures(self) -> list[LogRecord]:
        """The gestures from before a restart. Read once, since the daemon keeps the later ones in memory."""
        return read_last_gestures(self._log_path, _EVENT_COUNT)

    def _submit_shot(self, shot: Shot) -> None:
        self.preview.submit_shot(shot, self._daemon.resources.pipeline)
        self.sessions.submit_shot(shot)
        self.stream.submit_shot(shot)


def _read_revision(*paths: Path) -> str:
    """Return a string that changes whenever one of `paths` does."""
    versions = []
    for path in paths:
        with suppress(OSError):
            status = path.stat()
            versions.append(f"{status.st_mtime_ns}:{status.st_size}")
    return " ".join(versions)
